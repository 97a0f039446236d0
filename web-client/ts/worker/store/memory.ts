// A store that forgets, for tests in Node.
import { concat, type Bytes } from "../../platform.js";
import type { FileId, Store } from "./store.js";

export class MemoryStore implements Store {
  readonly #files = new Map<string, Bytes[]>();

  async append(file: FileId, offset: number, bytes: Bytes): Promise<void> {
    if (offset === 0) this.#files.set(String(file), []);
    this.#files.get(String(file))!.push(bytes);
  }

  async read(file: FileId, offset: number, length: number): Promise<Bytes> {
    const parts = this.#files.get(String(file))!;
    if (parts.length > 1) parts.push(concat(parts.splice(0)));
    return parts[0].subarray(offset, offset + length);
  }

  async remove(file: FileId): Promise<void> {
    this.#files.delete(String(file));
  }

  async close(): Promise<void> {
    this.#files.clear();
  }
}
