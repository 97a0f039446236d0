// The connection to a database: what to do when a transaction is refused, fails or never ends.
import { describe, sleep } from "../../platform.js";
import { OBJECT_STORE, resultOf } from "./records.js";
import { NoRoom } from "./store.js";

/** How long the first attempt at anything may take. Each later one gets as much again, for a disk that is only slow. */
export const PATIENCE_MS = 5000;
const RETRY_PAUSE_MS = 500;

/** Stored data is gone, so trying again is of no use. */
export class Lost extends Error {}

/** The error as a `NoRoom` or a `Lost`. After any other, a write may have landed or not. */
export function asKnown(error: unknown): Error | undefined {
  if (error instanceof NoRoom || error instanceof Lost) return error;
  const name = (error as DOMException | null)?.name;
  if (name === "QuotaExceededError") return new NoRoom(`the browser's storage quota is exceeded (${name})`);
  if (name === "NotReadableError") return new Lost(describe(error));
}

/** Throws an error again as one that is worth another attempt, unless stored data is gone. */
export function failAsUnknown(error: unknown): never {
  throw error instanceof Lost ? error : new Error(describe(error));
}

/** What is being waited for, each with the ticks that it has left. A timer for each would slow every small write. */
const waits = new Set<{ ticks: number; giveUp(error: Error): void }>();
const TICK_MS = 500;
let ticker: ReturnType<typeof setInterval> | undefined;

function tick(): void {
  for (const wait of waits) {
    if (wait.ticks-- <= 0 && waits.delete(wait)) wait.giveUp(new Error("IndexedDB does not answer"));
  }
  if (waits.size === 0) ticker = void clearInterval(ticker);
}

export function within<T>(patienceMs: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, giveUp) => {
    const wait = { ticks: patienceMs / TICK_MS, giveUp };
    waits.add(wait);
    ticker ??= setInterval(tick, TICK_MS);
    void work.then(resolve, giveUp).then(() => waits.delete(wait));
  });
}

/** Opens a database. One that has to be made gets the object store only if `create` is set. */
async function open(name: string, create: boolean): Promise<IDBDatabase> {
  const opening = indexedDB.open(name);
  if (create) opening.onupgradeneeded = () => opening.result.createObjectStore(OBJECT_STORE);
  const database = await resultOf(opening);
  // Whoever deletes the database, as a browser's "clear site data" does, must not wait for this connection.
  database.onversionchange = () => database.close();
  if (database.objectStoreNames.contains(OBJECT_STORE)) return database;
  database.close();
  if (create) throw new Lost("it belongs to something else; give the broker another name");
  await resultOf(indexedDB.deleteDatabase(name));
  throw new Lost("its database was deleted");
}

export class Connection {
  readonly #name: string;
  readonly #onStalled: () => void;
  #database?: IDBDatabase;
  #closed = false;
  /** Operations whose first attempt has failed, and that are still trying. */
  stalled = 0;

  constructor(name: string, onStalled: () => void) {
    this.#name = name;
    this.#onStalled = onStalled;
  }

  /** Closing the earlier connection keeps an attempt that was given up from starting another transaction. */
  async open(create: boolean, isWanted = () => true): Promise<IDBDatabase> {
    if (this.#closed) throw new Lost("it is closed");
    const database = await open(this.#name, create);
    if (this.#closed || !isWanted()) {
      database.close();
      throw new Lost("it is closed");
    }
    this.#database?.close();
    return (this.#database = database);
  }

  /** Tries until the outcome is known, each time after the first on a new connection. */
  async persist<T>(attempt: (database: IDBDatabase, again: boolean) => Promise<T>): Promise<T> {
    let attempts = 1;
    // A quota error in opening says nothing of the earlier attempt.
    const reopen = (own: number) => this.open(false, () => own === attempts).catch(failAsUnknown);
    const attemptAgain = async (own: number) => attempt(await reopen(own), true);
    try {
      for (;;) {
        try {
          const work = attempts === 1 ? attempt(this.#database!, false) : attemptAgain(attempts);
          return await within(attempts * PATIENCE_MS, work);
        } catch (error) {
          const known = asKnown(error);
          if (known) throw known;
          if (attempts++ === 1) this.#countStalled(1);
          else await sleep(RETRY_PAUSE_MS);
        }
      }
    } finally {
      if (attempts > 1) this.#countStalled(-1);
    }
  }

  async close(wipe: boolean): Promise<void> {
    this.#closed = true;
    this.#database?.close();
    if (wipe) await within(2 * PATIENCE_MS, resultOf(indexedDB.deleteDatabase(this.#name)));
  }

  #countStalled(change: number): void {
    this.stalled += change;
    this.#onStalled();
  }
}
