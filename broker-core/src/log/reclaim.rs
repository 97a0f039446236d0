//! Makes memory and disk follow what is live: frees blocks, drops dead segments and picks sparse ones to compact.

use super::checkpoint::checkpoint_file;
use super::volume::{Segment, Volume};
use super::{Keeping, Log, StreamKey};
use crate::positions::Positions;
use crate::store::{FileId, FileKind};
use alloc::vec::Vec;

/// What has not changed for this long is not about to die by itself.
const QUIET_MS: u64 = 1000;
/// This many small segments in a row are merged even if all in them is live.
const SMALL_SEGMENTS: usize = 8;

impl Log {
    /// Frees the memory of a stream's messages below `floor`. Cheap enough for every ack.
    #[inline]
    pub fn release_below(&mut self, key: StreamKey, floor: u64) {
        self.streams[key].cache.release_below(&mut self.pool, floor);
    }

    /// Tells the log all the positions of a stream that nobody will ask for again.
    pub fn set_dead(&mut self, key: StreamKey, dead: Positions) {
        let stream = &mut self.streams[key];
        stream.cache.release_where(&mut self.pool, |block| dead.next_absent(block.start) >= block.end);
        let volume = if stream.keeping == Keeping::Journal { &mut self.durable } else { &mut self.temp };
        let before = stream.runs.0.len();
        stream.runs.reckon(&dead, |file, bytes| {
            stream.live_bytes -= u64::from(bytes);
            volume.lower_live(file, bytes, self.now_ms);
        });
        self.run_count -= (before - stream.runs.0.len()) as u64;
        stream.dead = dead;
    }

    /// Drops and compacts what is worth it. Call it a few times a second while the broker is in use, and for a few
    /// seconds after.
    pub fn reclaim(&mut self) {
        self.reclaim_temp();
        if self.is_worth_a_snapshot() {
            self.request_snapshot();
        }
        if self.compaction.is_none() && self.now_ms >= self.compaction_paused_until_ms {
            let durable = self.sparse_segments(&self.durable, self.sizes.segment, self.is_short_of_store());
            let temp = || self.sparse_segments(&self.temp, self.sizes.temp_segment, self.is_temp_full());
            if let Some(inputs) = durable.or_else(temp) {
                self.start_compaction(inputs);
            }
        }
    }

    pub(super) fn is_short_of_store(&self) -> bool {
        self.durable.bytes >= self.sizes.store - self.sizes.store / 8 || self.journal.was_refused_lately(self.now_ms)
    }

    fn reclaim_temp(&mut self) {
        let is_spent = |open: &Segment| open.live == 0 || (self.is_temp_full() && open.garbage() > open.live);
        if !self.is_spilling() && self.temp.open().is_some_and(is_spent) {
            self.temp.open_salt = None;
        }
        self.temp.retire_dead(self.compaction.as_ref().map_or(&[], |compaction| &compaction.inputs));
        self.remove_retired(FileKind::Temp, self.temp.retired.len());
    }

    /// A segment can go only once a snapshot leaves it out. Steady traffic brings one soon enough by itself.
    fn is_worth_a_snapshot(&self) -> bool {
        let (volume, journal) = (&self.durable, &self.journal);
        let Some(open) = volume.open() else { return false };
        let dead = volume.sealed().iter().filter(|segment| segment.live == 0).chain(&volume.retired);
        let dead: u64 = dead.map(|segment| segment.length).sum();
        let is_quiet = self.now_ms >= journal.synced_at_ms + QUIET_MS;
        // The open segment always holds one snapshot, which another would only replace.
        let least = 2 * journal.snapshot_bytes + 256;
        if self.is_short_of_store() {
            return dead + open.garbage() >= least;
        }
        if is_quiet {
            let spent = if open.garbage() > open.live { open.garbage() } else { 0 };
            return dead + spent >= least.max(self.sizes.segment / 64);
        }
        dead >= least.max(2 * open.length) && self.now_ms >= journal.snapshot_at_ms + QUIET_MS
    }

    /// The first row of neighbouring segments that is worth rewriting as one.
    fn sparse_segments(&self, volume: &Volume, segment_bytes: u64, is_short: bool) -> Option<Vec<FileId>> {
        let holding = || volume.sealed().iter().filter(|segment| segment.live > 0);
        // A queue that is drained in order leaves one sparse segment at a time, which dies without help.
        let is_urgent = is_short || holding().map(Segment::garbage).sum::<u64>() > 2 * segment_bytes;
        let is_sparse = |segment: &Segment| {
            segment.garbage() > segment.length / if is_short { 4 } else { 2 }
                && (is_urgent || self.now_ms >= segment.changed_at_ms + QUIET_MS)
        };
        let is_small = |segment: &Segment| segment.length <= segment_bytes / 16;
        let mut candidates = holding().peekable();
        while candidates.peek().is_some() {
            let (mut row, mut live, mut garbage) = (Vec::new(), 0, 0);
            while let Some(segment) = candidates.next_if(|segment| {
                (is_sparse(segment) || is_small(segment)) && (row.is_empty() || live + segment.live <= segment_bytes)
            }) {
                row.push(segment.file);
                live += segment.live;
                garbage += if is_sparse(segment) { segment.garbage() } else { 0 };
            }
            if garbage >= (segment_bytes / 16).max(live / 4).max(256) || row.len() >= SMALL_SEGMENTS {
                return Some(row);
            }
            if row.is_empty() {
                candidates.next();
            }
        }
        None
    }

    /// Removes the first `count` retired segments of the volume that has files of this kind.
    pub(super) fn remove_retired(&mut self, kind: FileKind, count: usize) {
        let volume = if kind == FileKind::Temp { &mut self.temp } else { &mut self.durable };
        for segment in volume.retired.drain(..count) {
            volume.bytes -= segment.length;
            if segment.has_checkpoint {
                self.io.remove(checkpoint_file(segment.file));
            }
            self.io.remove(segment.file);
        }
    }
}
