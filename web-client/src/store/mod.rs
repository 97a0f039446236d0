//! The two stores of a page, which fulfil [`mantou_core::store`].

mod indexed_db;
mod memory;
mod records;
mod stretch;
mod sweeper;

pub use indexed_db::IndexedDbStore;
pub use memory::MemoryStore;

use mantou_core::store::{Outcome, Request};

pub enum Store {
    IndexedDb(IndexedDbStore),
    Memory(MemoryStore),
}

impl Store {
    pub async fn perform(&self, request: Request) -> Outcome {
        match self {
            Self::IndexedDb(store) => store.perform(request).await,
            Self::Memory(store) => store.perform(request.file, request.operation),
        }
    }

    pub async fn close(&self, wipe: bool) -> Result<(), String> {
        match self {
            Self::IndexedDb(store) => store.close(wipe).await,
            Self::Memory(_) => Ok(()),
        }
    }
}
