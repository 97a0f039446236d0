//! Rebuilds the log from a store: the note files and the newest journal in full, and each older segment from its
//! checkpoint.

use super::checkpoint::{Checkpoint, checkpoint_file};
use super::index::{Placement, Run, share, timestamp_of};
use super::io::Purpose;
use super::manifest::{Manifest, StreamSummary};
use super::notes::put_summaries;
use super::record::{self, Kind, PREFIX_BYTES, Record};
use super::volume::Segment;
use super::{Keeping, Log, News, StreamKey, tail};
use crate::lists::sort;
use crate::message::Message;
use crate::store::{Fault, FileId, FileKind, StoredFile};
use alloc::{collections::VecDeque, vec::Vec};

#[derive(Debug, Default)]
pub(super) struct Recovery {
    /// The files not yet known to be needed, in order. Those left at the end are removed.
    files: Vec<StoredFile>,
    /// The newest journal whose first batch is torn, if any.
    torn: Option<FileId>,
    newest: Option<Newest>,
    /// The note files still to read, and then the older segments still to index.
    note_files: VecDeque<(FileId, u64)>,
    segments: VecDeque<(FileId, u64)>,
    /// The engine's note records so far.
    notes: Vec<u8>,
}

/// The newest whole journal. It is read first, replayed after the note files, and indexed last.
#[derive(Debug)]
struct Newest {
    file: FileId,
    length: u64,
    /// Its whole batches, until they are replayed.
    bytes: Option<Vec<u8>>,
    messages: Vec<(StreamKey, Placement)>,
}

impl Recovery {
    fn length_of(&self, file: FileId) -> Option<u64> {
        self.files.binary_search_by_key(&file, |stored| stored.id).ok().map(|index| self.files[index].length)
    }
}

impl Log {
    /// Starts reading what a store holds. [`News::Recovered`] follows.
    pub fn recover(&mut self, mut files: Vec<StoredFile>) -> Result<(), Fault> {
        sort(&mut files);
        self.next_file_number = files.iter().map(|file| file.id.number.saturating_add(1)).max().unwrap_or(1);
        self.read_journal_before(Recovery { files, ..Recovery::default() }, u64::MAX)
    }

    fn read_journal_before(&mut self, recovery: Recovery, number: u64) -> Result<(), Fault> {
        let is_candidate = |file: &&StoredFile| file.id.kind == FileKind::Journal && file.id.number < number;
        let journal = recovery.files.iter().rfind(is_candidate).copied();
        if had_successor(&recovery.files, journal.map(|journal| journal.id)) {
            let next = FileId { kind: FileKind::Journal, number: self.next_file_number };
            return Err(recovery.torn.map_or(Fault::Missing(next), |file| Fault::Damaged { file, offset: 0 }));
        }
        match journal {
            Some(journal) => self.read_whole(recovery, journal.id, journal.length),
            None => self.finish_recovery(recovery),
        }
        Ok(())
    }

    fn read_whole(&mut self, recovery: Recovery, file: FileId, length: u64) {
        self.io.read(file, 0..length, Purpose::Recover);
        self.recovery = Some(recovery);
    }

    pub(super) fn recover_from(&mut self, file: FileId, mut bytes: Vec<u8>) -> Result<(), Fault> {
        let Some(mut recovery) = self.recovery.take() else { return Ok(()) };
        match (recovery.note_files.pop_front(), recovery.segments.front().copied()) {
            (Some((_, length)), _) => self.replay_note_file(&mut recovery, file, length, &bytes)?,
            (None, None) => {
                bytes.truncate(tail::committed_len(file, &bytes)?);
                if bytes.is_empty() {
                    recovery.torn.get_or_insert(file);
                    return self.read_journal_before(recovery, file.number);
                }
                let manifest = manifest_of(file, &bytes)?;
                self.next_stream_id = self.next_stream_id.max(manifest.next_stream_id);
                (recovery.note_files, recovery.segments) = (manifest.note_files.into(), manifest.segments.into());
                let length = bytes.len() as u64;
                recovery.newest = Some(Newest { file, length, bytes: Some(bytes), messages: Vec::new() });
            }
            (None, Some((segment, length))) if file.kind == FileKind::Checkpoint => {
                let Some(checkpoint) = Checkpoint::read(&bytes, segment, length) else {
                    self.read_whole(recovery, segment, length);
                    return Ok(());
                };
                self.adopt_checkpoint(checkpoint);
                recovery.segments.pop_front();
            }
            (None, Some((_, length))) => {
                self.scan_segment(file, length, &bytes)?;
                recovery.segments.pop_front();
            }
        }
        self.read_next_file(recovery)
    }

    fn read_next_file(&mut self, mut recovery: Recovery) -> Result<(), Fault> {
        if recovery.note_files.is_empty() {
            self.replay_journal(&mut recovery)?;
        }
        let Some(&(file, length)) = recovery.note_files.front().or(recovery.segments.front()) else {
            self.finish_recovery(recovery);
            return Ok(());
        };
        let checkpoint = recovery.length_of(checkpoint_file(file)).filter(|_| recovery.note_files.is_empty());
        match (recovery.length_of(file), checkpoint) {
            (None, _) => return Err(Fault::Missing(file)),
            (Some(found), _) if found < length => return Err(Fault::Damaged { file, offset: found }),
            (_, Some(length)) => self.read_whole(recovery, checkpoint_file(file), length),
            (_, None) => self.read_whole(recovery, file, length),
        }
        Ok(())
    }

    fn replay_note_file(
        &mut self,
        recovery: &mut Recovery,
        file: FileId,
        length: u64,
        bytes: &[u8],
    ) -> Result<(), Fault> {
        check_whole(file, length, bytes)?;
        self.notes.files.push((file, length));
        self.durable.bytes += length;
        for_each_record(file, bytes, |offset, record| match record.kind {
            Kind::Note => {
                recovery.notes.extend_from_slice(&bytes[offset..][..record.encoded_len()]);
                Some(())
            }
            Kind::Streams => postcard::from_bytes(record.body).ok().map(|summaries| self.adopt_summaries(summaries)),
            Kind::Commit => Some(()),
            Kind::Message | Kind::Manifest | Kind::Index => None,
        })
    }

    /// Takes in the newest journal's whole batches, unless that has been done.
    fn replay_journal(&mut self, recovery: &mut Recovery) -> Result<(), Fault> {
        let Some(Newest { file, bytes, messages, .. }) = &mut recovery.newest else { return Ok(()) };
        let Some(bytes) = bytes.take() else { return Ok(()) };
        for_each_record(*file, &bytes, |offset, record| {
            let whole = &bytes[offset..][..record.encoded_len()];
            match record.kind {
                Kind::Message => {
                    let message = Message::decode(record.message()?.1)?;
                    for (id, placed) in placements(offset, record)? {
                        let key = self.open_stream(id, Keeping::Journal);
                        let stream = &mut self.streams[key];
                        stream.end = Some(placed.position + 1).filter(|&end| end > stream.end)?;
                        stream.body_bytes = stream.body_bytes.checked_add(message.body.len() as u64)?;
                        stream.has_expiring |= message.expires_at_ms.is_some();
                        self.notes.mark_changed(key, stream);
                        messages.push((key, placed));
                    }
                }
                Kind::Manifest => {
                    let summaries = Manifest::read(record.body)?.streams;
                    put_summaries(&mut self.notes.recent, &summaries);
                    self.adopt_summaries(summaries);
                }
                Kind::Streams => {
                    self.notes.recent.extend_from_slice(whole);
                    self.adopt_summaries(postcard::from_bytes(record.body).ok()?);
                }
                Kind::Note => [&mut recovery.notes, &mut self.notes.recent]
                    .into_iter()
                    .for_each(|notes| notes.extend_from_slice(whole)),
                Kind::Commit => {}
                Kind::Index => return None,
            }
            Some(())
        })
    }

    fn adopt_summaries(&mut self, summaries: Vec<StreamSummary>) {
        for summary in summaries {
            let key = self.open_stream(summary.id, Keeping::Journal);
            // A journal's first messages come before the older summaries that it has taken over.
            if let Some(stream) = self.streams.get_mut(key).filter(|stream| stream.end <= summary.end) {
                (stream.end, stream.body_bytes) = (summary.end, summary.body_bytes);
                stream.has_expiring = summary.has_expiring;
            }
        }
    }

    fn adopt_checkpoint(&mut self, checkpoint: Checkpoint) {
        let mut segment =
            Segment { length: checkpoint.length, has_checkpoint: true, ..Segment::new(checkpoint.segment) };
        for (id, run) in checkpoint.runs {
            if let Some(key) = self.find_stream(id) {
                self.adopt_run(&mut segment, key, run.into());
            }
        }
        self.durable.bytes += segment.length;
        self.durable.segments.push(segment);
    }

    fn adopt_run(&mut self, segment: &mut Segment, key: StreamKey, run: Run) {
        let stream = &mut self.streams[key];
        if core::mem::replace(&mut stream.last_file, segment.file.number) != segment.file.number {
            segment.streams.push((key, run.first));
        }
        segment.add(run.live, 1, run.span.len() as u32);
        self.memory.change_index(stream, |index| {
            index.live_bytes += u64::from(run.live);
            index.runs.push_run(run);
        });
    }

    /// Indexes a segment whose checkpoint is lost. A new one is written later.
    fn scan_segment(&mut self, file: FileId, length: u64, bytes: &[u8]) -> Result<(), Fault> {
        check_whole(file, length, bytes)?;
        self.push_segment(file, length);
        let slack = self.slack();
        for_each_record(file, bytes, |offset, record| {
            if record.kind == Kind::Message {
                for (id, placed) in placements(offset, record)? {
                    let Some(&key) = self.stream_ids.get(&id) else { continue };
                    let stream = &self.streams[key];
                    (stream.stored_end..stream.end)
                        .contains(&placed.position)
                        .then(|| self.index(key, placed, slack))?;
                }
            }
            Some(())
        })
    }

    fn push_segment(&mut self, file: FileId, length: u64) {
        self.durable.segments.push(Segment { length, ..Segment::new(file) });
        self.durable.bytes += length;
    }

    fn finish_recovery(&mut self, recovery: Recovery) {
        let mut recovered = (FileId { kind: FileKind::Journal, number: 0 }, Vec::new());
        if let Some(newest) = recovery.newest {
            self.push_segment(newest.file, newest.length);
            let slack = self.slack();
            newest.messages.into_iter().for_each(|(key, placed)| self.index(key, placed, slack));
            recovered = (newest.file, recovery.notes);
        }
        self.streams.values_mut().for_each(|stream| stream.stored_end = stream.end);
        let is_needed = |file: FileId| {
            self.durable.segments.iter().any(|segment| {
                segment.file == file || (segment.has_checkpoint && checkpoint_file(segment.file) == file)
            }) || self.notes.files.iter().any(|(listed, _)| *listed == file)
        };
        let leftovers: Vec<_> = recovery.files.iter().map(|file| file.id).filter(|&file| !is_needed(file)).collect();
        leftovers.into_iter().for_each(|file| self.io.remove(file));
        self.request_snapshot();
        self.news.push_back(News::Recovered(recovered.0, recovered.1));
    }
}

/// Whether the `files` prove that there was a later journal than this one, or with `None` any journal.
pub(super) fn had_successor(files: &[StoredFile], journal: Option<FileId>) -> bool {
    match journal {
        // A checkpoint is written only once a later journal is synced.
        Some(journal) => files.iter().any(|file| file.id == checkpoint_file(journal)),
        None => files.iter().any(|file| matches!(file.id.kind, FileKind::Compacted | FileKind::Checkpoint)),
    }
}

/// The manifest in a journal's first batch.
fn manifest_of(file: FileId, bytes: &[u8]) -> Result<Manifest, Fault> {
    let mut records = record::records(&bytes[PREFIX_BYTES..]).flatten();
    let found = records.find(|(_, record)| matches!(record.kind, Kind::Manifest | Kind::Commit));
    let manifest =
        found.filter(|(_, record)| record.kind == Kind::Manifest).and_then(|(_, it)| Manifest::read(it.body));
    let offset = (PREFIX_BYTES + found.map_or(0, |(offset, _)| offset)) as u64;
    manifest.filter(|manifest| manifest.can_precede(file)).ok_or(Fault::Damaged { file, offset })
}

/// Makes sure that `bytes` have a file's prefix, and the length that the manifest gives.
fn check_whole(file: FileId, length: u64, bytes: &[u8]) -> Result<(), Fault> {
    let is_whole = record::read_prefix(file, bytes)?.is_some() && bytes.len() as u64 == length;
    is_whole.then_some(()).ok_or(Fault::Damaged { file, offset: 0 })
}

/// Visits the records after a file's prefix. One that is unsound, or that `visit` gives `None` for, is damage.
fn for_each_record(
    file: FileId,
    bytes: &[u8],
    mut visit: impl FnMut(usize, Record<'_>) -> Option<()>,
) -> Result<(), Fault> {
    record::records(&bytes[PREFIX_BYTES..])
        .try_for_each(|record| record.and_then(|(offset, record)| visit(PREFIX_BYTES + offset, record).ok_or(offset)))
        .map_err(|offset| Fault::Damaged { file, offset: (PREFIX_BYTES + offset) as u64 })
}

/// The stream ids of a message record at `offset`, each with its placement.
fn placements(offset: usize, record: Record<'_>) -> Option<impl Iterator<Item = (u64, Placement)>> {
    let ((targets, encoded), length) = (record.message()?, record.encoded_len());
    let (offset, share, timestamp_ms) = (offset as u32, share(length, targets.len()), timestamp_of(encoded));
    Some(
        targets.map(move |(id, position)| {
            (id, Placement { position, offset, length: length as u32, share, timestamp_ms })
        }),
    )
}
