//! How append-only files lie in IndexedDB, one transaction to an operation.
//!
//! There is one object store, which never changes, so no release needs an upgrade that an old tab could block.
//! A record holds a range of a file under the key `[kind, number, -end]`. The last range thus comes first, and
//! one look-up gives a file's length.
//!
//! Chromium keeps small values in a log, where they are quick to write but hold their quota long after they are
//! deleted. A value over 64 KiB gets a file, which is slow to write and is freed at once. So appends are small
//! records, and the append that completes a block replaces the block's records by one.

use super::error::Result;
use indexed_db_futures::KeyRange;
use indexed_db_futures::database::Database;
use indexed_db_futures::error::Error;
use indexed_db_futures::internals::SystemRepr;
use indexed_db_futures::object_store::ObjectStore;
use indexed_db_futures::prelude::*;
use indexed_db_futures::transaction::{TransactionDurability, TransactionMode, TransactionOptions};
use js_sys::{Array, ArrayBuffer, Uint8Array};
use mantou_core::store::{FileId, FileKind, StoredFile};
use std::ops::Range;
use wasm_bindgen::prelude::*;

pub const OBJECT_STORE: &str = "mantou";

const SMALL_RECORD_BYTES: usize = 60 << 10;

/// No record crosses a multiple of this, so a read knows where its first record starts.
pub const BLOCK_BYTES: u64 = 512 << 10;

/// The most that `getRandomValues` fills at once.
const RANDOM_BYTES: u32 = 64 << 10;

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(js_namespace = crypto, js_name = getRandomValues)]
    fn fill_with_noise(array: &Uint8Array);
}

fn key(file: FileId, end: f64) -> JsValue {
    Array::of3(&(file.kind as u8).into(), &(file.number as f64).into(), &(-end).into()).into()
}

/// The records of a file that end after `from`, up to `to`.
fn records_of(file: FileId, from: f64, to: f64) -> KeyRange<JsValue> {
    // Spelled out, since the crate's conversions from Rust's ranges get the upper bound wrong.
    KeyRange::Bound(key(file, to), false, key(file, from), true)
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
    Ok(transaction.commit().await.map_err(|error| handle.error().map_or(error, Error::from))?)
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
        after = key(file.id, 0.0);
        files.push(file);
    }
}

/// Whether the file has any byte at or after `offset`.
pub async fn extends_past(database: &Database, file: FileId, offset: u64) -> Result<bool> {
    Ok(count(database, records_of(file, offset as f64, f64::INFINITY)).await? > 0)
}

async fn count(database: &Database, range: KeyRange<JsValue>) -> Result<u32> {
    let transaction = database.transaction(OBJECT_STORE).build()?;
    Ok(transaction.object_store(OBJECT_STORE)?.count().with_query::<JsValue, _>(range).primitive()?.await?)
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
            let filled = (end % BLOCK_BYTES) as usize;
            let room = BLOCK_BYTES as usize - filled;
            let (earlier, length) = match head {
                Some(head) if rest.len() >= room => (&head[..filled], room),
                _ => (&[][..], rest.len().min(room).min(SMALL_RECORD_BYTES)),
            };
            if !earlier.is_empty() {
                delete(store, records_of(file, (end - filled as u64) as f64, end as f64))?;
            }
            end += length as u64;
            put(store, key(file, end as f64), &concat(earlier, &rest[..length]))?;
            rest = &rest[length..];
        }
        Ok(())
    };
    write(database, durability, &put_records).await
}

fn concat(first: &[u8], second: &[u8]) -> Uint8Array {
    if first.is_empty() {
        return second.into();
    }
    let (middle, end) = (first.len() as u32, (first.len() + second.len()) as u32);
    let whole = Uint8Array::new_with_length(end);
    whole.subarray(0, middle).copy_from(first);
    whole.subarray(middle, end).copy_from(second);
    whole
}

fn delete(store: &ObjectStore, range: KeyRange<JsValue>) -> Result<()> {
    store.delete::<JsValue, _>(range).primitive()?;
    Ok(())
}

fn put(store: &ObjectStore, key: JsValue, bytes: &Uint8Array) -> Result<()> {
    store.put(bytes.buffer()).with_key(key).without_key_type().primitive()?;
    Ok(())
}

/// Adds the bytes of `range` to `bytes`, as far as the file goes, and returns the rest of the block that it ends in.
pub async fn read(database: &Database, file: FileId, range: Range<u64>, bytes: &mut Vec<u8>) -> Result<Vec<u8>> {
    let mut start = range.start - range.start % BLOCK_BYTES;
    let blocks = records_of(file, start as f64, range.end.next_multiple_of(BLOCK_BYTES) as f64);
    let transaction = database.transaction(OBJECT_STORE).build()?;
    let store = transaction.object_store(OBJECT_STORE)?;
    let mut surplus = Vec::new();
    for record in store.get_all::<ArrayBuffer>().with_query::<JsValue, _>(blocks).primitive()?.await?.rev() {
        let record = Uint8Array::new(&record?.into());
        let length = record.length();
        let index_of = |offset: u64| offset.saturating_sub(start).min(length.into()) as u32;
        bytes.append(&mut record.subarray(index_of(range.start), index_of(range.end)).to_vec());
        surplus.append(&mut record.subarray(index_of(range.end), length).to_vec());
        start += u64::from(length);
    }
    Ok(surplus)
}

/// A transaction that only deletes works on a full quota too.
async fn delete_all(database: &Database, range: KeyRange<JsValue>) -> Result<()> {
    write(database, TransactionDurability::Strict, &|store| delete(store, range.clone())).await
}

pub async fn remove(database: &Database, file: FileId) -> Result<()> {
    delete_all(database, records_of(file, 0.0, f64::INFINITY)).await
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
    let ballast = Uint8Array::new_with_length(BLOCK_BYTES as u32);
    for offset in (0..ballast.length()).step_by(RANDOM_BYTES as usize) {
        fill_with_noise(&ballast.subarray(offset, offset + RANDOM_BYTES));
    }
    write(database, TransactionDurability::Strict, &|store| put(store, piece.into(), &ballast)).await
}

pub async fn drop_ballast(database: &Database) -> Result<()> {
    delete_all(database, all_ballast()).await
}
