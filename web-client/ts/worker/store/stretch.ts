// A stretch of one file that is kept in memory, to spare a transaction.
// Stored bytes never change, so it cannot go stale.
import type { Bytes } from "../../platform.js";
import { BLOCK_BYTES } from "./records.js";
import type { FileId } from "./store.js";

export class Stretch {
  #file?: FileId;
  #start = 0;
  #bytes = new Uint8Array(0);

  set(file: FileId, start: number, bytes: Bytes): void {
    this.#file = file;
    this.#start = start;
    this.#bytes = bytes;
  }

  /** What it has of a file from `offset` on. */
  startingAt([kind, number]: FileId, offset: number): Bytes | undefined {
    const skipped = offset - this.#start;
    const has = this.#file?.[0] === kind && this.#file[1] === number && skipped >= 0 && skipped <= this.#bytes.length;
    return has ? this.#bytes.subarray(skipped) : undefined;
  }

  /** Follows an append, keeping only what is in the file's last block. */
  append(file: FileId, offset: number, bytes: Bytes): void {
    const end = offset + bytes.length;
    const start = Math.max(offset, end - (end % BLOCK_BYTES));
    if (start % BLOCK_BYTES === 0 || this.startingAt(file, start)?.length !== 0) {
      this.set(file, start, new Uint8Array(new ArrayBuffer(BLOCK_BYTES), 0, 0));
    }
    this.#bytes = new Uint8Array(this.#bytes.buffer, 0, end - this.#start);
    this.#bytes.set(bytes.subarray(start - offset), start - this.#start);
  }
}
