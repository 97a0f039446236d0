//! Picks the segments that are worth rewriting, to free disk or to shrink the index.

use super::Goal;
use crate::log::Log;
use crate::log::index::{RUN_BYTES, RUN_MEMORY_BYTES};
use crate::log::reclaim::QUIET_MS;
use crate::log::volume::{Segment, Volume};
use crate::store::{FileId, FileKind};
use alloc::vec::Vec;

/// This many small segments in a row are merged even if all in them is live.
const SMALL_SEGMENTS: usize = 8;
const MAX_INPUTS: usize = 32;
/// How many times the size of a segment a merged one may have.
const MAX_MERGED_SEGMENTS: u64 = 16;
/// Runs that are shorter than this on average are slow to read back.
const SHORT_RUN_BYTES: u64 = 4 << 10;
/// The index may take this much however small the memory limit is.
const MIN_INDEX_BYTES: u64 = 4 << 20;

/// How many runs would be left if segments with these spans and so many streams were sorted.
fn runs_once_sorted(streams: usize, spans: u64) -> u64 {
    streams as u64 + spans / u64::from(RUN_BYTES)
}

impl Log {
    /// Whether the index is past its part of memory while compaction works. Writes then wait for that.
    #[inline]
    pub(in crate::log) fn is_compaction_behind(&self) -> bool {
        self.memory.index_bytes > self.sizes.index && self.compactor.job.is_some()
    }

    /// Whether the index has taken half of memory, although all was done to keep it small.
    #[inline]
    pub fn is_index_full(&self) -> bool {
        self.memory.index_bytes > (self.sizes.memory / 2).max(MIN_INDEX_BYTES)
    }

    /// Whether an open segment has so many runs that it should end, so that compaction can sort it.
    pub(in crate::log) fn is_crowded(&self, segment: &Segment) -> bool {
        segment.runs * RUN_MEMORY_BYTES >= self.sizes.index / 4
    }

    pub(super) fn is_index_large(&self) -> bool {
        self.memory.index_bytes > self.sizes.index / 2
    }

    fn is_quiet(&self, segment: &Segment) -> bool {
        self.now_ms >= segment.changed_at_ms + QUIET_MS || segment.changed_at_ms == 0
    }

    pub(super) fn choose_compaction(&self) -> Option<(Goal, Vec<FileId>)> {
        let (sizes, is_short) = (&self.sizes, self.is_short_of_store());
        let free = || {
            let temp = || self.sparse_segments(&self.temp, sizes.temp_segment, self.is_temp_full());
            Some((Goal::FreeDisk, self.sparse_segments(&self.durable, sizes.segment, is_short).or_else(temp)?))
        };
        let sort = || Some((Goal::Sort, self.scattered_segments()?));
        let merge = |is_urgent| {
            let durable = self.best_merge(&self.durable, sizes.segment, sizes.store, is_urgent);
            let temp = self.best_merge(&self.temp, sizes.temp_segment, sizes.temp, is_urgent);
            Some((Goal::Merge, durable.into_iter().chain(temp).min()?.1))
        };
        let is_urgent = self.memory.index_bytes > sizes.index - sizes.index / 8;
        // Sorting and merging take room for a while, and free none.
        if self.journal.was_refused_lately(self.now_ms) || self.now_ms < self.compactor.short_until_ms {
            free()
        } else if self.is_index_large() {
            let shrink = || merge(false).or_else(sort).or_else(|| is_urgent.then(|| merge(true))?);
            if is_short { free().or_else(shrink) } else { shrink().or_else(free) }
        } else {
            free().or_else(sort)
        }
    }

    /// Whether streams take turns in a segment so often that it is worth sorting.
    fn is_scattered(&self, segment: &Segment) -> bool {
        let sorted = runs_once_sorted(segment.streams.len(), segment.spans);
        let is_worth_it = match self.is_index_large() {
            true => segment.spans < segment.runs * u64::from(RUN_BYTES / 2),
            false => {
                segment.spans < segment.runs * SHORT_RUN_BYTES && segment.runs >= 2 * sorted && self.is_quiet(segment)
            }
        };
        let is_large = segment.runs > self.sizes.segment.min(self.sizes.index) / (8 << 10);
        // What an import wrote is not sorted, and only its runs tell it from what an earlier compaction did.
        let may_be_unsorted =
            segment.file.kind == FileKind::Journal || (!segment.is_sorted && segment.runs >= 4 * sorted);
        may_be_unsorted && is_large && is_worth_it
    }

    /// The first row of scattered segments that can be sorted at once.
    fn scattered_segments(&self) -> Option<Vec<FileId>> {
        let is_scattered = |segment: &&Segment| self.is_scattered(segment);
        let holding = self.durable.sealed().iter().filter(|segment| segment.live > 0);
        let (mut row, mut live) = (Vec::new(), 0);
        for segment in holding.skip_while(|segment| !is_scattered(segment)).take_while(is_scattered).take(MAX_INPUTS) {
            live += segment.live;
            if live > self.sort_bytes() && !row.is_empty() {
                break;
            }
            row.push(segment.file);
        }
        Some(row).filter(|row| !row.is_empty())
    }

    /// The row of segments whose merging saves runs at the lowest cost, with that cost in bytes for each run.
    /// Unless it `is_urgent`, it pays to wait for a long row.
    fn best_merge(
        &self,
        volume: &Volume,
        segment_bytes: u64,
        limit: u64,
        is_urgent: bool,
    ) -> Option<(u64, Vec<FileId>)> {
        let room = (MAX_MERGED_SEGMENTS * segment_bytes).min(1 << 30).min(limit.saturating_sub(volume.bytes) / 2);
        let holding: Vec<_> = volume.sealed().iter().filter(|segment| segment.live > 0).collect();
        let mut best = None;
        for start in 0..holding.len() {
            let (mut live, mut largest, mut runs, mut spans, mut streams) = (0, 0, 0, 0, 0);
            for (end, segment) in holding.iter().enumerate().skip(start).take(MAX_INPUTS) {
                (live, runs, spans) = (live + segment.live, runs + segment.runs, spans + segment.spans);
                (largest, streams) = (segment.live.max(largest), segment.streams.len().max(streams));
                if live > room || (self.is_scattered(segment) && !is_urgent) {
                    break;
                }
                let left = runs_once_sorted(streams, spans);
                // The estimate may be too hopeful. As each merge makes a much larger segment, they end all the same.
                let is_worth_it = match is_urgent {
                    true => 3 * largest <= 2 * live && 2 * left <= runs,
                    false => {
                        5 * largest <= 2 * live && 4 * left <= runs && runs * RUN_MEMORY_BYTES >= self.sizes.index / 5
                    }
                };
                if is_worth_it {
                    best = best.into_iter().chain([(live / (runs - left), start, end)]).min();
                }
            }
        }
        best.map(|(cost, start, end)| (cost, holding[start..=end].iter().map(|segment| segment.file).collect()))
    }

    /// The first row of neighbouring segments that is worth rewriting as one.
    fn sparse_segments(&self, volume: &Volume, segment_bytes: u64, is_short: bool) -> Option<Vec<FileId>> {
        let holding = || volume.sealed().iter().filter(|segment| segment.live > 0);
        // A queue that is drained in order leaves one sparse segment at a time, which dies without help.
        let is_urgent = holding().map(Segment::garbage).sum::<u64>() > 2 * segment_bytes;
        let is_sparse = |segment: &Segment| match 4 * segment.garbage() {
            garbage if is_short => garbage > segment.length,
            garbage if self.is_quiet(segment) => garbage > 2 * segment.length,
            garbage => is_urgent && garbage > 3 * segment.length,
        };
        let is_small = |segment: &Segment| segment.length <= segment_bytes / 16;
        let mut candidates = holding().peekable();
        while candidates.peek().is_some() {
            let (mut row, mut live, mut garbage) = (Vec::new(), 0, 0);
            while let Some(segment) = candidates.next_if(|segment| {
                (is_sparse(segment) || is_small(segment))
                    && (row.is_empty() || (live + segment.live <= segment_bytes && row.len() < MAX_INPUTS))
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
}
