//! Checks messages, and gives each its positions.

use super::entries::queue_name;
use super::{Import, ImportError, check_number, require};

use crate::engine::notes::{Definition, LaneNote};
use crate::log::offline::Files;
use crate::message::{Address, Encoding, Flags, Message, headers, v1};
use crate::offline::entry::{InQueue, Places, QueueEntry};
use crate::offline::{new_lane, sender_of};
use crate::positions::Positions;
use alloc::format;
use memchr::memchr;

const MAX_BODY_BYTES: usize = 512 << 20;
const MAX_HEADER_BYTES: usize = 16 << 20;
/// What the broker writes on each delivery.
const RESERVED_HEADERS: [&str; 7] =
    ["ack", "content-length", "destination", "message-id", "persistent", "redelivered", "subscription"];

impl Import {
    /// Adds a message after all others. One whose `seq` does not rise gets a new one.
    pub fn add_message(
        &mut self,
        files: &mut impl Files,
        message: &Message<'_>,
        places: &Places<'_>,
    ) -> Result<(), ImportError> {
        check_message(message)?;
        let mut message = Message { seq: check_number(message.seq)?.max(self.last_message_seq + 1), ..*message };
        message.flags.set(Flags::PERSISTENT, true);
        message.flags.set(Flags::AWAITS_SYNC, true);
        (self.last_message_seq, self.next_seq) = (message.seq, self.next_seq.max(message.seq + 1));
        if message.properties.encoding == Encoding::TEXT {
            let block = message.properties.bytes;
            message.flags.set(Flags::OWN_TIMESTAMP, headers::get(block, "timestamp").is_some());
            message.group = message.group.map(|group| u16::try_from(group).map_or(group, |it| v1::group(it, block)));
        }
        let sender = sender_of(&message);
        self.targets.clear();
        if *places == Places::default() && message.schedule.is_some() {
            let id = self.delayed.map_or_else(|| self.add_backlog(None, Definition::Delayed).map(|it| it.id), Ok)?;
            self.delayed = Some(id);
            self.append_to(id, 0, &message)?;
        } else if *places == Places::default() {
            let name = format!("/queue/{}", queue_name(message.address)?).into();
            self.place_in_queue(&InQueue { name, ..InQueue::default() }, &message)?;
        }
        places.queues.iter().try_for_each(|queue| self.place_in_queue(queue, &message))?;
        for &(feed, position) in &places.feeds {
            self.place(self.feed(feed)?.0, check_number(position)?, &message)?;
        }
        if places.retained || !places.retained_for.is_empty() {
            self.retain(&message, places)?;
        }
        self.targets.sort_unstable();
        require(self.targets.is_sorted_by(|one, next| one.0 < next.0), || "it names one place twice".into())?;
        if let Some((user, &(stream, _))) = sender.zip(self.targets.first()) {
            *self.charges.get_or_default((stream, user)) += message.encoded_len() as u64;
        }
        Ok(self.rebuilder.add(files, &self.targets, |bytes| message.encode(bytes))?)
    }

    fn place(&mut self, stream: u64, position: u64, message: &Message<'_>) -> Result<(), ImportError> {
        let tally = self.tallies.entry(stream).or_default();
        require(position >= tally.next, || format!("position {position} of its feed is not after the one before"))?;
        tally.add(position, message);
        self.targets.push((stream, position));
        Ok(())
    }

    /// Puts a message at the end of a backlog that has streams of its own. Returns its lane and position.
    fn append_to(
        &mut self,
        id: u64,
        priority: u8,
        message: &Message<'_>,
    ) -> Result<(&mut LaneNote<'static>, u64), ImportError> {
        let known = self.contents.backlogs[&id].lanes.iter().position(|lane| lane.priority == priority);
        let index = known.unwrap_or_else(|| {
            let lane = LaneNote { priority, ..new_lane(self.new_stream(), Positions::default()) };
            let lanes = &mut self.contents.backlogs[&id].lanes;
            lanes.push(lane);
            lanes.len() - 1
        });
        let stream = self.contents.backlogs[&id].lanes[index].stream;
        let position = self.tallies[&stream].next;
        self.place(stream, position, message)?;
        Ok((&mut self.contents.backlogs[&id].lanes[index], position))
    }

    fn place_in_queue(&mut self, queue: &InQueue<'_>, message: &Message<'_>) -> Result<(), ImportError> {
        let id = match self.queues.get(queue_name(Address::parse(&queue.name)?)?) {
            Some(&id) => id,
            None => self.add_queue(QueueEntry { name: queue.name.clone().into(), ..QueueEntry::default() })?,
        };
        let (lane, position) = self.append_to(id, queue.priority, message)?;
        if queue.redelivered {
            lane.seen_before = position + 1;
        }
        lane.nacks.extend((queue.nacks > 0).then_some((position, queue.nacks)));
        Ok(())
    }

    fn retain(&mut self, message: &Message<'_>, places: &Places<'_>) -> Result<(), ImportError> {
        require(matches!(message.address, Address::Topic(_)), || "only a topic retains messages".into())?;
        let id = self.retained.map_or_else(|| self.add_backlog(None, Definition::Retained).map(|it| it.id), Ok)?;
        self.retained = Some(id);
        let (lane, position) = self.append_to(id, 0, message)?;
        if !places.retained {
            lane.settled.to_mut().insert(position);
            lane.settled_bytes += message.body.len() as u64;
        }
        for &id in &places.retained_for {
            let is_durable =
                self.contents.backlogs.get(&id).is_some_and(|it| matches!(it.definition, Definition::Durable(..)));
            require(is_durable, || format!("no subscription with the id {id} has come before"))?;
            self.owed.entry(id).or_default().push(position);
        }
        Ok(())
    }
}

fn check_message(message: &Message<'_>) -> Result<(), ImportError> {
    let Message { address, more_keys, sender, deaths, properties, body, .. } = *message;
    let (_, exchange, name) = address.to_parts();
    require(exchange.len() <= u8::MAX.into(), || "an exchange's name has at most 255 bytes".into())?;
    require(name.len() <= u16::MAX.into(), || "a destination has at most 65,535 bytes".into())?;
    let header_bytes = properties.bytes.len() + more_keys.len() + sender.0.len() + deaths.len();
    require(header_bytes <= MAX_HEADER_BYTES, || "its headers are larger than 16 MiB, the limit".into())?;
    require(body.len() <= MAX_BODY_BYTES, || "its body is larger than 512 MiB, the limit".into())?;
    let block = if properties.encoding == Encoding::TEXT { properties.bytes } else { &[] };
    let mut texts = [exchange, name, sender.0, block].into_iter().chain(message.further_keys().map(|key| key.0));
    require(texts.all(|text| memchr(0, text).is_none()), || {
        "a destination, sender or header cannot have a NUL".into()
    })?;
    check_headers(block)
}

fn check_headers(block: &[u8]) -> Result<(), ImportError> {
    let mut read = 0;
    for (name, value) in headers::lines(block) {
        if let Some(name) = RESERVED_HEADERS.into_iter().find(|reserved| reserved.as_bytes() == name) {
            return Err(ImportError::Invalid(format!("the broker sets the header `{name}` itself")));
        }
        read += name.len() + value.len() + ":\n".len();
    }
    require(read == block.len(), || "its properties are not lines of headers".into())
}
