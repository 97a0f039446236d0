//! What consumers take messages from.

use super::durables::DurableName;
use super::expiry::Sweep;
use super::feeds::FeedKey;
use super::lane::Lane;
use super::quotas::AccountKey;
use super::subscription::ConsumerKey;
use super::{Counters, Engine};
use crate::config::Settings;
use crate::log::{Load, Log, StreamKey, Ticket};
use crate::map::Map;
use crate::message::{Flags, Message};
use crate::positions::Positions;
use alloc::collections::VecDeque;
use alloc::{boxed::Box, string::String, sync::Arc, vec::Vec};
use core::ops::Range;
use serde::{Deserialize, Serialize};

slotmap::new_key_type! { pub(crate) struct BacklogKey; }

/// Names one message in one backlog, for good: neither number is ever reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MessageId {
    pub seq: u64,
    pub backlog: u64,
}

/// Where a message is in a backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub lane: u16,
    pub position: u64,
}

/// Neighbouring messages of one lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub backlog: BacklogKey,
    pub lane: u16,
    pub positions: Range<u64>,
    pub body_bytes: u64,
}

impl Span {
    #[inline]
    pub fn one(backlog: BacklogKey, place: Place, body_bytes: u64) -> Self {
        Self { backlog, lane: place.lane, positions: place.position..place.position + 1, body_bytes }
    }
}

#[derive(Debug)]
pub(crate) enum Kind {
    Queue(Queue),
    Durable {
        name: Box<DurableName>,
        feed: FeedKey,
    },
    /// A subscription that ends with its subscriber.
    Plain {
        feed: FeedKey,
    },
    /// What a queue held at one moment. Reading it consumes nothing.
    View,
    /// A queue that is private to a connection.
    Temporary {
        token: u64,
    },
    Scheduled,
    Retained,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub name: String,
    pub bindings: Vec<QueueBinding>,
    /// An operator made it, so it stays though empty.
    pub is_declared: bool,
    /// It goes when its last consumer does.
    pub auto_delete: bool,
    /// For an outbox, the upstream login that filled it.
    pub login: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct QueueBinding {
    pub exchange: String,
    pub key: String,
    /// It comes from the config or the queue's name, so each start makes it anew.
    pub is_implied: bool,
}

/// How much a backlog holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Depth {
    pub ready: u64,
    /// With a consumer, or waiting out a back-off.
    pub taken: u64,
    pub ready_bytes: u64,
    pub taken_bytes: u64,
}

impl Depth {
    pub fn messages(self) -> u64 {
        self.ready + self.taken
    }

    pub fn bytes(self) -> u64 {
        self.ready_bytes + self.taken_bytes
    }
}

/// Messages that are done with, and wait only for a sync or for their consumer's earlier sends. They count as room.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Leaving {
    pub messages: u64,
    pub bytes: u64,
}

impl Leaving {
    pub fn add(&mut self, span: &Span) {
        self.messages += span.positions.end - span.positions.start;
        self.bytes += span.body_bytes;
    }

    pub fn remove(&mut self, span: &Span) {
        self.messages -= span.positions.end - span.positions.start;
        self.bytes -= span.body_bytes;
    }
}

#[derive(Debug)]
pub(crate) struct Backlog {
    /// Never reused, across restarts too.
    pub id: u64,
    pub kind: Kind,
    pub lanes: Vec<Lane>,
    /// What its creator or an operator set.
    pub arguments: Arc<Settings>,
    /// Its arguments over its policies.
    pub settings: Arc<Settings>,
    /// The `destination` of its deliveries, where that is not the message's own.
    pub shown_as: Option<Box<str>>,
    pub owner: Option<AccountKey>,
    /// In the order of their arrival.
    pub consumers: VecDeque<ConsumerKey>,
    /// The consumers that have room, in the order of their turns.
    pub turns: VecDeque<ConsumerKey>,
    /// The one consumer that gets messages, if there is such a rule.
    pub exclusive: Option<ConsumerKey>,
    /// The owner of the groups with each hash, and a longer hash of the first of them.
    pub groups: Option<Box<Map<u16, (ConsumerKey, u64)>>>,
    /// Taken, and waiting to be dead-lettered.
    pub condemned: VecDeque<(Place, Option<String>)>,
    pub leaving: Leaving,
    pub sweep: Sweep,
    /// Deliveries wait until the store knows that it has a consumer.
    pub attach_ticket: Ticket,
    /// The batch that first stores a durable subscription.
    pub created_ticket: Ticket,
    pub used_at_ms: u64,
    /// When a message last left it, on the monotonic clock.
    pub settled_at_ms: Option<u64>,
    /// Whether its length limit has turned a message away since then.
    pub is_refusing: bool,
    pub counters: Counters,
    pub discarded_by_policy: u64,
    pub is_paused: bool,
    pub is_awake: bool,
    pub idle_timer_ms: Option<u64>,
    /// Whether the store knows of it.
    pub is_stored: bool,
    pub is_changed: bool,
    pub is_redefined: bool,
}

/// The next message of a backlog.
pub(crate) enum Next<'a> {
    At(Place, Message<'a>),
    /// It is not in memory.
    Absent(Place),
    /// It is not synced yet.
    Unsynced(Place),
    Nothing,
}

impl Backlog {
    pub fn queue(&self) -> Option<&Queue> {
        if let Kind::Queue(queue) = &self.kind { Some(queue) } else { None }
    }

    pub fn queue_mut(&mut self) -> Option<&mut Queue> {
        if let Kind::Queue(queue) = &mut self.kind { Some(queue) } else { None }
    }

    pub fn feed(&self) -> Option<FeedKey> {
        if let Kind::Durable { feed, .. } | Kind::Plain { feed } = self.kind { Some(feed) } else { None }
    }

    pub fn depth(&self, log: &Log) -> Depth {
        self.lanes.iter().fold(Depth::default(), |depth, lane| {
            let held = if lane.until == u64::MAX { log.stream(lane.stream).body_bytes } else { 0 };
            Depth {
                ready: depth.ready + lane.end(log).saturating_sub(lane.taken.len()),
                taken: depth.taken + (lane.taken.len() - lane.settled.len()),
                ready_bytes: depth.ready_bytes + held.saturating_sub(lane.settled_bytes + lane.taken_bytes),
                taken_bytes: depth.taken_bytes + lane.taken_bytes,
            }
        })
    }

    pub fn resident_bytes(&self, log: &Log) -> u64 {
        self.lanes.iter().map(|lane| log.stream(lane.stream).resident_bytes()).sum()
    }

    /// The first ready message that is not `passed` (a set for each lane): by priority, then in the order sent.
    #[inline(always)]
    pub fn next<'a>(&self, log: &'a Log, passed: &[Positions]) -> Next<'a> {
        self.first_by(log, passed, |lane| lane.priority)
    }

    /// The ready message that was sent first.
    pub fn oldest<'a>(&self, log: &'a Log) -> Next<'a> {
        self.first_by(log, &[], |_| 0)
    }

    #[inline(always)]
    fn first_by<'a>(&self, log: &'a Log, passed: &[Positions], rank: impl Fn(&Lane) -> u8) -> Next<'a> {
        let mut first: Option<(&Lane, Place)> = None;
        // One whose age is unknown may be the older, so it counts as such until it is read back.
        let age = |lane: &Lane, place: Place| {
            let resident = log.peek_encoded(lane.stream, place.position).and_then(Message::seq_of);
            resident.or_else(|| log.recall_seq(lane.stream, place.position))
        };
        // Lanes tend to be added in rising priority, so from the back most need no second look.
        for (index, lane) in self.lanes.iter().enumerate().rev() {
            if first.is_some_and(|(best, _)| rank(lane) < rank(best)) {
                continue;
            }
            let place = Place { lane: index as u16, position: lane.first_ready(passed.get(index)) };
            let goes_first = |(best, at)| rank(lane) > rank(best) || age(lane, place) <= age(best, at);
            if place.position < lane.end(log) && first.is_none_or(goes_first) {
                first = Some((lane, place));
            }
        }
        let Some((lane, place)) = first else { return Next::Nothing };
        let encoded = log.peek_encoded(lane.stream, place.position);
        match encoded.and_then(Message::decode) {
            Some(message) if is_unsynced(&message, log) => Next::Unsynced(place),
            Some(message) => Next::At(place, message),
            None => Next::Absent(place),
        }
    }

    /// Marks a ready message as in someone's hands.
    #[inline]
    pub fn take(&mut self, place: Place, body_bytes: u64) {
        let lane = &mut self.lanes[usize::from(place.lane)];
        lane.taken.insert(place.position);
        lane.taken_bytes += body_bytes;
    }
}

#[inline]
pub(super) fn is_unsynced(message: &Message<'_>, log: &Log) -> bool {
    message.flags.has(Flags::AWAITS_SYNC) && message.seq > log.synced_seq()
}

impl Engine {
    pub(super) fn create_backlog(&mut self, kind: Kind) -> BacklogKey {
        let id = self.take_seq();
        self.backlogs.insert(Backlog {
            id,
            kind,
            lanes: Vec::new(),
            arguments: self.default_settings.clone(),
            settings: self.default_settings.clone(),
            shown_as: None,
            owner: None,
            consumers: VecDeque::new(),
            turns: VecDeque::new(),
            exclusive: None,
            groups: None,
            condemned: VecDeque::new(),
            leaving: Leaving::default(),
            sweep: Sweep::default(),
            attach_ticket: Ticket::default(),
            created_ticket: Ticket::default(),
            used_at_ms: self.now.unix_ms,
            settled_at_ms: None,
            is_refusing: false,
            counters: Counters::default(),
            discarded_by_policy: 0,
            is_paused: false,
            is_awake: false,
            idle_timer_ms: None,
            is_stored: false,
            is_changed: false,
            is_redefined: false,
        })
    }

    /// Removes a backlog with its messages. Its consumers stay subscribed to whatever else they have.
    pub(super) fn remove_backlog(&mut self, key: BacklogKey) {
        while let Some(&consumer) = self.backlogs[key].consumers.back() {
            self.write_off(self.consumers[consumer].subscription, key);
            self.unlink_consumer(consumer);
        }
        match &self.backlogs[key].kind {
            Kind::Queue(_) => self.unregister_queue(key),
            Kind::Durable { name, .. } => drop(self.durables.remove(&**name)),
            Kind::Temporary { token, .. } => drop(self.temporary_queues.remove(token)),
            Kind::Plain { .. } | Kind::View | Kind::Scheduled | Kind::Retained => {}
        }
        let Some(backlog) = self.backlogs.remove(key) else { return };
        self.quotas.release(backlog.owner, &backlog.kind);
        if backlog.is_stored {
            self.changes.removed.push(backlog.id);
            self.log.touch();
        }
        backlog.lanes.iter().for_each(|lane| self.stop_reading(key, lane.stream));
        if let Some(feed) = backlog.feed() {
            self.leave_feed(feed, key);
        }
        self.generation += u64::from(backlog.feed().is_none());
        self.has_freed_room = true;
    }

    #[inline]
    pub(super) fn wake(&mut self, key: BacklogKey) {
        if let Some(backlog) = self.backlogs.get_mut(key).filter(|backlog| !backlog.is_awake) {
            backlog.is_awake = true;
            self.awake.push_back(key);
        }
    }

    /// Has a message read back, and the backlog woken when it is. Says whether to look again at once instead, because
    /// the log has no such message and it was written off.
    pub(super) fn fetch(&mut self, key: BacklogKey, place: Place, in_order: bool) -> bool {
        let lane = &self.backlogs[key].lanes[usize::from(place.lane)];
        let (stream, end) = (lane.stream, lane.end(&self.log));
        match self.log.load(stream, place.position, in_order) {
            Load::Pending => self.wait_for(key, place),
            Load::GoneUntil(until) => {
                let positions = place.position..until.min(end);
                self.settle(&Span { backlog: key, lane: place.lane, positions, body_bytes: 0 });
                return true;
            }
        }
        false
    }

    /// Has the backlog woken when the stream of this place is next read from or synced.
    pub(super) fn wait_for(&mut self, key: BacklogKey, place: Place) {
        self.readers[self.backlogs[key].lanes[usize::from(place.lane)].stream].waiting.insert(key);
    }

    pub(super) fn wake_waiters(&mut self, stream: StreamKey) {
        while let Some(key) = self.readers.get_mut(stream).and_then(|readers| readers.waiting.pop_first()) {
            self.wake(key);
        }
    }
}
