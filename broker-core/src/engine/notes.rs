//! Stores the engine's state: what has changed goes at the end of each batch, and all of it at the start of a journal.
//!
//! State changes at once and is stored after. Only what depends on a message, which the store may refuse, waits for
//! its batch or is taken back with it.

use super::Engine;
use super::backlog::{Backlog, BacklogKey, Kind, Place, Queue, Span};
use super::durables::DurableName;
use super::feeds::FeedName;
use super::lane::Lane;
use super::outcome::Dependents;
use super::quotas::AccountKey;
use crate::config::{Exchange, Settings};
use crate::log::record::{self, Kind as RecordKind};
use crate::log::{Keeping, Scope, StreamKey};
use crate::positions::Positions;
use alloc::{borrow::Cow, boxed::Box, vec::Vec};
use core::{mem, ops::Range};
use serde::{Deserialize, Serialize};

/// Part of the stored format: variants and fields keep their order.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Note<'a> {
    Store {
        id: Cow<'a, str>,
        next_seq: u64,
    },
    /// All the exchanges that were declared at run time.
    Exchanges(Vec<Exchange>),
    Backlog(Box<BacklogNote<'a>>),
    Removed {
        backlog: u64,
    },
    Settled {
        backlog: u64,
        stream: u64,
        positions: Cow<'a, [Range<u64>]>,
        body_bytes: u64,
    },
    Nacked {
        backlog: u64,
        stream: u64,
        position: u64,
        nacks: u32,
    },
    /// A fact of the ledger: its value, when it expires and whose it is.
    Fact {
        key: Cow<'a, [u8]>,
        fact: Option<(u64, u64, Option<Cow<'a, str>>)>,
    },
    Charge {
        stream: u64,
        user: Cow<'a, str>,
        bytes: u64,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct BacklogNote<'a> {
    pub id: u64,
    pub definition: Definition<'a>,
    pub arguments: Option<Cow<'a, Settings>>,
    pub owner: Option<Cow<'a, str>>,
    pub is_paused: bool,
    /// When its last consumer left. While it has one, all that it holds may have been delivered.
    pub unused_since_ms: Option<u64>,
    pub lanes: Vec<LaneNote<'a>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Definition<'a> {
    Queue(Cow<'a, Queue>),
    Durable(Cow<'a, DurableName>, Cow<'a, FeedName>),
    Scheduled,
    Retained,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct LaneNote<'a> {
    pub stream: u64,
    pub priority: u8,
    pub until: Option<u64>,
    pub settled: Cow<'a, Positions>,
    pub settled_bytes: u64,
    pub seen_before: u64,
    pub nacks: Vec<(u64, u32)>,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    backlogs: Vec<BacklogKey>,
    pub removed: Vec<u64>,
    nacks: Vec<(BacklogKey, Place, u32)>,
    has_new_exchanges: bool,
    pub open: Dependents,
    pub in_flight: Dependents,
    buffer: Vec<u8>,
}

fn put(buffer: &mut Vec<u8>, note: &Note<'_>) {
    record::put_value(buffer, RecordKind::Note, note);
}

impl Engine {
    /// Has a backlog stored anew, if there is anything about it that a restart needs.
    pub(super) fn note_redefined(&mut self, key: BacklogKey) {
        let backlog = &mut self.backlogs[key];
        if !matches!(backlog.kind, Kind::Plain { .. } | Kind::View | Kind::Temporary { .. }) {
            (backlog.is_stored, backlog.is_redefined) = (true, true);
            self.note_changed(key);
        }
    }

    #[inline]
    fn note_changed(&mut self, key: BacklogKey) {
        if !mem::replace(&mut self.backlogs[key].is_changed, true) {
            self.changes.backlogs.push(key);
            self.log.touch();
        }
    }

    #[inline]
    pub(super) fn note_settled(&mut self, span: &Span) {
        let (ranges, body_bytes) = &mut self.backlogs[span.backlog].lanes[usize::from(span.lane)].unlogged;
        match ranges.last_mut() {
            Some(last) if last.end == span.positions.start => last.end = span.positions.end,
            _ => ranges.push(span.positions.clone()),
        }
        *body_bytes += span.body_bytes;
        self.note_changed(span.backlog);
    }

    pub(super) fn note_nacked(&mut self, key: BacklogKey, place: Place, nacks: u32) {
        if self.stored_lane(key, place.lane).is_some() {
            self.changes.nacks.push((key, place, nacks));
            self.log.touch();
        }
    }

    pub(super) fn note_exchanges(&mut self) {
        self.changes.has_new_exchanges = true;
        self.log.touch();
    }

    /// The ids of a backlog and of a lane's stream, if the store knows of them.
    fn stored_lane(&self, key: BacklogKey, lane: u16) -> Option<(u64, u64)> {
        let backlog = self.backlogs.get(key).filter(|backlog| backlog.is_stored)?;
        let lane = Some(&backlog.lanes[usize::from(lane)]).filter(|lane| lane.is_persistent(&self.log))?;
        Some((backlog.id, self.log.stream(lane.stream).id))
    }

    pub(super) fn seal(&mut self, scope: Scope) {
        let mut buffer = mem::take(&mut self.changes.buffer);
        match scope {
            Scope::Changes => self.put_changes(&mut buffer),
            Scope::Everything => self.put_everything(&mut buffer),
        }
        for span in &self.changes.open.settles {
            if let Some((backlog, stream)) = self.stored_lane(span.backlog, span.lane) {
                let positions = core::slice::from_ref(&span.positions).into();
                put(&mut buffer, &Note::Settled { backlog, stream, positions, body_bytes: span.body_bytes });
            }
        }
        self.log.seal(scope, &buffer);
        buffer.clear();
        buffer.shrink_to(64 << 10);
        let changes = &mut self.changes;
        for backlog in changes.backlogs.drain(..) {
            let Some(backlog) = self.backlogs.get_mut(backlog) else { continue };
            (backlog.is_changed, backlog.is_redefined) = (false, false);
            for Lane { unlogged: (ranges, body_bytes), .. } in &mut backlog.lanes {
                ranges.clear();
                *body_bytes = 0;
            }
        }
        changes.removed.clear();
        changes.nacks.clear();
        (changes.has_new_exchanges, changes.buffer) = (false, buffer);
        mem::swap(&mut changes.open, &mut changes.in_flight);
        self.ledger.sealed();
        self.quotas.changed.clear();
    }

    fn put_changes(&self, buffer: &mut Vec<u8>) {
        let changes = &self.changes;
        changes.removed.iter().for_each(|&backlog| put(buffer, &Note::Removed { backlog }));
        if changes.has_new_exchanges {
            self.put_exchanges(buffer);
        }
        for &(key, Place { lane, position }, nacks) in &changes.nacks {
            if let Some((backlog, stream)) = self.stored_lane(key, lane) {
                put(buffer, &Note::Nacked { backlog, stream, position, nacks });
            }
        }
        for backlog in changes.backlogs.iter().filter_map(|&key| self.backlogs.get(key)) {
            if backlog.is_redefined {
                self.put_backlog(buffer, backlog);
                continue;
            }
            for lane in backlog.lanes.iter().filter(|lane| !lane.unlogged.0.is_empty()) {
                let (stream, positions) = (self.log.stream(lane.stream).id, lane.unlogged.0.as_slice().into());
                put(buffer, &Note::Settled { backlog: backlog.id, stream, positions, body_bytes: lane.unlogged.1 });
            }
        }
        self.ledger.changed.keys().for_each(|key| self.put_fact(buffer, key));
        self.quotas.changed.keys().for_each(|key| self.put_charge(buffer, key));
    }

    fn put_everything(&self, buffer: &mut Vec<u8>) {
        put(buffer, &Note::Store { id: self.store_id.as_str().into(), next_seq: self.next_seq });
        self.put_exchanges(buffer);
        self.backlogs
            .values()
            .filter(|backlog| backlog.is_stored)
            .for_each(|backlog| self.put_backlog(buffer, backlog));
        self.ledger.facts.keys().for_each(|key| self.put_fact(buffer, key));
        self.quotas.charges.keys().for_each(|key| self.put_charge(buffer, key));
    }

    fn put_charge(&self, buffer: &mut Vec<u8>, key @ &(stream, account): &(StreamKey, AccountKey)) {
        let stream = self.log.streams().get(stream).filter(|stream| stream.keeping == Keeping::Journal);
        if let Some((stream, user)) = stream.zip(self.quotas.name(Some(account))) {
            let bytes = self.quotas.charges.get(key).copied().unwrap_or(0);
            put(buffer, &Note::Charge { stream: stream.id, user: user.into(), bytes });
        }
    }

    fn put_exchanges(&self, buffer: &mut Vec<u8>) {
        let stored = self.exchanges.iter().filter(|(_, router)| router.is_stored);
        put(
            buffer,
            &Note::Exchanges(stored.map(|(name, router)| Exchange { name: name.clone(), kind: router.kind }).collect()),
        );
    }

    fn put_fact(&self, buffer: &mut Vec<u8>, key: &[u8]) {
        let fact = self.ledger.facts.get(key);
        let fact = fact.map(|fact| (fact.value, fact.expires_at_ms, self.quotas.name(fact.owner).map(Cow::from)));
        put(buffer, &Note::Fact { key: key.into(), fact });
    }

    fn put_backlog(&self, buffer: &mut Vec<u8>, backlog: &Backlog) {
        let definition = match &backlog.kind {
            Kind::Queue(queue) => Definition::Queue(Cow::Borrowed(queue)),
            Kind::Durable { name, feed } => {
                Definition::Durable(Cow::Borrowed(name), Cow::Borrowed(&self.feeds[*feed].name))
            }
            Kind::Scheduled => Definition::Scheduled,
            Kind::Retained => Definition::Retained,
            Kind::Plain { .. } | Kind::View | Kind::Temporary { .. } => return,
        };
        let lanes = backlog.lanes.iter().filter(|lane| lane.is_persistent(&self.log)).map(|lane| LaneNote {
            stream: self.log.stream(lane.stream).id,
            priority: lane.priority,
            until: Some(lane.until).filter(|&until| until < u64::MAX),
            settled: Cow::Borrowed(&lane.settled),
            settled_bytes: lane.settled_bytes,
            seen_before: lane.seen_before.max(lane.delivered_end),
            nacks: lane.returned.iter().filter(|(_, nacks)| **nacks > 0).map(|(&at, &nacks)| (at, nacks)).collect(),
        });
        let note = BacklogNote {
            id: backlog.id,
            definition,
            arguments: (backlog.arguments != self.default_settings).then(|| Cow::Borrowed(&*backlog.arguments)),
            owner: self.quotas.name(backlog.owner).map(Cow::from),
            is_paused: backlog.is_paused,
            unused_since_ms: backlog.consumers.is_empty().then_some(backlog.used_at_ms),
            lanes: lanes.collect(),
        };
        put(buffer, &Note::Backlog(Box::new(note)));
    }
}
