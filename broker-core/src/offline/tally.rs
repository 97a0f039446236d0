//! Counts the messages that a stream really has, to make its lanes agree with them.

use super::gaps;
use crate::engine::notes::{Contents, LaneNote};
use crate::log::StreamSummary;
use crate::message::Message;
use crate::positions::Positions;
use alloc::{collections::BTreeMap, vec::Vec};

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub present: Positions,
    /// The position after the last message that was added.
    pub next: u64,
    /// The position after the last one that anything speaks of.
    pub end: u64,
    body_bytes: u64,
    has_expiring: bool,
    /// The positions at which some lane's settled ranges start or end, with the body bytes below those that are passed.
    /// So a message costs the same however many lanes there are.
    marks: Vec<u64>,
    sums: Vec<u64>,
}

impl Tally {
    /// Takes note of a lane of this stream, before any message.
    pub fn expect(&mut self, lane: &LaneNote<'_>) {
        for range in lane.settled.ranges() {
            self.end = self.end.max(range.end);
            self.marks.extend([range.start, range.end]);
        }
    }

    /// Counts a message, whose position is at least `next`.
    pub fn add(&mut self, position: u64, message: &Message<'_>) {
        if self.next == 0 {
            self.marks.sort_unstable();
            self.marks.dedup();
        }
        while self.marks.get(self.sums.len()).is_some_and(|&mark| mark <= position) {
            self.sums.push(self.body_bytes);
        }
        self.present.insert(position);
        (self.next, self.end) = (position + 1, self.end.max(position + 1));
        self.body_bytes += message.body.len() as u64;
        self.has_expiring |= message.expires_at_ms.is_some();
    }

    /// Settles what the stream does not have in a lane that was expected, and returns how many the lane was awaiting.
    pub fn fit(&self, lane: &mut LaneNote<'_>) -> u64 {
        let passed = &self.marks[..self.sums.len()];
        let below = |mark| passed.binary_search(&mark).map_or(self.body_bytes, |index| self.sums[index]);
        lane.settled_bytes = lane.settled.ranges().map(|range| below(range.end) - below(range.start)).sum();
        let before = lane.settled.len();
        let end = lane.until.map_or(self.end, |until| until.min(self.end));
        gaps(&self.present, end).for_each(|gap| lane.settled.to_mut().insert_range(gap));
        lane.settled.len() - before
    }
}

/// A tally for each stream that has a lane.
pub(super) fn tallies_of(contents: &Contents) -> BTreeMap<u64, Tally> {
    let mut tallies = BTreeMap::<u64, Tally>::new();
    for lane in contents.backlogs.values().flat_map(|backlog| &backlog.lanes) {
        tallies.entry(lane.stream).or_default().expect(lane);
    }
    tallies
}

pub(super) fn summaries(tallies: &BTreeMap<u64, Tally>) -> Vec<StreamSummary> {
    let summary =
        |(&id, &Tally { end, body_bytes, has_expiring, .. })| StreamSummary { id, end, body_bytes, has_expiring };
    tallies.iter().map(summary).collect()
}
