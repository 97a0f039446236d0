//! Who reads each stream, and so what of it the log may forget.

use super::Backlogs;
use super::charges::Charges;
use super::key_set::KeySet;
use super::lane::{Lane, Place};
use crate::engine::commit::Commit;
use crate::engine::keys::BacklogKey;
use crate::log::StreamKey;
use crate::positions::Positions;
use alloc::boxed::Box;
use alloc::collections::VecDeque;

/// With several readers, finding the slowest is put off until each could have finished about a block.
const BYTES_A_READER: u32 = 64 << 10;

#[derive(Debug, Default)]
pub(super) struct StreamUse {
    /// The backlogs that have a lane on it. It lasts as long as there is one.
    pub readers: KeySet,
    /// Those to wake when more of it can be read.
    waiting: KeySet,
    pub charges: Option<Box<Charges>>,
    /// What its readers have settled since the slowest was last looked for, up to 4 GiB.
    settled_bytes: u32,
    /// Whether more of it has been settled than the log knows.
    is_reclaimable: bool,
}

#[derive(Debug, Default)]
pub(super) struct Reclaim {
    streams: VecDeque<StreamKey>,
    /// How many of them the round that is under way has still to do.
    left: usize,
}

impl Backlogs {
    pub(super) fn add_lane(&mut self, key: BacklogKey, lane: Lane) {
        self.streams.entry(lane.stream).expect("a lane's stream exists").or_default().readers.insert(key);
        self.lanes += 1;
        let mut lanes = core::mem::take(&mut self.backlogs[key].lanes).into_vec();
        lanes.reserve_exact(1);
        lanes.push(lane);
        self.backlogs[key].lanes = lanes.into();
    }

    pub(super) fn stop_reading(&mut self, commit: &mut Commit, key: BacklogKey, stream: StreamKey) {
        self.lanes -= 1;
        let StreamUse { readers, waiting, .. } = &mut self.streams[stream];
        readers.remove(key);
        waiting.remove(key);
        if !readers.is_empty() {
            return self.mark_reclaimable(commit, stream);
        }
        self.refund(stream, 0);
        self.streams.remove(stream);
        commit.log_mut().remove_stream(stream);
        commit.plan_reclaim();
    }

    /// Has the backlog woken when the stream of this place is next read from or synced.
    pub fn wait_for(&mut self, key: BacklogKey, place: Place) {
        self.streams[self.backlogs[key].lane(place).stream].waiting.insert(key);
    }

    pub fn wake_waiters(&mut self, stream: StreamKey) {
        while let Some(key) = self.streams.get_mut(stream).and_then(|stream| stream.waiting.pop_first()) {
            self.wake(key);
        }
    }

    fn lanes_on(&self, stream: StreamKey) -> impl Iterator<Item = &Lane> {
        let lanes = self.streams[stream].readers.iter().flat_map(|key| &self.backlogs[key].lanes);
        lanes.filter(move |lane| lane.stream == stream)
    }

    /// Frees the memory that a reader, which has settled about `bytes` more and all below `floor`, was last to need.
    #[inline]
    pub(super) fn free_settled(&mut self, commit: &mut Commit, key: StreamKey, floor: u64, bytes: u64) {
        let stream = &mut self.streams[key];
        stream.settled_bytes = stream.settled_bytes.saturating_add(bytes.try_into().unwrap_or(u32::MAX));
        if stream.readers.len() == 1 {
            self.excess_bytes = self.excess_bytes.saturating_sub(bytes);
            commit.log_mut().release_below(key, floor);
        } else if stream.settled_bytes >= (stream.readers.len() as u32).saturating_mul(BYTES_A_READER) {
            stream.settled_bytes = 0;
            let unfinished = self.lanes_on(key).filter(|lane| lane.settled.floor() < lane.until);
            commit.log_mut().release_below(key, unfinished.map(|lane| lane.settled.floor()).min().unwrap_or(0));
        }
        self.mark_reclaimable(commit, key);
    }

    #[inline]
    pub(super) fn mark_reclaimable(&mut self, commit: &mut Commit, stream: StreamKey) {
        if !core::mem::replace(&mut self.streams[stream].is_reclaimable, true) {
            self.reclaim.streams.push_back(stream);
            commit.plan_reclaim();
        }
    }

    /// Takes a round over the streams that have had messages settled some steps further. Says whether it is over.
    pub fn reclaim(&mut self, commit: &mut Commit, mut steps: usize) -> bool {
        if self.reclaim.left == 0 {
            self.reclaim.left = self.reclaim.streams.len();
        }
        while steps > 0 && self.reclaim.left > 0 {
            self.reclaim.left -= 1;
            let stream = self.reclaim.streams.pop_front().expect("the round counted these");
            if let Some(used) = self.streams.get_mut(stream) {
                used.is_reclaimable = false;
                steps = steps.saturating_sub(used.readers.len());
                self.reclaim_stream(commit, stream);
            }
            steps = steps.saturating_sub(1);
        }
        if !commit.log().is_store_full() && !commit.log().is_temp_full() {
            self.excess_bytes = 0;
        }
        self.reclaim.left == 0
    }

    pub fn has_reclaimable(&self) -> bool {
        !self.reclaim.streams.is_empty()
    }

    /// Tells the log which of a stream's messages every reader has settled.
    pub fn reclaim_stream(&mut self, commit: &mut Commit, stream: StreamKey) {
        let end = commit.log().stream(stream).end;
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
        let is_drained = dead.floor() >= end;
        commit.log_mut().set_dead(stream, dead);
        self.refund(stream, if is_drained { 0 } else { commit.log().stream(stream).footprint() });
        commit.room_freed();
    }

    /// Removes the streams of backlogs that were removed after the last snapshot.
    pub fn remove_unread_streams(&mut self, commit: &mut Commit) {
        let unread = commit.log().streams().keys().filter(|&stream| !self.streams.contains_key(stream));
        unread.collect::<alloc::vec::Vec<_>>().into_iter().for_each(|stream| commit.log_mut().remove_stream(stream));
    }
}
