//! A range of one file that is kept in memory, to spare a transaction.

use super::records::BLOCK_BYTES;
use mantou_core::store::FileId;

/// Stored bytes never change, so it cannot go stale.
#[derive(Default)]
pub struct CachedRange {
    file: Option<FileId>,
    start: u64,
    bytes: Vec<u8>,
}

impl CachedRange {
    pub fn new(file: FileId, start: u64, bytes: Vec<u8>) -> Self {
        Self { file: Some(file), start, bytes }
    }

    /// What it has of a file from `offset` on.
    pub fn starting_at(&self, file: FileId, offset: u64) -> Option<&[u8]> {
        let skipped = offset.checked_sub(self.start).filter(|_| self.file == Some(file))?;
        self.bytes.get(usize::try_from(skipped).ok()?..)
    }

    /// Follows an append, keeping only what is in the file's last block.
    pub fn append(&mut self, file: FileId, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        let start = offset.max(end - end % BLOCK_BYTES);
        let continues = self.starting_at(file, start).is_some_and(<[u8]>::is_empty);
        if !continues || start.is_multiple_of(BLOCK_BYTES) {
            (self.file, self.start) = (Some(file), start);
            self.bytes.clear();
        }
        self.bytes.extend_from_slice(&bytes[(start - offset) as usize..]);
    }
}
