//! The log's own records of state: which segments there are, and where each stream ends.

use super::Stream;
use crate::lists::sort;
use crate::store::FileId;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// The log's part of a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// The sealed segments, oldest first, with their lengths.
    pub segments: Vec<(FileId, u64)>,
    pub streams: Vec<StreamSummary>,
    pub next_stream_id: u64,
}

impl Manifest {
    /// Whether it lists each segment once, and only those that are older than its own `journal`.
    pub fn can_precede(&self, journal: FileId) -> bool {
        let mut numbers: Vec<_> = self.segments.iter().map(|(file, _)| file.number).collect();
        sort(&mut numbers);
        numbers.push(journal.number);
        numbers.is_sorted_by(|earlier, later| earlier < later)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct StreamSummary {
    pub id: u64,
    pub end: u64,
    pub body_bytes: u64,
    pub has_expiring: bool,
}

impl StreamSummary {
    pub fn of(stream: &Stream) -> Self {
        Self { id: stream.id, end: stream.end, body_bytes: stream.body_bytes, has_expiring: stream.has_expiring }
    }
}
