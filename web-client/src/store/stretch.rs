//! A stretch of one file that is kept in memory, to spare a transaction.

use super::records::BLOCK_BYTES;
use mantou_core::store::FileId;

/// Stored bytes never change, so it cannot go stale.
#[derive(Default)]
pub struct Stretch {
    file: Option<FileId>,
    start: u64,
    bytes: Vec<u8>,
}

impl Stretch {
    pub fn new(file: FileId, start: u64, bytes: Vec<u8>) -> Self {
        Self { file: Some(file), start, bytes }
    }

    /// What it has of a file from `offset` on.
    pub fn starting_at(&self, file: FileId, offset: u64) -> Option<&[u8]> {
        let skipped = offset.checked_sub(self.start).filter(|_| self.file == Some(file))?;
        self.bytes.get(skipped as usize..)
    }

    /// Follows an append, keeping only what is in the file's last block.
    pub fn append(&mut self, file: FileId, offset: u64, bytes: &[u8]) {
        let end = offset + bytes.len() as u64;
        let start = offset.max(end - end % BLOCK_BYTES);
        if self.starting_at(file, start) != Some(&[]) || start.is_multiple_of(BLOCK_BYTES) {
            *self = Self::new(file, start, Vec::new());
        }
        self.bytes.extend_from_slice(&bytes[(start - offset) as usize..]);
    }
}
