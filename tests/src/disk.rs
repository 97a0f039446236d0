//! A store that holds the broker to its side of the contract, and does the worst that its own side allows.

use std::collections::{BTreeMap, BTreeSet};

use mantou_core::log::record::{Kind, PREFIX_BYTES, Record};
use mantou_core::store::{FileId, FileKind, Operation, Outcome, Request, RequestId, StoredFile};

use crate::{Random, model::numbers_in};

const SECTOR: usize = 512;

/// A simulated disk.
pub struct Disk {
    /// What a read would find.
    pub files: BTreeMap<FileId, Vec<u8>>,
    /// Appends are refused, each with a chance of one in this many.
    pub refuses_one_in: u64,
    /// Essential appends are never refused.
    pub has_ballast: bool,
    pub has_refused_acks: bool,
    /// It answers nothing for now.
    pub is_held: bool,
    pub fails_next_sync: bool,
    /// The planted bug: appends are reported done before they are synced.
    pub skips_syncs: bool,
    /// The numbers of all the messages that have ever been durable here.
    pub synced_messages: BTreeSet<usize>,
    pub kinds_written: BTreeSet<FileKind>,
    /// Whether a state has outgrown the snapshot that a journal can begin with.
    pub has_had_note_file: bool,
    /// Where the bytes start that a power cut may tear.
    unsynced: BTreeMap<FileId, usize>,
    /// Files whose removal a power cut may undo.
    removed: BTreeMap<FileId, Vec<u8>>,
    flipped: Option<(FileId, usize, u8)>,
    outstanding: Vec<Request>,
    random: Random,
}

impl Disk {
    /// A disk with these files on it.
    pub fn new(files: BTreeMap<FileId, Vec<u8>>, random: Random) -> Self {
        Self {
            files,
            refuses_one_in: 0,
            has_ballast: false,
            has_refused_acks: false,
            is_held: false,
            fails_next_sync: false,
            skips_syncs: false,
            synced_messages: BTreeSet::new(),
            kinds_written: BTreeSet::new(),
            has_had_note_file: false,
            unsynced: BTreeMap::new(),
            removed: BTreeMap::new(),
            flipped: None,
            outstanding: Vec::new(),
            random,
        }
    }

    pub fn open(&mut self) -> Vec<StoredFile> {
        self.files.retain(|id, _| id.kind != FileKind::Temp);
        self.removed.clear();
        self.sync_all();
        self.files.iter().map(|(&id, bytes)| StoredFile { id, length: bytes.len() as u64 }).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|bytes| bytes.len() as u64).sum()
    }

    pub fn submit(&mut self, request: Request) {
        for other in self.outstanding.iter().filter(|other| other.file == request.file) {
            let compatible = matches!(
                (&other.operation, &request.operation),
                (Operation::Read { .. }, Operation::Read { .. } | Operation::Append { .. })
                    | (Operation::Append { .. }, Operation::Read { .. })
            );
            assert!(compatible, "store contract: clashing requests on {}", request.file);
        }
        if let Operation::Read { offset, length } = request.operation {
            let size = self.files.get(&request.file).map(|bytes| bytes.len() as u64);
            assert!(size >= Some(offset + length), "store contract: a read past the end of {}", request.file);
        }
        self.outstanding.push(request);
    }

    /// Carries out any one of the outstanding requests.
    pub fn complete_one(&mut self) -> Option<(RequestId, Outcome)> {
        if self.is_held || self.outstanding.is_empty() {
            return None;
        }
        let Request { id, file, operation, essential } =
            self.outstanding.swap_remove(self.random.index(self.outstanding.len()));
        let outcome = match operation {
            Operation::Append { .. } if !(essential && self.has_ballast) && self.random.one_in(self.refuses_one_in) => {
                self.has_refused_acks |= essential;
                Outcome::Refused("the simulated disk is full".into())
            }
            Operation::Append { offset, bytes } => self.append(file, offset as usize, bytes),
            Operation::Read { offset, length } => {
                Outcome::Done(self.files[&file][offset as usize..][..length as usize].to_vec())
            }
            Operation::Remove => {
                self.removed.extend(self.files.remove_entry(&file));
                Outcome::Done(Vec::new())
            }
        };
        Some((id, outcome))
    }

    fn append(&mut self, file: FileId, offset: usize, bytes: Vec<u8>) -> Outcome {
        self.write(file, offset, &bytes);
        let first = bytes.get(PREFIX_BYTES..).and_then(Record::parse).filter(|_| file.kind == FileKind::Compacted);
        self.has_had_note_file |= first.is_some_and(|record| matches!(record.kind, Kind::Note | Kind::Streams));
        if matches!(file.kind, FileKind::Journal | FileKind::Compacted) && !self.skips_syncs {
            if std::mem::take(&mut self.fails_next_sync) {
                return Outcome::Failed("the simulated fsync failed".into());
            }
            self.sync(file);
            if offset == 0 {
                // Making a new file durable syncs its directory.
                self.removed.clear();
            }
        }
        Outcome::Done(bytes)
    }

    fn write(&mut self, file: FileId, offset: usize, bytes: &[u8]) {
        let content = self.files.entry(file).or_default();
        assert_eq!(content.len(), offset, "store contract: an append that is not at the end of {file}");
        content.extend_from_slice(bytes);
        self.kinds_written.insert(file.kind);
        self.removed.remove(&file);
        self.unsynced.entry(file).or_insert(offset);
    }

    fn sync_all(&mut self) {
        while let Some(&file) = self.unsynced.keys().next() {
            self.sync(file);
        }
    }

    fn sync(&mut self, file: FileId) {
        if let (Some(start), Some(bytes)) = (self.unsynced.remove(&file), self.files.get(&file)) {
            self.synced_messages.extend(numbers_in(&bytes[start..]));
        }
    }

    /// The process ends, with each outstanding append done in full, in part or not at all.
    pub fn abandon_requests(&mut self) {
        for Request { file, operation, .. } in std::mem::take(&mut self.outstanding) {
            if let Operation::Append { offset, mut bytes } = operation
                && !self.random.one_in(4)
            {
                if self.random.one_in(3) {
                    bytes.truncate(self.random.index(bytes.len() + 1));
                } else if file.kind == FileKind::Journal && self.random.one_in(4) {
                    let preallocated = self.random.index(3 * SECTOR);
                    bytes.resize(bytes.len() + preallocated, 0);
                }
                self.write(file, offset as usize, &bytes);
            }
        }
    }

    /// Loses any of the sectors that were not synced, and any of the changes to the directory.
    pub fn lose_power(&mut self) {
        let random = &self.random;
        for (&file, &start) in &self.unsynced {
            let Some(bytes) = self.files.get_mut(&file) else { continue };
            if random.one_in(3) {
                bytes.truncate(start + random.index(bytes.len() - start + 1));
            }
            let lost_one_in = random.pick(&[0, 1, 2, 5]);
            for sector in (start / SECTOR..bytes.len().div_ceil(SECTOR)).filter(|_| random.one_in(lost_one_in)) {
                let end = bytes.len().min((sector + 1) * SECTOR);
                bytes[start.max(sector * SECTOR)..end].fill(0);
            }
            if start == 0 && random.one_in(4) {
                self.files.remove(&file);
            }
        }
        self.files.extend(std::mem::take(&mut self.removed).into_iter().filter(|_| random.one_in(2)));
    }

    /// Puts back an older copy of the files.
    pub fn restore(&mut self, files: BTreeMap<FileId, Vec<u8>>) {
        self.sync_all();
        self.files = files;
    }

    /// Flips a bit in any file, unless one is flipped already.
    pub fn flip_bit(&mut self) -> Option<(FileId, usize, u8)> {
        self.sync_all();
        let candidates = self.files.iter().filter(|(_, bytes)| !bytes.is_empty()).map(|(&file, _)| file);
        if self.flipped.is_none_or(|(file, ..)| !self.files.contains_key(&file))
            && let Some(file) = self.random.any(candidates)
        {
            let bytes = self.files.get_mut(&file).unwrap();
            let (offset, bit) = (self.random.index(bytes.len()), 1 << self.random.index(8));
            bytes[offset] ^= bit;
            self.flipped = Some((file, offset, bit));
        }
        self.flipped
    }

    /// Undoes the flip in a file, as from a backup. Returns whether there was one.
    pub fn repair(&mut self, damaged: FileId) -> bool {
        let Some((file, offset, bit)) = self.flipped.take_if(|(file, ..)| *file == damaged) else { return false };
        self.files.get_mut(&file).unwrap()[offset] ^= bit;
        true
    }
}
