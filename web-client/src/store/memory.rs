//! A store that keeps its files in memory, for Node and for tests.

use mantou_core::store::{FileId, FileKind, Operation, Outcome, StoredFile};
use std::cell::RefCell;

#[derive(Default)]
pub struct MemoryStore(RefCell<Vec<(FileId, Vec<u8>)>>);

impl MemoryStore {
    /// Removes the temporary files, as a start does, and lists the rest.
    pub fn reopen(&self) -> Vec<StoredFile> {
        let mut files = self.0.borrow_mut();
        files.retain(|(id, _)| id.kind != FileKind::Temp);
        files.iter().map(|(id, bytes)| StoredFile { id: *id, length: bytes.len() as u64 }).collect()
    }

    pub fn perform(&self, file: FileId, operation: Operation) -> Outcome {
        let mut files = self.0.borrow_mut();
        let index = files.iter().rposition(|(id, _)| *id == file);
        match (operation, index) {
            (Operation::Append { bytes, .. }, Some(index)) => files[index].1.extend_from_slice(&bytes),
            (Operation::Append { bytes, .. }, None) => {
                // The last file of this kind is complete, so it needs no more room to grow.
                if let Some((_, complete)) = files.iter_mut().rfind(|(id, _)| id.kind == file.kind) {
                    complete.shrink_to_fit();
                }
                files.push((file, bytes));
            }
            (Operation::Remove, _) => files.retain(|(id, _)| *id != file),
            (Operation::Read { offset, length }, index) => {
                return match index.and_then(|index| files[index].1.get(offset as usize..(offset + length) as usize)) {
                    Some(range) => Outcome::Done(range.to_vec()),
                    None => Outcome::Failed("it is too short".into()),
                };
            }
        }
        Outcome::Done(Vec::new())
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
