//! Finds a store's segments and notes as recovery does, but makes do with what is there.

use super::{Files, Piece, pieces, read_whole};
use crate::log::checkpoint::{Checkpoint, checkpoint_file};
use crate::log::manifest::{Manifest, StreamSummary};
use crate::log::record::{self, Kind, PREFIX_BYTES, Record};
use crate::log::tail;
use crate::message::Message;
use crate::store::{Fault, FileId, FileKind, StoredFile};
use alloc::{collections::BTreeMap, vec::Vec};

/// A file that may hold live messages, or notes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub file: FileId,
    /// How long it should be.
    pub length: u64,
    /// How long it is, unless it is missing.
    pub found: Option<u64>,
}

impl Segment {
    /// As much of it as there is.
    pub fn read(&self, files: &mut impl Files) -> Result<Vec<u8>, Fault> {
        let length = self.found.ok_or(Fault::Missing(self.file))?.min(self.length);
        read_whole(files, StoredFile { id: self.file, length })
    }

    /// Whether it has a checkpoint that a start would not use.
    pub fn has_bad_checkpoint(&self, files: &mut impl Files, listing: &[StoredFile]) -> Result<bool, Fault> {
        let Some(checkpoint) = find(listing, checkpoint_file(self.file)) else { return Ok(false) };
        Ok(Checkpoint::read(&read_whole(files, checkpoint)?, self.file, self.length).is_none())
    }
}

/// What the newest journal says of a store.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    /// The note files, and then the others. Each kind is oldest first.
    pub segments: Vec<Segment>,
    /// Note records: a snapshot, and the changes since.
    pub notes: Vec<u8>,
    /// The end of each stream that is known to exist.
    pub stream_ends: BTreeMap<u64, u64>,
    /// The id of the first stream that is newer than the manifest, if that can be trusted.
    pub next_stream_id: Option<u64>,
    /// The journal in which notes may have been lost.
    pub doubtful: Option<FileId>,
    /// A journal that is newer than all others, and is gone or blank.
    pub lost_journal: Option<FileId>,
}

/// What one journal, or a row of note files, has beside messages.
#[derive(Default)]
struct Journal {
    length: u64,
    manifest: Option<Manifest>,
    notes: Vec<u8>,
    /// The streams and positions of its messages, as far as they can be made out. Only the last of each counts.
    ends: BTreeMap<u64, u64>,
    has_lost_notes: bool,
    has_whole_snapshot: bool,
}

impl Survey {
    pub fn take(files: &mut impl Files) -> Result<Self, Fault> {
        let listing = files.list();
        let mut survey = Self::default();
        let mut journals = listing.iter().rev().filter(|file| file.id.kind == FileKind::Journal);
        let (mut newest, mut blank) = (None, None);
        for &file in journals.by_ref() {
            newest = Journal::default().read(files, file)?.map(|journal| (file, journal));
            if newest.is_some() {
                break;
            }
            blank.get_or_insert(file.id);
        }
        if crate::log::recovery::had_successor(&listing, newest.as_ref().map(|(file, _)| file.id)) {
            let number = listing.iter().map(|file| file.id.number + 1).max().unwrap_or(1);
            survey.lost_journal = Some(blank.unwrap_or(FileId { kind: FileKind::Journal, number }));
            survey.doubtful = survey.lost_journal;
        }
        let Some((file, journal)) = newest else {
            survey.segments = if survey.doubtful.is_some() { every_segment(files, &listing)? } else { Vec::new() };
            return Ok(survey);
        };
        let listed = journal.manifest.as_ref().map(|manifest| manifest.note_files.clone());
        // Without a manifest, any of these may have notes.
        let all =
            || listing.iter().filter(|it| it.id.kind == FileKind::Compacted).map(|it| (it.id, it.length)).collect();
        let (older_notes, older_ends) = survey.read_note_files(files, &listing, listed.unwrap_or_else(all))?;
        let journal = match older_ends.is_empty() {
            true => journal,
            false => Journal { ends: older_ends, ..Journal::default() }.read(files, file)?.unwrap_or(journal),
        };
        let Journal { length, manifest, notes, ends, has_lost_notes, mut has_whole_snapshot } = journal;
        (survey.notes, survey.stream_ends) = (notes, ends);
        survey.doubtful = survey.doubtful.or(has_lost_notes.then_some(file.id));
        // What a damaged snapshot has lost, an older one may still have.
        while !has_whole_snapshot && let Some(&older) = journals.next() {
            let older = Journal::default().read(files, older)?.unwrap_or_default();
            survey.notes.splice(..0, older.notes);
            has_whole_snapshot = older.has_whole_snapshot;
        }
        survey.notes.splice(..0, older_notes);
        match manifest.filter(|_| survey.lost_journal.is_none()) {
            Some(manifest) => {
                let segment =
                    |(file, length)| Segment { file, length, found: find(&listing, file).map(|it| it.length) };
                let listed = manifest.note_files.into_iter().chain(manifest.segments);
                survey.segments = listed.chain([(file.id, length)]).map(segment).collect();
                survey.next_stream_id = Some(manifest.next_stream_id);
            }
            None => survey.segments = every_segment(files, &listing)?,
        }
        Ok(survey)
    }

    /// The note records in some files, and the ends of streams that they give.
    fn read_note_files(
        &mut self,
        files: &mut impl Files,
        listing: &[StoredFile],
        listed: Vec<(FileId, u64)>,
    ) -> Result<(Vec<u8>, BTreeMap<u64, u64>), Fault> {
        let mut notes = Journal::default();
        for (id, length) in listed {
            let found = find(listing, id).map_or(0, |file| file.length.min(length));
            let bytes = if found > 0 { read_whole(files, StoredFile { id, length: found })? } else { Vec::new() };
            notes.take_in(id, &bytes)?;
            if core::mem::take(&mut notes.has_lost_notes) || found < length {
                self.doubtful.get_or_insert(id);
            }
        }
        Ok((notes.notes, notes.ends))
    }
}

impl Journal {
    /// Gives `None` if not even its first batch was ever whole.
    fn read(mut self, files: &mut impl Files, file: StoredFile) -> Result<Option<Self>, Fault> {
        let bytes = read_whole(files, file)?;
        let length = written_len(file.id, &bytes)?;
        self.length = length as u64;
        self.take_in(file.id, &bytes[..length])?;
        Ok((length > 0).then_some(self))
    }

    fn take_in(&mut self, file: FileId, bytes: &[u8]) -> Result<(), Fault> {
        let (mut is_first_batch, mut is_committed) = (true, true);
        for piece in pieces(file, bytes)? {
            let (record, is_sound) = match piece {
                Piece::Sound(record) => (record, true),
                Piece::Damaged { remains: Some(record), .. } => (record, false),
                Piece::Damaged { bytes, .. } => {
                    self.has_lost_notes |= bytes.end > PREFIX_BYTES;
                    continue;
                }
            };
            is_committed = record.kind == Kind::Commit;
            match record.kind {
                Kind::Message => self.extend_streams(record, is_sound),
                Kind::Note => record::put(&mut self.notes, Kind::Note, |bytes| bytes.extend(record.body)),
                Kind::Manifest => {
                    self.manifest = Manifest::read(record.body);
                    let summaries = self.manifest.as_mut().map(|manifest| core::mem::take(&mut manifest.streams));
                    self.adopt_summaries(summaries);
                }
                Kind::Streams => self.adopt_summaries(postcard::from_bytes(record.body).ok()),
                Kind::Commit if core::mem::take(&mut is_first_batch) => self.has_whole_snapshot = !self.has_lost_notes,
                Kind::Commit | Kind::Index => {}
            }
        }
        // Whatever took the end of the last batch may have taken later ones whole.
        self.has_lost_notes |= !is_committed;
        Ok(())
    }

    fn extend_streams(&mut self, record: Record<'_>, is_sound: bool) {
        for (stream, position) in record.message().into_iter().flat_map(|(targets, _)| targets) {
            let end = self.ends.get(&stream).copied().unwrap_or(0);
            // A damaged record is believed only where it says just what the next one would.
            if position == end || (is_sound && position > end) {
                self.ends.insert(stream, position + 1);
            }
        }
    }

    fn adopt_summaries(&mut self, summaries: Option<Vec<StreamSummary>>) {
        for StreamSummary { id, end, .. } in summaries.into_iter().flatten() {
            let known = self.ends.entry(id).or_default();
            *known = end.max(*known);
        }
    }
}

fn find(listing: &[StoredFile], file: FileId) -> Option<StoredFile> {
    listing.binary_search_by_key(&file, |stored| stored.id).ok().map(|index| listing[index])
}

/// How much of a file was written: its whole batches, or if it is damaged all but the zeros at its end.
fn written_len(file: FileId, bytes: &[u8]) -> Result<usize, Fault> {
    match tail::committed_len(file, bytes) {
        Err(Fault::Damaged { .. }) => Ok(match pieces(file, bytes)?.pop() {
            Some(Piece::Damaged { bytes: last, remains: None }) => {
                last.start + bytes[last].iter().rposition(|&byte| byte != 0).map_or(0, |index| index + 1)
            }
            _ => bytes.len(),
        }),
        result => result,
    }
}

/// Without a manifest, any file may hold live messages. Their first messages tell their order.
fn every_segment(files: &mut impl Files, listing: &[StoredFile]) -> Result<Vec<Segment>, Fault> {
    let mut segments = Vec::new();
    for &file in listing.iter().filter(|file| matches!(file.id.kind, FileKind::Journal | FileKind::Compacted)) {
        let bytes = read_whole(files, file)?;
        let length = written_len(file.id, &bytes)?;
        let first_seq = pieces(file.id, &bytes[..length])?.iter().find_map(|piece| match piece {
            Piece::Sound(record) => Some(Message::decode(record.message()?.1)?.seq),
            Piece::Damaged { .. } => None,
        });
        let segment = Segment { file: file.id, length: length as u64, found: Some(file.length) };
        segments.extend((length > 0).then_some((first_seq.unwrap_or(u64::MAX), segment)));
    }
    segments.sort_by_key(|(first_seq, _)| *first_seq);
    Ok(segments.into_iter().map(|(_, segment)| segment).collect())
}
