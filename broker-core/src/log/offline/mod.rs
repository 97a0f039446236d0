//! The log as the store tools see it: whole files, read and written one call at a time, with no broker running.

mod rebuild;
mod salvage;
mod survey;

pub(crate) use rebuild::Rebuilder;
pub(crate) use salvage::{Piece, pieces};
pub(crate) use survey::{Segment, Survey};

use crate::store::{Fault, FileId, Operation, StoredFile};
use alloc::vec::Vec;

/// A store whose operations end before they return.
pub trait Files {
    /// The files that it has now, in order.
    fn list(&self) -> Vec<StoredFile>;

    /// Does one operation, and returns what was read. A refusal is a fault like any other.
    fn perform(&mut self, file: FileId, operation: Operation) -> Result<Vec<u8>, Fault>;
}

fn read_whole(files: &mut impl Files, file: StoredFile) -> Result<Vec<u8>, Fault> {
    files.perform(file.id, Operation::Read { offset: 0, length: file.length })
}
