//! The last retained message of each topic. They live in one backlog, and the ledger says where.

use super::backlog::{BacklogKey, Place, Span};
use super::lane::Lane;
use super::ledger::{Fact, Topic};
use super::quotas::AccountKey;
use super::{Engine, FeedKey};
use crate::log::{Keeping, StreamKey};
use crate::message::{Flags, Message};
use crate::pattern::{self, Space, split_destination};
use crate::positions::Positions;
use alloc::vec::Vec;

/// The topic that a message was sent to, if it was sent to one.
pub(super) fn topic_of<'a>(message: &Message<'a>) -> Option<&'a str> {
    split_destination(message.destination()).ok().filter(|(space, _)| *space == Space::Topic).map(|(_, name)| name)
}

/// The topic whose retained message the fact with this key is about, if it is about one.
pub(super) fn topic_of_fact(key: &[u8]) -> Option<&str> {
    str::from_utf8(key.strip_prefix(&[Topic::Retained as u8])?.strip_suffix(&[0])?).ok()
}

/// A fact's value is the message's position, and in the lowest bit whether it is persistent.
pub(super) fn fact_value(position: u64, is_persistent: bool) -> u64 {
    position << 1 | u64::from(is_persistent)
}

pub(super) fn position(value: u64) -> u64 {
    value >> 1
}

pub(super) fn is_persistent(value: u64) -> bool {
    value & 1 == 1
}

impl Engine {
    /// Whether this would be the retained message of a topic that has none.
    #[inline]
    pub(super) fn retains_new_topic(&self, message: &Message<'_>) -> bool {
        let is_new = |topic: &str| self.recall(&Topic::Retained.key(&[topic.as_bytes()])).is_none();
        message.flags.has(Flags::RETAIN) && !message.body.is_empty() && topic_of(message).is_some_and(is_new)
    }

    /// Makes the message that was just appended to `stream` its topic's retained one. An empty body clears it.
    pub(super) fn retain(&mut self, message: &Message<'_>, stream: StreamKey, owner: Option<AccountKey>) {
        let key = Topic::Retained.key(&[topic_of(message).unwrap_or_default().as_bytes()]);
        let stream = self.log.stream(stream);
        let value = fact_value(stream.end - 1, stream.keeping == Keeping::Journal);
        let fact = Some(Fact { owner, ..Fact::lasting(value) }).filter(|_| !message.body.is_empty());
        let replaced = self.recall(&key).into_iter().chain(fact.is_none().then_some(value));
        let awaits_sync = message.flags.has(Flags::AWAITS_SYNC);
        for span in replaced
            .filter_map(|value| self.retained_place(value))
            .map(|place| Span::one(self.retained, place, 0))
            .collect::<Vec<_>>()
        {
            if awaits_sync { self.settle_with_batch(span) } else { self.settle(&span) }
        }
        if awaits_sync { self.store_tentative_fact(&key, fact) } else { _ = self.store_fact(&key, fact) }
    }

    pub(super) fn retained_place(&self, value: u64) -> Option<Place> {
        let lanes = &self.backlogs[self.retained].lanes;
        let lane = lanes.iter().position(|lane| lane.is_persistent(&self.log) == is_persistent(value))?;
        Some(Place { lane: lane as u16, position: position(value) })
    }

    /// Gives a new subscription lanes that see the retained messages of its topics, and nothing else.
    pub(super) fn add_retained_lanes(&mut self, key: BacklogKey, feed: FeedKey) {
        let Some((Space::Topic, pattern)) = self.feeds[feed].name.source.subject() else { return };
        let is_match = |key: &[u8]| topic_of_fact(key).is_some_and(|topic| pattern::matches(&pattern, topic));
        let values: Vec<u64> = if pattern::has_wildcard(&pattern) {
            self.recall_all(&Topic::Retained.key(&[]))
                .filter(|(key, _)| is_match(key))
                .map(|(_, value)| value)
                .collect()
        } else {
            self.recall(&Topic::Retained.key(&[pattern.as_bytes()])).into_iter().collect()
        };
        for (batch, replaced) in
            [&mut self.changes.in_flight, &mut self.changes.open].into_iter().zip(self.ledger.replaced())
        {
            let replaced = replaced.iter().filter(|(key, _)| is_match(key)).filter_map(|(_, fact)| *fact);
            batch.retained_fallbacks.extend(replaced.map(|fact| (key, fact.value)));
        }
        let places: Vec<_> = values.into_iter().filter_map(|value| self.retained_place(value)).collect();
        for index in 0..self.backlogs[self.retained].lanes.len() {
            let lane = &self.backlogs[self.retained].lanes[index];
            let (stream, until) = (lane.stream, lane.end(&self.log));
            let mut unwanted = Positions::below(until);
            let own = places
                .iter()
                .filter(|place| usize::from(place.lane) == index && !lane.settled.contains(place.position));
            own.for_each(|place| _ = unwanted.remove(place.position));
            if unwanted.floor() < until {
                self.add_lane(key, Lane { until, ..Lane::new(stream, unwanted, 0) });
            }
        }
    }

    /// Gives a subscription the retained message that was being replaced when it joined, since that was refused.
    pub(super) fn fall_back_to_retained(&mut self, key: BacklogKey, value: u64) {
        let Some(Place { lane, position }) = self.retained_place(value) else { return };
        let source = &self.backlogs[self.retained].lanes[usize::from(lane)];
        let stream = source.stream;
        let Some(backlog) = self.backlogs.get(key).filter(|_| !source.settled.contains(position)) else { return };
        let lane = backlog.lanes.iter().position(|lane| lane.stream == stream).unwrap_or(backlog.lanes.len());
        if lane == backlog.lanes.len() {
            let until = source.end(&self.log);
            self.add_lane(key, Lane { until, ..Lane::new(stream, Positions::below(until), 0) });
        }
        self.backlogs[key].lanes[lane].settled.remove(position);
        self.release(&Span::one(key, Place { lane: lane as u16, position }, 0), false);
    }
}
