//! The segments of the durable log, or of the temp store, and how much of each is still needed.

use super::StreamKey;
use crate::store::FileId;
use alloc::vec::Vec;

#[derive(Debug)]
pub struct Segment {
    pub file: FileId,
    pub length: u64,
    /// The sum of its runs' estimates.
    pub live: u64,
    /// Each stream that has had runs here, with its first position.
    pub streams: Vec<(StreamKey, u64)>,
    /// When `live` last fell, on the monotonic clock.
    pub changed_at_ms: u64,
    pub has_checkpoint: bool,
}

impl Segment {
    pub fn new(file: FileId) -> Self {
        Self { file, length: 0, live: 0, streams: Vec::new(), changed_at_ms: 0, has_checkpoint: false }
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
    /// No longer needed, but not yet removed.
    pub retired: Vec<Segment>,
    /// The length of all of them.
    pub bytes: u64,
}

impl Volume {
    pub fn sealed(&self) -> &[Segment] {
        &self.segments[..self.segments.len() - usize::from(self.open_salt.is_some())]
    }

    pub fn open(&self) -> Option<&Segment> {
        self.open_salt.and(self.segments.last())
    }

    pub fn lower_live(&mut self, file: FileId, bytes: u32, now_ms: u64) {
        if let Some(segment) = self.segments.iter_mut().find(|segment| segment.file == file) {
            segment.live -= u64::from(bytes);
            segment.changed_at_ms = now_ms;
        }
    }

    /// Retires the sealed segments that hold nothing live, but for those that are `in_use`.
    pub fn retire_dead(&mut self, in_use: &[FileId]) {
        let sealed = self.sealed().len();
        let dead = self.segments.extract_if(..sealed, |segment| segment.live == 0 && !in_use.contains(&segment.file));
        self.retired.extend(dead);
    }
}
