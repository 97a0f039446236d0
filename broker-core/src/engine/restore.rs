//! Rebuilds the engine from the notes that recovery found.

use super::Engine;
use super::backlog::{BacklogKey, Kind};
use super::contents::{Contents, StoredFact};
use super::lane::Lane;
use super::ledger::{Fact, Topic};
use super::notes::{BacklogNote, Definition, LaneNote};
use super::publish::SEQ_RESERVE;
use super::quotas::Charge;
use super::retained;
use crate::log::Keeping;
use crate::selector::Selector;
use crate::store::{Fault, FileId};
use alloc::{boxed::Box, sync::Arc, vec::Vec};

impl Engine {
    /// `notes` are the note records of `file`, which begin with a snapshot.
    pub(super) fn restore(&mut self, file: FileId, notes: &[u8]) -> Result<(), Fault> {
        let damaged = || Fault::Damaged { file, offset: 0 };
        let Contents { store, exchanges, backlogs, facts, charges } =
            Contents::read(self.secret, notes).ok_or_else(damaged)?;
        let is_new = store.is_none();
        if let Some((id, next_seq)) = store {
            self.store_id = id;
            self.next_seq = next_seq
                .checked_add(SEQ_RESERVE + self.random_skip(next_seq))
                .filter(|&seq| seq < 1 << 63)
                .ok_or_else(damaged)?;
        }
        facts.into_iter().for_each(|(key, fact)| self.restore_fact(&key, fact));
        self.log.trust_through(self.next_seq - 1);
        self.declare_configured_exchanges()?;
        // Where the config now declares one of these, the config stands.
        exchanges.iter().for_each(|exchange| _ = self.declare_exchange(exchange, true));
        self.scheduler.backlog = self.create_backlog(Kind::Scheduled);
        self.retained = self.create_backlog(Kind::Retained);
        // A durable subscription gets a new stream for non-persistent messages, whose id must be no stored one's.
        for lane in backlogs.values().flat_map(|note| &note.lanes) {
            self.log.open_stream(lane.stream, Keeping::Journal);
        }
        backlogs.into_values().try_for_each(|note| self.restore_backlog(note)).ok_or_else(damaged)?;
        self.drop_unread_streams();
        for (id, user, bytes) in charges {
            if let Some(stream) = self.log.find_stream(id) {
                self.quotas.restore(&user, Charge { stream, bytes });
            }
        }
        self.declare_configured_bindings()?;
        if !is_new {
            self.check_owner()?;
        }
        self.open_outboxes();
        self.begin_run();
        self.make_reply_keys();
        self.find_stranded();
        (self.is_recovered, self.first_ticket) = (true, self.log.touch());
        Ok(())
    }

    /// How many more sequence numbers a start skips, so that two starts from one copy of a store give out other message
    /// ids. It shrinks with the numbers that are left, which then last for a hundred million starts.
    fn random_skip(&self, next_seq: u64) -> u64 {
        self.secret.token("skip", next_seq) % (1 + ((1_u64 << 63).saturating_sub(next_seq) >> 23))
    }

    fn restore_fact(&mut self, key: &[u8], (value, expires_at_ms, owner): StoredFact) {
        let is_retained = key.first() == Some(&(Topic::Retained as u8));
        if !is_retained || (key.len() > 1 && retained::is_persistent(value)) {
            let owner = owner.map(|user| self.quotas.account(&user));
            self.replace_fact(key, Some(Fact { value, expires_at_ms, owner }));
        }
    }

    fn restore_backlog(&mut self, note: BacklogNote<'static>) -> Option<()> {
        let owner = note.owner.map(|user| self.quotas.account(&user));
        let key = match note.definition {
            Definition::Queue(queue) => {
                let mut queue = queue.into_owned();
                queue.bindings.retain(|binding| !binding.is_implied);
                (!self.queues.contains_key(queue.name.as_str())).then(|| self.create_queue(queue, owner))?
            }
            Definition::Durable(name, feed) => {
                let selector = feed.selector.as_deref().map(Selector::parse).transpose().ok()?;
                let stream = self.log.open_stream(note.lanes.first()?.stream, Keeping::Journal);
                let feed = self.open_feed(feed.into_owned(), selector, Some(stream));
                (self.feeds[feed].persistent == Some(stream)).then_some(())?;
                let key = self.create_backlog(Kind::Durable { name: Box::new(name.clone().into_owned()), feed });
                self.durables.insert(name.into_owned(), key);
                self.set_owner(key, owner);
                key
            }
            Definition::Scheduled => self.scheduler.backlog,
            Definition::Retained => self.retained,
        };
        note.lanes.into_iter().try_for_each(|lane| self.restore_lane(key, lane, note.unused_since_ms.is_none()))?;
        let backlog = &mut self.backlogs[key];
        (backlog.id, backlog.is_stored, backlog.is_paused) = (note.id, true, note.is_paused);
        if let Some(arguments) = note.arguments {
            backlog.arguments = Arc::new(arguments.into_owned());
        }
        if let Some(feed) = backlog.feed() {
            backlog.used_at_ms = note.unused_since_ms.unwrap_or(self.now.unix_ms);
            self.add_lane(key, Lane::at_end(self.feeds[feed].transient, &self.log));
        }
        self.apply_settings(key);
        (0..self.backlogs[key].lanes.len()).for_each(|lane| self.condemn_again(key, lane as u16, 0..u64::MAX));
        self.recheck_expiry(key);
        if note.unused_since_ms.is_none() && self.backlogs[key].queue().is_some_and(|queue| queue.auto_delete) {
            self.discard_backlog(key, "it is auto-delete, and its last consumer went with the broker");
        }
        Some(())
    }

    fn restore_lane(&mut self, key: BacklogKey, note: LaneNote<'static>, had_consumer: bool) -> Option<()> {
        let stream = self.log.open_stream(note.stream, Keeping::Journal);
        let (end, body_bytes) = (self.log.stream(stream).end, self.log.stream(stream).body_bytes);
        if note.settled.next_present(end).is_some() {
            return None;
        }
        let settled_bytes = if note.settled.floor() == end { body_bytes } else { note.settled_bytes.min(body_bytes) };
        let mut lane = Lane::new(stream, note.settled.into_owned(), settled_bytes);
        (lane.priority, lane.until) = (note.priority, note.until.unwrap_or(u64::MAX));
        lane.seen_before = if had_consumer { end } else { note.seen_before };
        lane.returned.extend(note.nacks.into_iter().filter(|&(at, _)| at < end && !lane.settled.contains(at)));
        self.add_lane(key, lane);
        self.mark_untidy(stream);
        Some(())
    }

    /// Removes the streams of backlogs that were removed after the last snapshot.
    fn drop_unread_streams(&mut self) {
        let unread = self.log.streams().keys().filter(|&stream| !self.readers.contains_key(stream));
        unread.collect::<Vec<_>>().into_iter().for_each(|stream| self.log.remove_stream(stream));
        self.plan_tick();
    }
}
