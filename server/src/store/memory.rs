//! The store that keeps nothing beyond the process.

use super::{Job, Store};
use mantou_core::config::{Config, Limits};
use mantou_core::store::{FileId, Operation, Outcome, StoredFile};
use std::{collections::HashMap, sync::Mutex};

/// A store whose files are buffers. They are bounded by the store and temp limits, not by the memory limit.
#[derive(Default)]
pub struct MemoryStore {
    files: Mutex<HashMap<FileId, Vec<u8>>>,
}

impl MemoryStore {
    /// Lowers the store and temp limits to the memory limit where they are still at their defaults, which suit a disk.
    pub fn fit(config: &mut Config) {
        let (limits, defaults) = (&mut config.limits, Limits::default());
        if limits.store_bytes == defaults.store_bytes {
            limits.store_bytes = limits.memory_bytes;
        }
        if limits.temp_bytes == defaults.temp_bytes {
            limits.temp_bytes = limits.memory_bytes;
        }
    }

    pub(super) fn perform(&self, file: FileId, operation: Operation) -> Outcome {
        let mut files = self.files.lock().expect("no holder of the lock panics");
        match operation {
            Operation::Append { offset, bytes } => {
                let contents = files.entry(file).or_default();
                contents.truncate(offset as usize);
                if contents.try_reserve(bytes.len()).is_err() {
                    return Outcome::Refused("the memory store is out of memory".into());
                }
                contents.extend_from_slice(&bytes);
                Outcome::Done(bytes)
            }
            Operation::Read { offset, length } => {
                let range =
                    files.get(&file).and_then(|contents| contents.get(offset as usize..)?.get(..length as usize));
                range.map_or(Outcome::Failed("read past the end".into()), |bytes| Outcome::Done(bytes.to_vec()))
            }
            Operation::Remove => {
                files.remove(&file);
                Outcome::Done(Vec::new())
            }
        }
    }
}

impl Store for MemoryStore {
    fn files(&self) -> Vec<StoredFile> {
        Vec::new()
    }

    fn submit(&self, Job { file, operation, reply, .. }: Job) {
        reply.send(self.perform(file, operation));
    }
}
