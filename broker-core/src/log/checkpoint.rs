//! What saves a start from reading old segments: the manifest that lists them, and a checkpoint for each.

use super::index::Run;
use super::io::Purpose;
use super::record::{self, Kind, PREFIX_BYTES, Record};
use super::volume::Segment;
use super::{Log, Stream, StreamKey};
use crate::lists::sort;
use crate::store::{FileId, FileKind};
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};
use slotmap::SlotMap;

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

/// The runs in one sealed segment, by stream id.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub segment: FileId,
    pub length: u64,
    pub runs: Vec<(u64, Run)>,
}

impl Checkpoint {
    pub fn of(segment: &Segment, streams: &SlotMap<StreamKey, Stream>) -> Self {
        let present = segment.streams.iter().filter_map(|&(key, first)| Some((streams.get(key)?, first)));
        let runs = present
            .flat_map(|(stream, first)| stream.runs.in_file(segment.file, first).map(|run| (stream.id, run.clone())));
        Self { segment: segment.file, length: segment.length, runs: runs.collect() }
    }

    /// The checkpoint in a file's `bytes`, if it is sound and is that of this segment.
    pub fn read(bytes: &[u8], segment: FileId, length: u64) -> Option<Self> {
        record::read_prefix(segment, bytes).ok()??;
        let record = Record::parse(bytes.get(PREFIX_BYTES..)?).filter(|record| record.kind == Kind::Index)?;
        let checkpoint: Self = postcard::from_bytes(record.body).ok()?;
        let is_inside = |(_, run): &(u64, Run)| {
            run.file == segment
                && run.live > 0
                && !run.positions.is_empty()
                && !run.span.is_empty()
                && u64::from(run.span.end) <= length
        };
        (checkpoint.segment == segment && checkpoint.length == length && checkpoint.runs.iter().all(is_inside))
            .then_some(checkpoint)
    }
}

pub(super) fn checkpoint_file(segment: FileId) -> FileId {
    FileId { kind: FileKind::Checkpoint, number: segment.number }
}

impl Log {
    pub(super) fn write_checkpoint(&mut self, checkpoint: &Checkpoint) {
        let Some(segment) = self.durable.segments.iter_mut().find(|segment| segment.file == checkpoint.segment) else {
            return;
        };
        // The store may still be removing a bad one. The next snapshot tries again.
        if self.io.is_busy_with(checkpoint_file(checkpoint.segment)) {
            return;
        }
        segment.has_checkpoint = true;
        let mut bytes = record::prefix(0);
        record::put_value(&mut bytes, Kind::Index, checkpoint);
        self.io.append(checkpoint_file(checkpoint.segment), 0, bytes, false, Purpose::Checkpoint);
    }
}
