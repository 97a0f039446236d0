//! A data directory as it was at one moment, while its broker goes on.

use super::folder::list;
use crate::store::{Job, MemoryStore, Store};
use anyhow::{Context, bail};
use mantou_core::store::{FileId, FileKind, Operation, Outcome, StoredFile};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::{fs::File, io, os::unix::fs::FileExt, path::Path, time::Duration};

/// How often to look for a moment at which no file comes or goes.
const ATTEMPTS: usize = 1000;
const SECTOR_BYTES: u64 = 512;
const SCAN_BYTES: u64 = 64 << 10;

/// What a broker would find had the running one been killed. The folder is not changed.
///
/// Every file is held open and locked, so what the running broker removes can still be read. Appends go to memory.
pub struct Snapshot {
    files: Mutex<BTreeMap<FileId, Frozen>>,
    /// What was appended here, with offsets counted from each frozen file's `written`.
    appended: MemoryStore,
}

struct Frozen {
    file: File,
    length: u64,
    /// What lies past this was preallocated then, and reads as zeros whatever is there now.
    written: u64,
    extended: bool,
}

impl Snapshot {
    /// Takes a snapshot of the store in `path`.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let unreadable = || format!("cannot read the store in {}", path.display());
        crate::descriptors::raise_limit();
        list(path).with_context(unreadable)?;
        let mut files = BTreeMap::new();
        for _ in 0..ATTEMPTS {
            match freeze(path, &mut files) {
                Ok(true) => return Ok(Self { files: Mutex::new(files), appended: MemoryStore::default() }),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error).with_context(unreadable),
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
        bail!("the store in {} never holds still for a snapshot", path.display())
    }

    fn perform(&self, id: FileId, operation: Operation) -> Outcome {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if matches!(operation, Operation::Remove | Operation::Append { offset: 0, .. }) {
            files.remove(&id);
        }
        match (files.get_mut(&id), operation) {
            (Some(frozen), Operation::Read { offset, length }) => self.read(id, frozen, offset, length),
            (Some(frozen), Operation::Append { offset, bytes }) => {
                if !std::mem::replace(&mut frozen.extended, true) {
                    frozen.written = offset;
                }
                self.appended.perform(id, Operation::Append { offset: offset - frozen.written, bytes })
            }
            (_, operation) => self.appended.perform(id, operation),
        }
    }

    fn read(&self, id: FileId, frozen: &Frozen, offset: u64, length: u64) -> Outcome {
        let mut bytes = vec![0; length as usize];
        let (on_disk, beyond) = bytes.split_at_mut(frozen.written.saturating_sub(offset).min(length) as usize);
        if let Err(error) = read_up_to_end(&frozen.file, on_disk, offset) {
            return Outcome::Failed(error.to_string());
        }
        if frozen.extended && !beyond.is_empty() {
            let rest = Operation::Read { offset: offset.saturating_sub(frozen.written), length: beyond.len() as u64 };
            match self.appended.perform(id, rest) {
                Outcome::Done(appended) => beyond.copy_from_slice(&appended),
                failed => return failed,
            }
        }
        Outcome::Done(bytes)
    }
}

impl Store for Snapshot {
    fn files(&self) -> Vec<StoredFile> {
        let files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        files.iter().map(|(&id, frozen)| StoredFile { id, length: frozen.length }).collect()
    }

    fn submit(&self, Job { file, operation, reply, .. }: Job) {
        reply.send(self.perform(file, operation));
    }
}

/// Brings `files` up to date with the folder. Returns whether nothing but the newest journal changed meanwhile.
fn freeze(path: &Path, files: &mut BTreeMap<FileId, Frozen>) -> io::Result<bool> {
    let lasting = || list(path).map(|ids| ids.into_iter().filter(|id| id.kind != FileKind::Temp).collect::<Vec<_>>());
    let ids = lasting()?;
    files.retain(|id, _| ids.binary_search(id).is_ok());
    for &id in &ids {
        let file = files.remove(&id).map_or_else(|| File::open(path.join(id.to_string())), |known| Ok(known.file))?;
        // This fails only for a file that is gone already, or where the broker cannot lock one either.
        let _ = file.try_lock_shared();
        let length = file.metadata()?.len();
        files.insert(id, Frozen { file, length, written: length, extended: false });
    }
    for (_, frozen) in files.iter().filter(|(id, _)| id.kind != FileKind::Journal) {
        if frozen.file.metadata()?.len() != frozen.length {
            return Ok(false);
        }
    }
    if lasting()? != ids {
        return Ok(false);
    }
    // This is slow, so it comes last. However far the journal has got by now, all that it lists is held open.
    if let Some((_, newest)) = files.iter_mut().rfind(|(id, _)| id.kind == FileKind::Journal) {
        newest.length = newest.file.metadata()?.len();
        let end = end_of_data(&newest.file, newest.length)?;
        // A cut through a write that is under way must fall where a power cut's would, or it passes for damage.
        let is_still = end_of_data(&newest.file, newest.length)? == end;
        newest.written = if is_still { end } else { end.next_multiple_of(SECTOR_BYTES).min(newest.length) };
    }
    Ok(true)
}

/// Where the zeros at the end of a file begin. A journal is written in order, so all before that is there to stay.
fn end_of_data(file: &File, mut end: u64) -> io::Result<u64> {
    while end > 0 {
        let start = end.saturating_sub(SCAN_BYTES);
        let mut bytes = vec![0; (end - start) as usize];
        read_up_to_end(file, &mut bytes, start)?;
        if let Some(last) = bytes.iter().rposition(|&byte| byte != 0) {
            return Ok(start + last as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}

/// Fills as much of `bytes` as the file has. Its broker may have cut off its preallocated zeros.
fn read_up_to_end(file: &File, mut bytes: &mut [u8], mut offset: u64) -> io::Result<()> {
    while let read @ 1.. = file.read_at(bytes, offset)? {
        (bytes, offset) = (&mut bytes[read..], offset + read as u64);
    }
    Ok(())
}
