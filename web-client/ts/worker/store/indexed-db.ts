// The IndexedDB store, with the ballast that leaves room for acks when the quota is full.
import { concat, describe, type Bytes } from "../../platform.js";
import type { SharedStatus } from "../../protocol.js";
import { asKnown, Connection, failAsUnknown, Lost, PATIENCE_MS, within } from "./connection.js";
import * as records from "./records.js";
import { JOURNAL, NoRoom, TEMP, type FileId, type Store, type StoredFile } from "./store.js";
import { Stretch } from "./stretch.js";
import { Sweeper } from "./sweeper.js";

/**
 * Joining a block leaves a block of garbage, which Chromium does not count against the quota until it is overdrawn.
 * So the ballast grows by as much, until it matches what a sweep can leave behind.
 */
const MOST_BALLAST_PIECES = 9;

export class IndexedDbStore implements Store {
  readonly #name: string;
  readonly #connection: Connection;
  readonly #sweeper: Sweeper;
  readonly #reportHealth: () => void;
  /** What the last read got beyond its range. The next one mostly begins with it. */
  readonly #surplus = new Stretch();
  /** The journal's last block, which is needed again when it is joined. */
  readonly #openBlock = new Stretch();
  #ballastPieces = 0;
  /** Whether the last append of new messages was refused. */
  #full = false;

  constructor(name: string, onHealth: (health: SharedStatus["store"]) => void) {
    this.#name = name;
    this.#reportHealth = () => onHealth(this.#connection.stalled > 0 ? "degraded" : this.#full ? "full" : "ok");
    this.#connection = new Connection(name, this.#reportHealth);
    this.#sweeper = new Sweeper(name);
  }

  /** Resolves with the files that it has. */
  open(): Promise<StoredFile[]> {
    return within(6 * PATIENCE_MS, this.#prepare()).catch(async (cause: unknown) => {
      await this.close(false);
      throw new Error(`cannot open the IndexedDB database "${this.#name}": ${describe(asKnown(cause) ?? cause)}`);
    });
  }

  async #prepare(): Promise<StoredFile[]> {
    const database = await this.#connection.open(true);
    const files = await records.list(database);
    for (const [kind, number] of files) if (kind === TEMP) await records.remove(database, [kind, number]);
    this.#ballastPieces = await records.countBallast(database);
    return files.filter(([kind]) => kind !== TEMP);
  }

  async append(file: FileId, offset: number, bytes: Bytes, essential: boolean): Promise<void> {
    try {
      await this.#connection.persist(async (database, again) => {
        // The look queues behind the earlier transaction, so that one cannot land afterwards.
        if (again && (await records.extendsPast(database, file, offset))) return;
        if (essential) return this.#appendEssential(database, file, offset, bytes);
        await this.#appendMessages(database, file, offset, bytes);
        this.#setFull(false);
      });
    } catch (error) {
      if (error instanceof NoRoom) {
        if (!essential) this.#setFull(true);
        void this.#sweeper.request();
      }
      throw error;
    }
    if (file[0] === JOURNAL) this.#openBlock.append(file, offset, bytes);
  }

  read(file: FileId, offset: number, length: number): Promise<Bytes> {
    return this.#connection.persist((database) => this.#read(database, file, offset, length));
  }

  async remove(file: FileId): Promise<void> {
    // A removal cannot be refused, so whatever goes wrong it is tried again.
    await this.#connection.persist((database) => records.remove(database, file).catch(failAsUnknown));
    void this.#sweeper.request();
  }

  close(wipe: boolean): Promise<void> {
    this.#sweeper.cancel();
    return this.#connection.close(wipe);
  }

  #setFull(full: boolean): void {
    if (this.#full === full) return;
    this.#full = full;
    this.#reportHealth();
  }

  async #read(database: IDBDatabase, file: FileId, offset: number, length: number): Promise<Bytes> {
    let bytes = this.#openBlock.startingAt(file, offset) ?? this.#surplus.startingAt(file, offset) ?? concat([]);
    if (bytes.length < length) {
      const rest = await records.read(database, file, offset + bytes.length, offset + length);
      bytes = bytes.length > 0 ? concat([bytes, rest]) : rest;
    }
    if (bytes.length < length) throw new Lost("part of it is gone");
    this.#surplus.set(file, offset + length, bytes.subarray(length));
    return bytes.subarray(0, length);
  }

  /** New messages come only after the ballast, so that there is always room to make for their acks. */
  async #appendMessages(database: IDBDatabase, file: FileId, offset: number, bytes: Bytes): Promise<void> {
    const filled = offset % records.BLOCK_BYTES;
    const joinsBlock = filled > 0 && filled + bytes.length >= records.BLOCK_BYTES;
    const pieces = this.#ballastPieces;
    if (pieces === 0 || (joinsBlock && pieces < MOST_BALLAST_PIECES)) {
      await records.addBallast(database, pieces);
      this.#ballastPieces = pieces + 1;
    }
    const head = joinsBlock ? await this.#read(database, file, offset - filled, filled) : undefined;
    await records.append(database, file, offset, bytes, filled === 0 ? concat([]) : head);
  }

  async #appendEssential(database: IDBDatabase, file: FileId, offset: number, bytes: Bytes): Promise<void> {
    try {
      await records.append(database, file, offset, bytes);
    } catch (error) {
      if (!(asKnown(error) instanceof NoRoom) || this.#ballastPieces === 0) throw error;
      await records.dropBallast(database);
      this.#ballastPieces = 0;
      await records.append(database, file, offset, bytes);
    }
  }
}
