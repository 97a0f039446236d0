//! Reads. Those that come in a burst share their open files, since opening one costs more than a small read.

use super::{direct::Stage, folder::Folder};
use mantou_core::store::{FileId, FileKind};
use rustix::{buffer::spare_capacity, io::retry_on_intr};
use std::fs::{File, OpenOptions};
use std::io;

/// A read of this size is part of a backlog that is read once, so is not worth a place in the page cache.
const BULK_READ_BYTES: u64 = 256 << 10;
const MAX_OPEN_FILES: usize = 16;

/// The reads of one thread.
#[derive(Default)]
pub(super) struct Reader {
    open: Vec<(FileId, File)>,
}

impl Reader {
    pub fn read(
        &mut self,
        folder: &Folder,
        id: FileId,
        offset: u64,
        length: u64,
        stage: &mut Stage,
    ) -> io::Result<Vec<u8>> {
        let file = self.file(folder, id)?;
        let mut bytes = Vec::with_capacity(length as usize);
        if id.kind == FileKind::Journal && length >= BULK_READ_BYTES {
            stage.read(file, offset..offset + length, &mut bytes);
        }
        while (bytes.len() as u64) < length {
            let at = offset + bytes.len() as u64;
            if retry_on_intr(|| rustix::io::pread(file, spare_capacity(&mut bytes), at))? == 0 {
                return Err(io::Error::other(format!("it ends at byte {at}, before what was written")));
            }
        }
        bytes.truncate(length as usize);
        Ok(bytes)
    }

    fn file(&mut self, folder: &Folder, id: FileId) -> io::Result<&File> {
        if let Some(index) = self.open.iter().position(|(open, _)| *open == id) {
            return Ok(&self.open[index].1);
        }
        let file = match File::open(folder.path_of(id)) {
            Ok(file) if self.open.len() < MAX_OPEN_FILES => file,
            // If the process is out of descriptors, it must not wait for those that are held here.
            _ => {
                self.close();
                folder.open_file(id, OpenOptions::new().read(true))?
            }
        };
        Ok(&self.open.push_mut((id, file)).1)
    }

    /// Lets go of its files, so that the room of those that are removed is freed.
    pub fn close(&mut self) {
        self.open.clear();
    }
}
