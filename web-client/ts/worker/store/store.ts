// What the core asks of a store: a few numbered, append-only files. `mantou_core::store` states the contract.
import type { Bytes } from "../../platform.js";

/** The index of a kind in the core's `FileKind::ALL`. */
export const JOURNAL = 0;
export const COMPACTED = 1;
export const TEMP = 3;

export type FileId = [kind: number, number: number];
export type StoredFile = [...FileId, length: number];

/** There is no room, and nothing of the append was kept. Any other error stops the broker. */
export class NoRoom extends Error {}

export interface Store {
  /** Only an `essential` append may use the room that is kept back. */
  append(file: FileId, offset: number, bytes: Bytes, essential: boolean): Promise<void>;
  read(file: FileId, offset: number, length: number): Promise<Bytes>;
  remove(file: FileId): Promise<void>;
  /** Lets go of the store, and deletes what it holds if `wipe` is set. */
  close(wipe: boolean): Promise<void>;
}
