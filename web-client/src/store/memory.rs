//! A store that forgets, for tests in Node.

use mantou_core::store::{FileId, Operation, Outcome};
use std::cell::RefCell;

#[derive(Default)]
pub struct MemoryStore(RefCell<Vec<(FileId, Vec<u8>)>>);

impl MemoryStore {
    pub fn perform(&self, file: FileId, operation: Operation) -> Outcome {
        let mut files = self.0.borrow_mut();
        let index = files.iter().rposition(|(id, _)| *id == file);
        match (operation, index) {
            (Operation::Append { bytes, .. }, Some(index)) => files[index].1.extend(bytes),
            (Operation::Append { bytes, .. }, None) => files.push((file, bytes)),
            (Operation::Remove, _) => files.retain(|(id, _)| *id != file),
            (Operation::Read { offset, length }, index) => {
                let range = index.and_then(|index| files[index].1.get(offset as usize..(offset + length) as usize));
                return range.map_or_else(|| Outcome::Failed("it is too short".into()), |it| Outcome::Done(it.into()));
            }
        }
        Outcome::Done(Vec::new())
    }
}
