//! Ends a message's stay in a backlog, or hands it back, and tells the log what no backlog needs any more.

use super::Engine;
use super::backlog::{BacklogKey, Span};
use super::lane::Lane;
use crate::log::{Keeping, StreamKey};
use crate::positions::Positions;
use alloc::collections::BTreeSet;

/// With several readers, finding the slowest is put off until each could have finished about a block.
const BYTES_A_READER: u64 = 64 << 10;
/// What a message takes in memory beside its body, roughly.
pub(super) const MESSAGE_OVERHEAD: u64 = 64;

/// The backlogs that have a lane on one stream.
#[derive(Debug, Default)]
pub(super) struct Readers {
    pub backlogs: BTreeSet<BacklogKey>,
    /// Those to wake when more of it can be read.
    pub waiting: BTreeSet<BacklogKey>,
    settled_bytes: u64,
    is_untidy: bool,
}

impl Engine {
    pub(super) fn add_lane(&mut self, key: BacklogKey, lane: Lane) {
        let readers = self.readers.entry(lane.stream).expect("a lane's stream exists").or_default();
        readers.backlogs.insert(key);
        let lanes = &mut self.backlogs[key].lanes;
        lanes.reserve_exact(1);
        lanes.push(lane);
    }

    /// A stream lasts as long as it has a reader.
    pub(super) fn stop_reading(&mut self, key: BacklogKey, stream: StreamKey) {
        let readers = &mut self.readers[stream];
        readers.backlogs.remove(&key);
        readers.waiting.remove(&key);
        if readers.backlogs.is_empty() {
            self.readers.remove(stream);
            self.log.remove_stream(stream);
            self.plan_tick();
        } else {
            self.mark_untidy(stream);
        }
    }

    /// Ends the stay of messages that were taken, and has that stored.
    #[inline]
    pub(super) fn settle(&mut self, span: &Span) {
        if self.settle_in_memory(span) {
            self.note_settled(span);
        }
    }

    /// As `settle`, for what the store knows already. Says whether that changed a lane that is stored.
    pub(super) fn settle_in_memory(&mut self, span: &Span) -> bool {
        let Some(backlog) = self.backlogs.get_mut(span.backlog) else { return false };
        let lane = &mut backlog.lanes[usize::from(span.lane)];
        let before = lane.settled.len();
        lane.settled.insert_range(span.positions.clone());
        let count = lane.settled.len() - before;
        if count == 0 {
            return false;
        }
        if lane.taken.floor() < span.positions.end {
            lane.taken.insert_range(span.positions.clone());
        }
        while let Some((&position, _)) = lane.returned.range(span.positions.clone()).next() {
            lane.returned.remove(&position);
        }
        let (key, stream, floor) = (lane.stream, self.log.stream(lane.stream), lane.settled.floor());
        // A purge, or a message lost to a repair, settles bytes that nobody counted. Emptiness puts the sums right.
        lane.settled_bytes = if floor >= stream.end { stream.body_bytes } else { lane.settled_bytes + span.body_bytes };
        lane.taken_bytes = match lane.taken.len() == lane.settled.len() {
            true => 0,
            false => lane.taken_bytes.saturating_sub(span.body_bytes),
        };
        (backlog.settled_at_ms, backlog.is_refusing) = (Some(self.now.monotonic_ms), false);
        let is_stored = backlog.is_stored && stream.keeping == Keeping::Journal;
        self.has_freed_room = true;
        let readers = &mut self.readers[key];
        let weight = count.saturating_mul(MESSAGE_OVERHEAD).saturating_add(span.body_bytes);
        readers.settled_bytes = readers.settled_bytes.saturating_add(weight);
        if readers.backlogs.len() == 1 {
            self.upkeep.excess_bytes = self.upkeep.excess_bytes.saturating_sub(weight);
            self.log.release_below(key, floor);
        } else if readers.settled_bytes >= readers.backlogs.len() as u64 * BYTES_A_READER {
            readers.settled_bytes = 0;
            let open = |lane: &&Lane| lane.settled.floor() < lane.until;
            let floor = self.lanes_on(key).filter(open).map(|lane| lane.settled.floor()).min();
            self.log.release_below(key, floor.unwrap_or(0));
        }
        self.mark_untidy(key);
        is_stored
    }

    /// Makes messages that were taken ready again, each in its old place.
    pub(super) fn release(&mut self, span: &Span, was_delivered: bool) {
        let Some(backlog) = self.backlogs.get_mut(span.backlog) else { return };
        let lane = &mut backlog.lanes[usize::from(span.lane)];
        lane.taken_bytes = lane.taken_bytes.saturating_sub(span.body_bytes);
        for position in span.positions.clone().filter(|&position| !lane.settled.contains(position)) {
            lane.taken.remove(position);
            if was_delivered {
                lane.returned.entry(position).or_default();
            }
        }
        for &consumer in &backlog.consumers {
            if let Some(passed) = self.consumers[consumer].passed.get_mut(usize::from(span.lane)) {
                span.positions.clone().for_each(|position| _ = passed.remove(position));
            }
        }
        self.recheck_expiry_of(span);
        self.wake(span.backlog);
    }

    /// Settles all that a backlog holds, in one record for each lane, and says how many messages that was.
    pub(super) fn purge(&mut self, key: BacklogKey) -> u64 {
        let count = self.backlogs[key].depth(&self.log).messages();
        self.backlogs[key].condemned.clear();
        for index in 0..self.backlogs[key].lanes.len() {
            let lane = &self.backlogs[key].lanes[index];
            let body_bytes = self.log.stream(lane.stream).body_bytes.saturating_sub(lane.settled_bytes);
            self.settle(&Span { backlog: key, lane: index as u16, positions: 0..lane.end(&self.log), body_bytes });
        }
        count
    }

    fn lanes_on(&self, stream: StreamKey) -> impl Iterator<Item = &Lane> {
        let lanes = self.readers[stream].backlogs.iter().flat_map(|&key| &self.backlogs[key].lanes);
        lanes.filter(move |lane| lane.stream == stream)
    }

    #[inline]
    pub(super) fn mark_untidy(&mut self, stream: StreamKey) {
        if !core::mem::replace(&mut self.readers[stream].is_untidy, true) {
            self.upkeep.untidy.push_back(stream);
            self.plan_tick();
        }
    }

    /// Tells the log which of a stream's messages every reader has settled. Says how many readers that took.
    pub(super) fn tidy(&mut self, stream: StreamKey) -> usize {
        let Some(readers) = self.readers.get_mut(stream) else { return 0 };
        readers.is_untidy = false;
        let (count, end) = (readers.backlogs.len(), self.log.stream(stream).end);
        let mut dead = Positions::below(end);
        for lane in self.lanes_on(stream) {
            if lane.until < end {
                let mut unwanted = lane.settled.clone();
                unwanted.insert_range(lane.until..end);
                dead.intersect_with(&unwanted);
            } else {
                dead.intersect_with(&lane.settled);
            }
        }
        self.log.set_dead(stream, dead);
        self.has_freed_room = true;
        count
    }
}
