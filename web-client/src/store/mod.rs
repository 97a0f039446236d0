//! The two stores of a page, which fulfil the contract of [`mantou_core::store`].

mod indexed_db;
mod memory;

use crate::listener::Listener;
use indexed_db::IndexedDbStore;
use mantou_core::store::{Outcome, Request, StoredFile};
use memory::MemoryStore;
use std::rc::Rc;
use wasm_bindgen::prelude::*;

/// An open store. Its clones are handles to the same one.
#[wasm_bindgen]
#[derive(Clone)]
pub struct Store(Backend);

#[derive(Clone)]
enum Backend {
    /// With the files that it had when it was opened.
    IndexedDb(Rc<IndexedDbStore>, Rc<[StoredFile]>),
    Memory(Rc<MemoryStore>),
}

#[wasm_bindgen]
impl Store {
    /// Opens the IndexedDB database of this name, or makes it. The listener hears when its health changes.
    pub async fn open(name: String, listener: Listener) -> Result<Self, JsError> {
        let (store, files) = IndexedDbStore::open(name, listener).await.map_err(|reason| JsError::new(&reason))?;
        Ok(Self(Backend::IndexedDb(store.into(), files.into())))
    }

    /// A store that keeps nothing once it is closed. Until then, one core after another can use it.
    #[wasm_bindgen(js_name = inMemory)]
    pub fn in_memory() -> Self {
        Self(Backend::Memory(Rc::default()))
    }

    /// Lets go of the store, and deletes what it holds if `wipe` is set.
    pub async fn close(&self, wipe: bool) -> Result<(), JsError> {
        match &self.0 {
            Backend::IndexedDb(store, _) => store.close(wipe).await.map_err(|reason| JsError::new(&reason))?,
            Backend::Memory(store) => store.clear(),
        }
        Ok(())
    }
}

impl Store {
    /// The files that a new core starts from.
    pub(crate) fn files(&self) -> Vec<StoredFile> {
        match &self.0 {
            Backend::IndexedDb(_, files) => files.to_vec(),
            Backend::Memory(store) => store.reopen(),
        }
    }

    pub(crate) async fn perform(&self, request: Request) -> Outcome {
        match &self.0 {
            Backend::IndexedDb(store, _) => store.perform(request).await,
            Backend::Memory(store) => store.perform(request.file, request.operation),
        }
    }
}
