import { PATIENCE_MS } from "./system.mjs";

/** Frames that have arrived, for a test to take in order. One caller waits at a time. */
export class Inbox {
  /** What has arrived and has not been taken. */
  frames = [];
  #name;
  #ended;
  #wake = () => {};

  constructor(name) {
    this.#name = name;
  }

  push(frame) {
    this.frames.push(frame);
    this.#wake();
  }

  /** Makes a wait for more than has arrived fail with `error`. */
  end(error) {
    this.#ended = error;
    this.#wake();
  }

  /** The next `count` frames. */
  async take(count, timeout = PATIENCE_MS) {
    if (this.frames.length < count && !this.#ended) {
      await new Promise((resolve) => {
        const timer = setTimeout(resolve, timeout);
        this.#wake = () => {
          if (this.frames.length < count && !this.#ended) return;
          clearTimeout(timer);
          resolve();
        };
      });
    }
    if (this.frames.length >= count) return count === 1 ? [this.frames.shift()] : this.frames.splice(0, count);
    const why = this.#ended?.message ?? "timed out";
    throw new Error(`${this.#name} got ${this.frames.length} of ${count} frames: ${why}`, { cause: this.#ended });
  }

  async next(timeout) {
    return (await this.take(1, timeout))[0];
  }

  /** The bodies of the next `count` frames, as text. */
  async texts(count, timeout) {
    return (await this.take(count, timeout)).map((frame) => frame.text);
  }
}
