//! Checks and adds what is not a message.

use super::{Import, ImportError, check_number, require};
use crate::config::Settings;
use crate::engine::backlog::{Queue, QueueBinding};
use crate::engine::durables::{DurableName, Scope};
use crate::engine::exchanges::{check_exchange_name, exchange_and_key};
use crate::engine::feeds::{FeedName, Source};
use crate::engine::ledger::Topic;
use crate::engine::notes::{BacklogNote, Definition, LaneNote};
use crate::engine::offline::entry::{Entry, FeedEntry, LinkFact, ProducerEntry, QueueEntry, SubscriptionEntry};
use crate::engine::offline::{export::LINK_TOPICS, new_lane};
use crate::engine::routing::parse_destination;
use crate::excerpt::Excerpt;
use crate::pattern::{Space, check_name};
use crate::positions::Positions;
use crate::refusal::Refusal;
use crate::selector::Selector;
use alloc::{borrow::Cow, format, string::String, string::ToString, vec::Vec};

impl Import {
    /// Adds what is not a message.
    pub fn add_entry(&mut self, entry: Entry) -> Result<(), ImportError> {
        match entry {
            Entry::NextSeq(seq) => self.next_seq = self.next_seq.max(check_number(seq)?),
            Entry::Exchange(exchange) => {
                check_exchange_name(&exchange.name)?;
                let is_new = self.contents.exchanges.iter().all(|other| other.name != exchange.name);
                require(is_new, || twice("exchange", &exchange.name))?;
                self.contents.exchanges.push(exchange);
            }
            Entry::Queue(queue) => _ = self.add_queue(queue)?,
            Entry::Feed(feed) => self.add_feed(feed)?,
            Entry::Subscription(subscription) => self.add_subscription(subscription)?,
            Entry::Producer(ProducerEntry { id, user, destination, seq, expires_at_ms }) => {
                require(!id.is_empty() && !destination.is_empty(), || {
                    "a producer needs an id and a destination".into()
                })?;
                let key = fact_key(Topic::Producer, &[user.clone(), id, destination])?;
                let owner = (!user.is_empty()).then_some(user.into());
                self.contents.facts.insert(key, (seq, expires_at_ms.unwrap_or(u64::MAX), owner));
            }
            Entry::LinkFact(LinkFact { kind, key, value }) => {
                let topic = LINK_TOPICS.into_iter().find(|(name, _)| *name == kind);
                let (_, topic) =
                    topic.ok_or_else(|| ImportError::Invalid(format!("no link has a {} fact", Excerpt(&kind))))?;
                self.contents.facts.insert(fact_key(topic, &key)?, (value, u64::MAX, None));
            }
        }
        Ok(())
    }

    /// Returns the id of its backlog.
    pub(super) fn add_queue(&mut self, entry: QueueEntry) -> Result<u64, ImportError> {
        let name = queue_name(&entry.name)?;
        require(!self.queues.contains_key(name), || twice("queue", &entry.name))?;
        let mut queue = Queue { name: name.into(), login: entry.login, ..Queue::default() };
        (queue.is_declared, queue.auto_delete) = (entry.declared, entry.auto_delete);
        for (exchange, key) in entry.bindings {
            check_exchange_name(&exchange)?;
            check_name(&key).map_err(Refusal::from)?;
            queue.bindings.push(QueueBinding { exchange, key, is_implied: false });
        }
        let backlog = self.add_backlog(entry.id, Definition::Queue(Cow::Owned(queue)))?;
        configure(backlog, entry.settings, entry.paused, entry.owner);
        let id = backlog.id;
        self.queues.insert(name.into(), id);
        Ok(id)
    }

    fn add_feed(&mut self, entry: FeedEntry) -> Result<(), ImportError> {
        let FeedEntry { id, destination, selector, except, plain_mirrors } = entry;
        let (space, pattern) = parse_destination(&destination)?;
        require(space != Space::Queue, || {
            format!("a feed needs a topic or an exchange, not {}", Excerpt(&destination))
        })?;
        selector
            .as_deref()
            .map(Selector::parse)
            .transpose()
            .map_err(|error| ImportError::Invalid(error.to_string()))?;
        let (exchange, key) = exchange_and_key(space, pattern);
        let source = Source::Exchange { exchange: exchange.into(), key: key.into() };
        let name = FeedName { source, selector, except, is_durable: true, has_plain_mirrors: plain_mirrors };
        let is_new = !self.feeds.contains_key(&id) && self.feed_names.insert(name.clone(), id).is_none();
        require(is_new, || twice("feed", &destination))?;
        let stream = self.new_stream();
        self.feeds.insert(id, (stream, name));
        Ok(())
    }

    fn add_subscription(&mut self, entry: SubscriptionEntry) -> Result<(), ImportError> {
        require(!entry.name.is_empty(), || "a subscription needs a name".into())?;
        let (stream, feed) = self.feed(entry.feed)?.clone();
        require(self.tallies[&stream].next == 0, || "a subscription must come before the messages of its feed".into())?;
        let scope = entry.client_id.map(Scope::ClientId).or(entry.destination.map(Scope::Destination));
        let name = DurableName { user: entry.user, scope: scope.unwrap_or(Scope::Shared), name: entry.name };
        require(!self.durables.contains_key(&name), || twice("subscription", &name.name))?;
        let mut done = Positions::default();
        for (start, end) in entry.done {
            require(start < check_number(end)?, || format!("the range from {start} to {end} is empty"))?;
            done.insert_range(start..end);
        }
        let lane =
            LaneNote { seen_before: entry.delivered_before.unwrap_or(0), nacks: entry.nacks, ..new_lane(stream, done) };
        self.tallies.entry(stream).or_default().expect(&lane);
        let backlog = self.add_backlog(entry.id, Definition::Durable(Cow::Owned(name.clone()), Cow::Owned(feed)))?;
        configure(backlog, entry.settings, entry.paused, entry.owner);
        backlog.lanes.push(lane);
        let id = backlog.id;
        self.durables.insert(name, id);
        Ok(())
    }

    pub(super) fn feed(&self, id: u64) -> Result<&(u64, FeedName), ImportError> {
        self.feeds.get(&id).ok_or_else(|| ImportError::Invalid(format!("no feed with the id {id} has come before")))
    }
}

/// The name in `/queue/NAME`.
pub(super) fn queue_name(destination: &str) -> Result<&str, ImportError> {
    let (space, name) = parse_destination(destination)?;
    require(space == Space::Queue, || format!("{} is not a queue", Excerpt(destination))).map(|()| name)
}

fn configure(backlog: &mut BacklogNote<'static>, settings: Settings, paused: bool, owner: Option<String>) {
    backlog.arguments = (settings != Settings::default()).then_some(Cow::Owned(settings));
    (backlog.is_paused, backlog.owner) = (paused, owner.map(Cow::Owned));
}

fn fact_key(topic: Topic, parts: &[String]) -> Result<Vec<u8>, ImportError> {
    require(!parts.iter().any(|part| part.contains('\0')), || "a name cannot have a NUL".into())?;
    Ok(topic.key(&parts.iter().map(String::as_bytes).collect::<Vec<_>>()))
}

fn twice(kind: &str, name: &str) -> String {
    format!("the {kind} {} has come before", Excerpt(name))
}
