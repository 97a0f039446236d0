//! The segments of the durable log, or of the temp store, and how much of each is still needed.

use super::StreamKey;
use super::index::Run;
use crate::store::FileId;
use alloc::vec::Vec;

#[derive(Debug)]
pub struct Segment {
    pub file: FileId,
    pub length: u64,
    /// The sum of its runs' estimates.
    pub live: u64,
    /// How many runs it has, and the sum of their spans.
    pub runs: u64,
    pub spans: u64,
    /// Each stream that has had runs here, with its first position.
    pub streams: Vec<(StreamKey, u64)>,
    /// When `live` last fell, on the monotonic clock.
    pub changed_at_ms: u64,
    pub has_checkpoint: bool,
    /// Whether compaction has written it since the start.
    pub is_sorted: bool,
}

impl Segment {
    pub fn new(file: FileId) -> Self {
        Self {
            file,
            length: 0,
            live: 0,
            runs: 0,
            spans: 0,
            streams: Vec::new(),
            changed_at_ms: 0,
            has_checkpoint: false,
            is_sorted: false,
        }
    }

    #[inline]
    pub fn add(&mut self, live: u32, runs: u32, spans: u32) {
        self.live += u64::from(live);
        self.runs += u64::from(runs);
        self.spans += u64::from(spans);
    }

    pub fn garbage(&self) -> u64 {
        self.length.saturating_sub(self.live)
    }
}

#[derive(Debug, Default)]
pub struct Volume {
    /// Oldest first. Each stream's positions rise through them.
    pub segments: Vec<Segment>,
    /// Whether the last segment still takes appends, and if so its salt.
    pub open_salt: Option<u64>,
    /// The output of a compaction, while streams are being pointed at it.
    pub incoming: Option<Segment>,
    /// No longer needed, but not yet removed.
    pub retired: Vec<Segment>,
    /// The length of all of them.
    pub bytes: u64,
    /// The segment of the last lookup, which is nearly always that of the next.
    hint: usize,
}

impl Volume {
    pub fn sealed(&self) -> &[Segment] {
        &self.segments[..self.segments.len() - usize::from(self.open_salt.is_some())]
    }

    pub fn open(&self) -> Option<&Segment> {
        self.open_salt.and(self.segments.last())
    }

    #[inline]
    pub fn segment_mut(&mut self, file: FileId) -> Option<&mut Segment> {
        if self.segments.get(self.hint).is_none_or(|segment| segment.file != file) {
            match self.segments.iter().position(|segment| segment.file == file) {
                Some(index) => self.hint = index,
                None => return self.incoming.as_mut().filter(|segment| segment.file == file),
            }
        }
        self.segments.get_mut(self.hint)
    }

    /// Counts a run whose estimate is about to fall to `live`. At 0, the run is gone.
    #[inline]
    pub fn lower(&mut self, run: &Run, live: u32, now_ms: u64) {
        let segment = self.segment_mut(run.file()).expect("a segment stays as long as it has a run");
        segment.live -= u64::from(run.live - live);
        segment.changed_at_ms = now_ms;
        if live == 0 {
            segment.runs -= 1;
            segment.spans -= run.span.len() as u64;
        }
    }

    /// Retires the sealed segments that hold nothing live, but for those that are `in_use`.
    pub fn retire_dead(&mut self, in_use: &[FileId]) {
        let sealed = self.sealed().len();
        let dead = self.segments.extract_if(..sealed, |segment| segment.live == 0 && !in_use.contains(&segment.file));
        self.retired.extend(dead);
    }
}
