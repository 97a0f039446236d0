//! The log's own records of state: which files there are, and where each stream ends.

use super::Stream;
use super::record::{self, Kind};
use crate::lists::sort;
use crate::store::FileId;
use alloc::vec::Vec;
use serde::{Deserialize, Serialize};

/// What a start needs beside the journal that has this record.
#[derive(Debug, Default)]
pub(super) struct Manifest {
    /// The sealed segments, oldest first, with their lengths.
    pub segments: Vec<(FileId, u64)>,
    /// The ends of all streams, in format version 1 and from the store tools. Else they are noted as they change.
    pub streams: Vec<StreamSummary>,
    pub next_stream_id: u64,
    /// The note files, oldest first, with their lengths. Version 1 has none.
    pub note_files: Vec<(FileId, u64)>,
}

impl Manifest {
    pub fn put(&self, records: &mut Vec<u8>) {
        let fields = (&self.segments, &self.streams, self.next_stream_id, &self.note_files);
        record::put_value(records, Kind::Manifest, &fields);
    }

    pub fn read(body: &[u8]) -> Option<Self> {
        let ((segments, streams, next_stream_id), rest) = postcard::take_from_bytes(body).ok()?;
        let note_files = if rest.is_empty() { Vec::new() } else { postcard::from_bytes(rest).ok()? };
        Some(Self { segments, streams, next_stream_id, note_files })
    }

    /// Whether it lists each file once, and only those that are older than its own `journal`.
    pub fn can_precede(&self, journal: FileId) -> bool {
        let mut numbers: Vec<_> = self.segments.iter().chain(&self.note_files).map(|(file, _)| file.number).collect();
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
