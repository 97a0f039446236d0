//! How append-only files lie in IndexedDB, one transaction to an operation.
//!
//! There is one object store, which never changes, so no release needs an upgrade that an old tab could block.
//! A record holds a stretch of a file under the key `[kind, number, -end]`. The last stretch thus comes first, and
//! one look-up gives a file's length.
//!
//! Chromium keeps small values in a log, where they are quick to write but hold their quota long after they are
//! deleted. A value over 64 KiB gets a file, which is slow to write and is freed at once. So appends are small
//! records, and the append that completes a block replaces the block's records by one.

use crate::clock;
use indexed_db_futures::database::Database;
use indexed_db_futures::error::Error;
use indexed_db_futures::internals::SystemRepr;
use indexed_db_futures::object_store::ObjectStore;
use indexed_db_futures::prelude::*;
use indexed_db_futures::transaction::{TransactionDurability, TransactionMode, TransactionOptions};
use indexed_db_futures::{KeyRange, Result};
use js_sys::{Array, ArrayBuffer, Uint8Array};
use mantou_core::store::{FileId, FileKind, StoredFile};
use wasm_bindgen::JsValue;

pub const OBJECT_STORE: &str = "mantou";

const SMALL_RECORD_BYTES: usize = 60 << 10;

/// No record crosses a multiple of this, so a read knows where its first record starts.
pub const BLOCK_BYTES: u64 = 512 << 10;

fn key(kind: FileKind, number: f64, end: f64) -> JsValue {
    Array::of3(&(kind as u8).into(), &number.into(), &(-end).into()).into()
}

/// The records of a file that end after `from`, up to `to`.
fn stretch(file: FileId, from: f64, to: f64) -> KeyRange<JsValue> {
    let at = |end| key(file.kind, file.number as f64, end);
    KeyRange::Bound(at(to), false, at(from), true)
}

fn parse_key(key: &Array) -> Option<StoredFile> {
    let part = |index| key.get(index).as_f64();
    let id = FileId { kind: *FileKind::ALL.get(part(0)? as usize)?, number: part(1)? as u64 };
    Some(StoredFile { id, length: -part(2)? as u64 })
}

/// Runs `change` in one transaction, and waits until it has committed.
async fn write(
    database: &Database,
    durability: TransactionDurability,
    change: &dyn Fn(&ObjectStore) -> Result<()>,
) -> Result<()> {
    let options = TransactionOptions::new().with_durability(durability);
    let transaction =
        database.transaction(OBJECT_STORE).with_mode(TransactionMode::Readwrite).with_options(options).build()?;
    change(&transaction.object_store(OBJECT_STORE)?)?;
    // A full quota aborts the transaction after its requests have succeeded, and `commit` does not tell the cause.
    let handle = transaction.as_sys().clone();
    transaction.commit().await.map_err(|error| handle.error().map_or(error, Error::from))
}

/// The files there are, found by hopping from each to the next.
pub async fn list(database: &Database) -> Result<Vec<StoredFile>> {
    let transaction = database.transaction(OBJECT_STORE).build()?;
    let store = transaction.object_store(OBJECT_STORE)?;
    let mut files = Vec::new();
    let mut after = JsValue::from(Array::new());
    loop {
        let next = store
            .get_key::<JsValue, _>(KeyRange::LowerBound(after, true))
            .with_key_type::<Array>()
            .primitive()?
            .await?;
        let Some(file) = next.as_ref().and_then(parse_key) else { return Ok(files) };
        after = key(file.id.kind, file.id.number as f64, 0.0);
        files.push(file);
    }
}

/// Whether the file has any byte at or after `offset`.
pub async fn extends_past(database: &Database, file: FileId, offset: u64) -> Result<bool> {
    Ok(count(database, stretch(file, offset as f64, f64::INFINITY)).await? > 0)
}

async fn count(database: &Database, range: KeyRange<JsValue>) -> Result<u32> {
    let transaction = database.transaction(OBJECT_STORE).build()?;
    transaction.object_store(OBJECT_STORE)?.count().with_query::<JsValue, _>(range).primitive()?.await
}

/// Adds `bytes` at `offset`. With `head`, the bytes from the block's start to `offset`, whole blocks are one record.
pub async fn append(database: &Database, file: FileId, offset: u64, bytes: &[u8], head: Option<&[u8]>) -> Result<()> {
    let durability = match file.kind {
        FileKind::Journal | FileKind::Compacted => TransactionDurability::Strict,
        FileKind::Checkpoint | FileKind::Temp => TransactionDurability::Relaxed,
    };
    let put_records = |store: &ObjectStore| {
        let (mut end, mut rest) = (offset, bytes);
        while !rest.is_empty() {
            let filled = end % BLOCK_BYTES;
            let room = (BLOCK_BYTES - filled) as usize;
            let head = head.filter(|_| rest.len() >= room).map(|head| &head[..filled as usize]);
            let taken;
            (taken, rest) =
                rest.split_at(if head.is_some() { room } else { rest.len().min(room).min(SMALL_RECORD_BYTES) });
            let head = head.unwrap_or_default();
            if !head.is_empty() {
                store.delete::<JsValue, _>(stretch(file, (end - filled) as f64, end as f64)).primitive()?;
            }
            let record = Uint8Array::new_with_length((head.len() + taken.len()) as u32);
            record.subarray(0, head.len() as u32).copy_from(head);
            record.subarray(head.len() as u32, record.length()).copy_from(taken);
            end += taken.len() as u64;
            put(store, key(file.kind, file.number as f64, end as f64), &record)?;
        }
        Ok(())
    };
    write(database, durability, &put_records).await
}

fn put(store: &ObjectStore, key: JsValue, bytes: &Uint8Array) -> Result<()> {
    store.put(bytes.buffer()).with_key(key).without_key_type().primitive().map(drop)
}

/// The bytes from `offset` to the end of the block that has the byte before `end`, as far as the file goes.
pub async fn read(database: &Database, file: FileId, offset: u64, end: u64) -> Result<Vec<u8>> {
    let block_start = offset - offset % BLOCK_BYTES;
    let range = stretch(file, block_start as f64, end.next_multiple_of(BLOCK_BYTES) as f64);
    let transaction = database.transaction(OBJECT_STORE).build()?;
    let store = transaction.object_store(OBJECT_STORE)?;
    let records = store.get_all::<ArrayBuffer>().with_query::<JsValue, _>(range).primitive()?.await?;

    let (mut bytes, mut skip) = (Vec::new(), (offset - block_start) as u32);
    for record in records.rev() {
        let record = Uint8Array::new(&record?.into());
        let skipped = skip.min(record.length());
        let start = bytes.len();
        bytes.resize(start + (record.length() - skipped) as usize, 0);
        record.subarray(skipped, record.length()).copy_to(&mut bytes[start..]);
        skip -= skipped;
    }
    Ok(bytes)
}

/// A transaction that only deletes works on a full quota too.
async fn delete(database: &Database, range: KeyRange<JsValue>) -> Result<()> {
    let delete_range = |store: &ObjectStore| store.delete::<JsValue, _>(range.clone()).primitive().map(drop);
    write(database, TransactionDurability::Strict, &delete_range).await
}

pub async fn remove(database: &Database, file: FileId) -> Result<()> {
    delete(database, stretch(file, 0.0, f64::INFINITY)).await
}

/// The pieces of ballast have numbers for keys, which sort before the files' arrays.
fn all_ballast() -> KeyRange<JsValue> {
    KeyRange::UpperBound(f64::INFINITY.into(), false)
}

pub async fn count_ballast(database: &Database) -> Result<u32> {
    count(database, all_ballast()).await
}

/// Takes up a block's worth of the quota, with bytes that do not compress.
pub async fn add_ballast(database: &Database, piece: u32) -> Result<()> {
    const RANDOM_BYTES: u32 = 64 << 10;
    let ballast = Uint8Array::new_with_length(BLOCK_BYTES as u32);
    for offset in (0..ballast.length()).step_by(RANDOM_BYTES as usize) {
        ballast.set(&clock::random_bytes(RANDOM_BYTES), offset);
    }
    write(database, TransactionDurability::Strict, &|store| put(store, piece.into(), &ballast)).await
}

pub async fn drop_ballast(database: &Database) -> Result<()> {
    delete(database, all_ballast()).await
}
