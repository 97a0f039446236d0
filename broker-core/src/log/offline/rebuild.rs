//! Writes segments that count for nothing until one last journal lists them, as compaction does.

use super::Files;
use crate::config::Config;
use crate::log::manifest::{Manifest, StreamSummary};
use crate::log::record;
use crate::log::{BatchNotes, Log, News, NoteRecords};
use crate::map::Secret;
use crate::store::{Fault, FileId, FileKind, Operation, Outcome};
use alloc::vec::Vec;
use core::mem;

/// How much is gathered for one append.
const APPEND_BYTES: usize = 4 << 20;

pub(crate) struct Rebuilder {
    secret: Secret,
    segment_bytes: u64,
    next_number: u64,
    /// The finished segments, oldest first, with their lengths.
    segments: Vec<(FileId, u64)>,
    /// The segment that is being written, and how much of it is stored.
    open: Option<(FileId, u64)>,
    bytes: Vec<u8>,
}

impl Rebuilder {
    pub fn new(files: &impl Files, secret: Secret, segment_bytes: u64) -> Self {
        let next_number = files.list().iter().map(|file| file.id.number + 1).max().unwrap_or(1);
        Self { secret, segment_bytes, next_number, segments: Vec::new(), open: None, bytes: Vec::new() }
    }

    /// Adds a message to the streams and positions in `targets`.
    pub fn add(
        &mut self,
        files: &mut impl Files,
        targets: &[(u64, u64)],
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), Fault> {
        let (_, stored) = self.open.unwrap_or_else(|| self.start(FileKind::Compacted));
        record::put_message(&mut self.bytes, targets, encode);
        if stored + self.bytes.len() as u64 >= self.segment_bytes {
            self.finish_segment(files)
        } else if self.bytes.len() >= APPEND_BYTES {
            self.flush(files)
        } else {
            Ok(())
        }
    }

    /// Adds a segment that is in the store already.
    pub fn keep(&mut self, files: &mut impl Files, file: FileId, length: u64) -> Result<(), Fault> {
        self.finish_segment(files)?;
        self.segments.push((file, length));
        Ok(())
    }

    /// Writes the journal that makes these segments, `streams` and note records the whole store.
    pub fn commit(
        &mut self,
        files: &mut impl Files,
        streams: Vec<StreamSummary>,
        next_stream_id: u64,
        notes: &[u8],
    ) -> Result<(), Fault> {
        self.finish_segment(files)?;
        let manifest =
            Manifest { segments: mem::take(&mut self.segments), streams, next_stream_id, note_files: Vec::new() };
        self.start(FileKind::Journal);
        manifest.put(&mut self.bytes);
        self.bytes.extend_from_slice(notes);
        self.flush(files)?;
        self.open = None;
        Ok(())
    }

    /// Recovers the store as a start would, which removes what is left over, and writes its checkpoints afresh.
    pub fn reindex(&self, files: &mut impl Files) -> Result<(), Fault> {
        for file in files.list().iter().filter(|file| file.id.kind == FileKind::Checkpoint) {
            files.perform(file.id, Operation::Remove)?;
        }
        let mut log = Log::new(&Config::default(), self.secret, 0);
        log.recover(files.list())?;
        while let Some(request) = log.poll_request() {
            log.handle(request.id, Outcome::Done(files.perform(request.file, request.operation)?))?;
            if let Some(News::Recovered(..)) = log.poll_news() {
                log.seal(BatchNotes::Changes, &NoteRecords::default());
            }
            while log.has_checkpoint_work() {
                log.work_on_checkpoints();
            }
        }
        Ok(())
    }

    fn start(&mut self, kind: FileKind) -> (FileId, u64) {
        let file = FileId { kind, number: self.next_number };
        self.next_number += 1;
        self.bytes = record::prefix(self.salt(file));
        *self.open.insert((file, 0))
    }

    fn salt(&self, file: FileId) -> u64 {
        self.secret.token("salt", file.number)
    }

    fn flush(&mut self, files: &mut impl Files) -> Result<(), Fault> {
        let Some((file, offset)) = self.open.filter(|_| !self.bytes.is_empty()) else { return Ok(()) };
        let mut bytes = mem::take(&mut self.bytes);
        record::put_commit(&mut bytes, self.salt(file), offset);
        self.open = Some((file, offset + bytes.len() as u64));
        self.bytes = files.perform(file, Operation::Append { offset, bytes })?;
        self.bytes.clear();
        Ok(())
    }

    fn finish_segment(&mut self, files: &mut impl Files) -> Result<(), Fault> {
        self.flush(files)?;
        self.segments.extend(self.open.take());
        Ok(())
    }
}
