// A store that forgets, for tests in Node.
import { concat, type Bytes, type FileId, type Store } from "./store.js";

export class MemoryStore implements Store {
  readonly #files = new Map<string, Bytes[]>();

  async append(file: FileId, offset: number, bytes: Bytes): Promise<void> {
    if (offset === 0) this.#files.set(String(file), []);
    this.#files.get(String(file))!.push(bytes);
  }

  async read(file: FileId, offset: number, length: number): Promise<Bytes> {
    const whole = concat(this.#files.get(String(file))!);
    this.#files.set(String(file), [whole]);
    return whole.subarray(offset, offset + length);
  }

  async remove(file: FileId): Promise<void> {
    this.#files.delete(String(file));
  }

  async close(): Promise<void> {
    this.#files.clear();
  }
}
