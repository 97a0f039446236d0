//! The last retained message of each topic. They live in one backlog, and a fact for each topic says where.

use super::Backlogs;
use super::lane::{Lane, Place, Span};
use crate::engine::accounts::Account;
use crate::engine::commit::{Commit, Effect, Fact, FactKind};
use crate::engine::keys::BacklogKey;
use crate::log::{Keeping, StreamKey};
use crate::message::{Address, Flags, Message};
use crate::pattern::{self, Space};
use crate::positions::Positions;
use alloc::vec::Vec;

/// The value of a topic's fact: the message's position, and in the lowest bit whether it is persistent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RetainedFact(pub u64);

impl RetainedFact {
    pub fn new(position: u64, is_persistent: bool) -> Self {
        Self(position << 1 | u64::from(is_persistent))
    }

    pub fn position(self) -> u64 {
        self.0 >> 1
    }

    pub fn is_persistent(self) -> bool {
        self.0 & 1 == 1
    }

    pub fn key(topic: &[u8]) -> Vec<u8> {
        FactKind::Retained.key(&[topic])
    }

    /// The topic whose retained message the fact with this key is about, if it is about one.
    pub fn topic_of(key: &[u8]) -> Option<&str> {
        str::from_utf8(key.strip_prefix(&[FactKind::Retained as u8])?.strip_suffix(&[0])?).ok()
    }
}

impl Backlogs {
    /// Makes the message that was just appended to `stream` its topic's retained one. An empty body clears it.
    pub(super) fn retain(
        &mut self,
        commit: &mut Commit,
        message: &Message<'_>,
        stream: StreamKey,
        owner: Option<&Account>,
    ) {
        let Address::Topic(topic) = message.address else { panic!("only a topic retains messages") };
        let (key, stream) = (RetainedFact::key(topic.0), commit.log().stream(stream));
        let RetainedFact(value) = RetainedFact::new(stream.end - 1, stream.keeping == Keeping::Journal);
        let fact = (!message.body.is_empty()).then(|| Fact { owner: owner.cloned(), ..Fact::lasting(value) });
        let effect = if message.flags.has(Flags::AWAITS_SYNC) { Effect::Tentative } else { Effect::Final };
        for replaced in commit.recall(&key).into_iter().chain(fact.is_none().then_some(value)) {
            if let Some(place) = self.retained_place(commit, RetainedFact(replaced)) {
                self.settle_as(commit, Span::one(self.retained, place, 0), effect);
            }
        }
        match effect {
            Effect::Tentative => commit.store_tentative_fact(&key, fact),
            Effect::Final => drop(commit.store_fact(&key, fact)),
        }
    }

    fn retained_place(&self, commit: &Commit, fact: RetainedFact) -> Option<Place> {
        let has_it =
            |lane: &Lane| lane.is_persistent == fact.is_persistent() && fact.position() < lane.end(commit.log());
        let lane = self.backlogs[self.retained].lanes.iter().position(has_it)?;
        Some(Place { lane: lane as u16, position: fact.position() })
    }

    /// Gives a new subscription lanes that see the retained messages of its topics, and nothing else.
    pub fn add_retained_lanes(&mut self, commit: &Commit, key: BacklogKey) {
        let feed = self.backlogs[key].feed().expect("only a subscription has topics");
        let Some((Space::Topic, pattern)) = self.feeds[feed].name.source.subject() else { return };
        let is_match = |key: &[u8]| RetainedFact::topic_of(key).is_some_and(|topic| pattern::matches(&pattern, topic));
        let values: Vec<u64> = if pattern::has_wildcard(&pattern) {
            let prefix = FactKind::Retained.key(&[]);
            commit.recall_all(&prefix).filter(|(key, _)| is_match(key)).map(|(_, value)| value).collect()
        } else {
            commit.recall(&RetainedFact::key(pattern.as_bytes())).into_iter().collect()
        };
        let batches = &mut self.changes.tentative;
        for (batch, replaced) in [&mut batches.in_flight, &mut batches.open].into_iter().zip(commit.replaced_facts()) {
            let replaced = replaced.filter(|(key, _)| is_match(key));
            batch.retained_fallbacks.extend(replaced.map(|(_, value)| (key, RetainedFact(value))));
        }
        let places = values.into_iter().filter_map(|value| self.retained_place(commit, RetainedFact(value)));
        let places: Vec<_> = places.collect();
        for index in 0..self.backlogs[self.retained].lanes.len() {
            let source = &self.backlogs[self.retained].lanes[index];
            let (stream, until) = (source.stream, source.end(commit.log()));
            let mut unwanted = Positions::below(until);
            for place in places.iter().filter(|place| usize::from(place.lane) == index) {
                if !source.settled.contains(place.position) {
                    unwanted.remove(place.position);
                }
            }
            if unwanted.floor() < until {
                self.add_lane(key, Lane { until, ..Lane::new(stream, commit.log(), unwanted, 0) });
            }
        }
    }

    /// Gives a subscription the retained message that was being replaced when it joined, since that was refused.
    /// The caller is to release the span.
    pub(super) fn fall_back_to_retained(
        &mut self,
        commit: &mut Commit,
        key: BacklogKey,
        fact: RetainedFact,
    ) -> Option<Span> {
        let place = self.retained_place(commit, fact)?;
        let source = self.backlogs[self.retained].lane(place);
        let lanes = &self.backlogs.get(key).filter(|_| !source.settled.contains(place.position))?.lanes;
        let lane = lanes.iter().position(|lane| lane.stream == source.stream).unwrap_or(lanes.len());
        if lane == lanes.len() {
            let until = source.end(commit.log());
            self.add_lane(key, Lane { until, ..Lane::new(source.stream, commit.log(), Positions::below(until), 0) });
        }
        self.backlogs[key].lanes[lane].settled.remove(place.position);
        self.note_redefined(commit, key);
        Some(Span::one(key, Place { lane: lane as u16, ..place }, 0))
    }
}
