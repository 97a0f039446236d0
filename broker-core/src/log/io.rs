//! The requests that the store has yet to answer, and what each was for.

use super::lookup::Lookup;
use super::reading::Read;
use crate::store::{FileId, Operation, Request, RequestId};
use alloc::{collections::VecDeque, vec::Vec};
use core::ops::Range;

#[derive(Debug)]
pub enum Purpose {
    Recover,
    Commit,
    NoteFile,
    Probe,
    Spill,
    Checkpoint,
    Load(Read),
    Lookup(Lookup),
    CompactionRead { offset: u32 },
    CompactionWrite,
    Remove,
}

#[derive(Debug, Default)]
pub struct Io {
    requests: VecDeque<Request>,
    outstanding: VecDeque<(RequestId, FileId, Purpose)>,
    /// Files to remove once nothing is outstanding on them.
    unwanted: VecDeque<FileId>,
    issued: u64,
}

impl Io {
    pub fn append(&mut self, file: FileId, offset: u64, bytes: Vec<u8>, essential: bool, purpose: Purpose) {
        self.issue(file, Operation::Append { offset, bytes }, essential, purpose);
    }

    pub fn read(&mut self, file: FileId, span: Range<u64>, purpose: Purpose) {
        self.issue(file, Operation::Read { offset: span.start, length: span.end - span.start }, false, purpose);
    }

    pub fn remove(&mut self, file: FileId) {
        if self.is_busy_with(file) {
            self.unwanted.push_back(file);
        } else {
            self.issue(file, Operation::Remove, false, Purpose::Remove);
        }
    }

    fn issue(&mut self, file: FileId, operation: Operation, essential: bool, purpose: Purpose) {
        self.issued += 1;
        let id = RequestId(self.issued);
        self.outstanding.push_back((id, file, purpose));
        self.requests.push_back(Request { id, file, operation, essential });
    }

    pub fn poll(&mut self) -> Option<Request> {
        self.requests.pop_front()
    }

    pub fn finish(&mut self, id: RequestId) -> Option<(FileId, Purpose)> {
        let index = self.outstanding.iter().position(|(outstanding, ..)| *outstanding == id)?;
        let (_, file, purpose) = self.outstanding.remove(index)?;
        if let Some(index) = self.unwanted.iter().position(|unwanted| *unwanted == file) {
            self.unwanted.remove(index);
            self.remove(file);
        }
        Some((file, purpose))
    }

    pub fn is_busy_with(&self, file: FileId) -> bool {
        self.outstanding.iter().any(|(_, busy, _)| *busy == file)
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding.is_empty()
    }
}

pub fn widen(span: &Range<u32>) -> Range<u64> {
    span.start.into()..span.end.into()
}
