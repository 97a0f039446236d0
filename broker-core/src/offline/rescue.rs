//! Adds up notes of which some may be lost, and finds a home for messages whose backlog was.

use super::{new_backlog, new_lane, plain_queue};
use crate::engine::commit::SEQ_RESERVE;
use crate::engine::notes::{Contents, Definition, Note, read_notes};
use crate::log::offline::Survey;
use crate::map::Secret;
use crate::message::{Address, Message};
use crate::positions::Positions;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{format, string::String};

pub(super) struct Rescue {
    pub contents: Contents,
    /// The streams of backlogs that were removed, whose messages nobody wants.
    removed: BTreeSet<u64>,
    /// What was settled in streams whose lanes are lost.
    strays: BTreeMap<u64, Positions>,
    /// The queues by name, once an orphan has needed them.
    queues: BTreeMap<String, u64>,
    /// Above every sequence number that was seen.
    next_seq: u64,
    now_ms: u64,
}

impl Rescue {
    pub fn new(secret: Secret, notes: &[u8], now_ms: u64) -> Self {
        let (mut contents, mut removed, mut strays) = (Contents::new(secret), BTreeSet::new(), BTreeMap::new());
        for note in read_notes(notes).flatten() {
            let mut settled = None;
            match &note {
                Note::Removed { backlog } => {
                    removed
                        .extend(contents.backlogs.get(backlog).iter().flat_map(|it| &it.lanes).map(|lane| lane.stream));
                }
                Note::Settled { stream, positions, .. } => settled = Some((*stream, positions.clone())),
                _ => {}
            }
            if let (None, Some((stream, ranges))) = (contents.apply(note), settled) {
                let stray: &mut Positions = strays.entry(stream).or_default();
                ranges.iter().for_each(|range| stray.insert_range(range.clone()));
            }
        }
        contents.settle_voided();
        let next_seq =
            contents.backlogs.keys().chain(contents.store.as_ref().map(|(_, seq)| seq)).max().map_or(1, |seq| seq + 1);
        Self { contents, removed, strays, queues: BTreeMap::new(), next_seq, now_ms }
    }

    pub fn saw(&mut self, message: &Message<'_>) {
        self.next_seq = self.next_seq.max(message.seq.saturating_add(1));
    }

    /// A sequence number that the store cannot have given out.
    pub fn unused_seq(&mut self) -> u64 {
        self.next_seq += SEQ_RESERVE;
        self.next_seq
    }

    /// Whether a stream that has no lane may have had one in a note that is lost.
    pub fn is_orphan(&self, survey: &Survey, stream: u64) -> bool {
        let was_alive =
            survey.next_stream_id.is_none_or(|next| stream >= next || survey.stream_ends.contains_key(&stream));
        survey.doubtful.is_some() && was_alive && !self.removed.contains(&stream)
    }

    /// Gives an orphan, which starts at `position` with the message `first`, a lane. Returns its backlog's id.
    pub fn adopt(&mut self, stream: u64, position: u64, first: &Message<'_>) -> u64 {
        let backlogs = &self.contents.backlogs;
        if self.queues.is_empty() {
            self.queues.extend(backlogs.values().filter_map(|it| Some((it.queue_name()?.into(), it.id))));
        }
        let is_delayed =
            first.schedule.is_some() && !backlogs.values().any(|it| matches!(it.definition, Definition::Delayed));
        let name = match first.address {
            Address::Queue(name) if !name.as_str().is_empty() => name.as_str().into(),
            _ => format!("recovered.{stream}"),
        };
        let id = self.queues.get(&name).copied().filter(|_| !is_delayed).unwrap_or_else(|| {
            let id = self.unused_seq();
            let definition = if is_delayed { Definition::Delayed } else { plain_queue(&name) };
            self.contents.backlogs.insert(id, new_backlog(id, definition, self.now_ms));
            self.queues.extend((!is_delayed).then_some((name, id)));
            id
        });
        let mut settled = self.strays.remove(&stream).unwrap_or_default();
        settled.insert_range(0..position);
        let mut lane = new_lane(stream, settled);
        lane.seen_before = u64::MAX;
        self.contents.backlogs[&id].lanes.push(lane);
        id
    }
}
