//! Appends: preallocation, the sync, and undoing an append that found no room.

use super::folder::{Folder, private_file};
use mantou_core::store::{FileId, FileKind, Outcome};
use rustix::fs::{FallocateFlags, fallocate};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// How far a journal is allocated ahead, so that most syncs need not record a new length.
const PREALLOCATE_BYTES: u64 = 4 << 20;
/// The first write to an allocated block must still be recorded, which doubles the time of a small sync. So zeros are
/// written ahead of appends up to this size. For larger ones, writing everything twice would cost more than it saves.
const SMALL_APPEND_BYTES: usize = 32 << 10;
static ZEROS: [u8; 256 << 10] = [0; _];

/// The appends of one thread.
pub(super) struct Writer {
    pub folder: Arc<Folder>,
    /// The journal that was last appended to.
    journal: Option<Tail>,
    /// Why the disk cannot be trusted any more. A second fsync could succeed although the bytes are lost.
    failure: Option<String>,
}

/// A file that is open for appends.
struct Tail {
    id: FileId,
    file: File,
    end: u64,
    allocated: u64,
    zeroed: u64,
}

impl Writer {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self { folder, journal: None, failure: None }
    }

    /// Only an `essential` append may use the ballast's room, and no other is made until the ballast is back.
    pub fn append(&mut self, id: FileId, offset: u64, bytes: Vec<u8>, essential: bool) -> Outcome {
        if let Some(failure) = &self.failure {
            return Outcome::Failed(failure.clone());
        }
        if !essential && !self.folder.ballast.restore() {
            return Outcome::Refused("the disk is full, but for the room that is kept for acks".into());
        }
        match self.try_append(id, offset, &bytes) {
            Ok(Ok(())) => Outcome::Done(bytes),
            Ok(Err(_)) if essential && self.folder.ballast.release() => self.append(id, offset, bytes, essential),
            Ok(Err(no_room)) => Outcome::Refused(format!("the disk is full: {no_room}")),
            Err(error) => Outcome::Failed(self.failure.insert(error.to_string()).clone()),
        }
    }

    /// The inner error is a lack of room, of which nothing is left behind.
    fn try_append(&mut self, id: FileId, offset: u64, bytes: &[u8]) -> io::Result<io::Result<()>> {
        let mut tail = match self.tail(id, offset) {
            Err(error) if is_lack_of_room(&error) => return Ok(Err(error)),
            tail => tail?,
        };
        if id.kind == FileKind::Journal && self.folder.ballast.is_held() {
            tail.prepare(bytes.len());
        }
        let outcome = match tail.file.write_all_at(bytes, offset) {
            Err(error) if is_lack_of_room(&error) => self.undo(&mut tail).map(|()| Err(error))?,
            written => Ok(written.and_then(|()| self.sync(&tail))?),
        };
        if outcome.is_ok() {
            tail.end += bytes.len() as u64;
        }
        if id.kind == FileKind::Journal && tail.end > 0 {
            self.journal = Some(tail);
        }
        Ok(outcome)
    }

    fn tail(&mut self, id: FileId, offset: u64) -> io::Result<Tail> {
        if let Some(tail) = self.journal.take().filter(|tail| (tail.id, tail.end) == (id, offset)) {
            return Ok(tail);
        }
        let file = self.folder.open_file(id, private_file().create(offset == 0))?;
        if file.metadata()?.len() > offset {
            file.set_len(offset)?;
        }
        Ok(Tail { id, file, end: offset, allocated: offset, zeroed: offset })
    }

    fn sync(&self, tail: &Tail) -> io::Result<()> {
        if matches!(tail.id.kind, FileKind::Checkpoint | FileKind::Temp) {
            return Ok(());
        }
        // After a failed sync the cache may hold bytes that the disk never gets, and the next start would trust them.
        tail.file.sync_data().inspect_err(|_| drop(tail.file.set_len(tail.end)))?;
        if tail.end == 0 { self.folder.sync() } else { Ok(()) }
    }

    /// Makes sure that no part of a refused append is ever read, even after a power cut.
    fn undo(&self, tail: &mut Tail) -> io::Result<()> {
        tail.file.set_len(tail.end)?;
        (tail.allocated, tail.zeroed) = (tail.end, tail.end);
        tail.file.sync_data()?;
        if tail.end == 0 { fs::remove_file(self.folder.path_of(tail.id)) } else { Ok(()) }
    }
}

impl Tail {
    /// Makes this and later appends faster. They find out for themselves whether there is room, so errors do not count.
    fn prepare(&mut self, length: usize) {
        let end = self.end + length as u64;
        if end + ZEROS.len() as u64 > self.allocated {
            let _ = fallocate(&self.file, FallocateFlags::empty(), self.end, length as u64 + PREALLOCATE_BYTES);
            self.allocated = end + PREALLOCATE_BYTES;
        }
        if length <= SMALL_APPEND_BYTES && end > self.zeroed {
            let _ = self.file.write_all_at(&ZEROS, end);
            self.zeroed = end + ZEROS.len() as u64;
        }
    }
}

impl Drop for Tail {
    /// Gives back what was preallocated and not used. Left in place, it would be harmless zeros.
    fn drop(&mut self) {
        if self.id.kind == FileKind::Journal && self.allocated > self.end {
            let _ = self.file.set_len(self.end);
        }
    }
}

fn is_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}
