// How append-only files lie in IndexedDB, one transaction to an operation.
//
// There is one object store, which never changes, so no release needs an upgrade that an old tab could block.
// A record holds a stretch of a file under the key `[kind, number, -end]`. The last stretch thus comes first, and
// one look-up gives a file's length.
//
// Chromium keeps small values in a log, where they are quick to write but hold their quota long after they are
// deleted. A value over 64 KiB gets a file, which is slow to write and is freed at once. So appends are small
// records, and the append that completes a block replaces the block's records by one.
import { concat, type Bytes } from "../../platform.js";
import { COMPACTED, JOURNAL, type FileId, type StoredFile } from "./store.js";

export const OBJECT_STORE = "mantou";

const SMALL_RECORD_BYTES = 60 << 10;

/** No record crosses a multiple of this, so a read knows where its first record starts. */
export const BLOCK_BYTES = 512 << 10;

/** The most that `getRandomValues` fills at once. */
const RANDOM_BYTES = 64 << 10;

export function resultOf<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** The records of a file that end after `from`, up to `to`. */
const stretch = (file: FileId, from: number, to = Infinity) =>
  IDBKeyRange.bound([...file, -to], [...file, -from], false, true);

/** The pieces of ballast have numbers for keys, which sort before the files' arrays. */
const allBallast = () => IDBKeyRange.upperBound(Infinity);

const reader = (database: IDBDatabase) => database.transaction(OBJECT_STORE).objectStore(OBJECT_STORE);

/** Runs `change` in one transaction, and waits until it has committed. */
function write(database: IDBDatabase, change: (store: IDBObjectStore) => unknown, strict = true): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const transaction = database.transaction(OBJECT_STORE, "readwrite", { durability: strict ? "strict" : "relaxed" });
    transaction.oncomplete = resolve;
    // A full quota aborts the transaction after its requests have succeeded.
    transaction.onabort = () => reject(transaction.error);
    try {
      change(transaction.objectStore(OBJECT_STORE));
    } catch (error) {
      transaction.abort();
      throw error;
    }
    transaction.commit();
  });
}

/** The files there are, found by hopping from each to the next. */
export async function list(database: IDBDatabase): Promise<StoredFile[]> {
  const store = reader(database);
  const files: StoredFile[] = [];
  for (let after: number[] = []; ;) {
    const key = await resultOf(store.getKey(IDBKeyRange.lowerBound(after, true)));
    if (!key) return files;
    const [kind, number, negatedEnd] = key as number[];
    files.push([kind, number, -negatedEnd]);
    after = [kind, number, 0];
  }
}

/** Whether the file has any byte at or after `offset`. */
export async function extendsPast(database: IDBDatabase, file: FileId, offset: number): Promise<boolean> {
  return (await resultOf(reader(database).count(stretch(file, offset)))) > 0;
}

/** Adds `bytes` at `offset`. With `head`, the bytes from the block's start to `offset`, whole blocks are one record. */
export function append(database: IDBDatabase, file: FileId, offset: number, bytes: Bytes, head?: Bytes) {
  const putRecords = (store: IDBObjectStore) => {
    for (let end = offset; end < offset + bytes.length;) {
      const filled = end % BLOCK_BYTES;
      const rest = bytes.subarray(end - offset, end - offset + BLOCK_BYTES - filled);
      const completesBlock = head && filled + rest.length === BLOCK_BYTES;
      let record = completesBlock ? rest : rest.subarray(0, SMALL_RECORD_BYTES);
      const start = end;
      end += record.length;
      if (completesBlock && filled > 0) {
        store.delete(stretch(file, start - filled, start));
        record = concat([head, record]);
      }
      // A view would be stored with all of its buffer.
      store.put((record.length < record.buffer.byteLength ? record.slice() : record).buffer, [...file, -end]);
    }
  };
  return write(database, putRecords, file[0] === JOURNAL || file[0] === COMPACTED);
}

/** The bytes from `offset` to the end of the block that has the byte before `end`, as far as the file goes. */
export async function read(database: IDBDatabase, file: FileId, offset: number, end: number): Promise<Bytes> {
  const skipped = offset % BLOCK_BYTES;
  const blocks = stretch(file, offset - skipped, Math.ceil(end / BLOCK_BYTES) * BLOCK_BYTES);
  const records: ArrayBuffer[] = await resultOf(reader(database).getAll(blocks));
  const parts = records.reverse().map((record) => new Uint8Array(record));
  return (parts.length === 1 ? parts[0] : concat(parts)).subarray(skipped);
}

/** A transaction that only deletes works on a full quota too. */
export const remove = (database: IDBDatabase, file: FileId) =>
  write(database, (store) => store.delete(stretch(file, 0)));

export const countBallast = (database: IDBDatabase) => resultOf(reader(database).count(allBallast()));

/** Takes up a block's worth of the quota, with bytes that do not compress. */
export function addBallast(database: IDBDatabase, piece: number) {
  const noise = () => crypto.getRandomValues(new Uint8Array(RANDOM_BYTES));
  const ballast = concat(Array.from({ length: BLOCK_BYTES / RANDOM_BYTES }, noise));
  return write(database, (store) => store.put(ballast.buffer, piece));
}

export const dropBallast = (database: IDBDatabase) => write(database, (store) => store.delete(allBallast()));
