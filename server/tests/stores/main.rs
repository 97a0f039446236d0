//! The stores: one contract for all, and what is particular to each.

mod contract;
mod files;
mod postgres;

use mantou::store::{FileStore, MemoryStore, Store};

#[tokio::test]
async fn the_memory_store_keeps_the_contract() {
    contract::while_open(&MemoryStore::default()).await;
}

#[tokio::test]
async fn the_file_store_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    let open = async || Box::new(FileStore::open(folder.path(), None).unwrap()) as Box<dyn Store>;
    contract::while_open(&*open().await).await;
    contract::across_openings(open).await;
}
