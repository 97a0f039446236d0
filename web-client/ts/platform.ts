// Small helpers over what pages, workers and Node all have.

/** A promise with its two ends. */
export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(reason: unknown): void;
}

export function defer<T = void>(): Deferred<T> {
  let resolve!: (value: T) => void;
  let reject!: (reason: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

export function ignore(): void {}

export const sleep = (delayMs: number) => new Promise((resolve) => setTimeout(resolve, delayMs));

/** How long a tab, which may be frozen, can hold up the others. */
const TAB_PATIENCE_MS = 1000;

/** Waits for something from each of several tabs, but not for long. */
export async function allOrTimeout(promises: Promise<void>[]): Promise<void> {
  await Promise.race([Promise.all(promises), sleep(TAB_PATIENCE_MS)]);
}

let ticker: MessageChannel | undefined;
const waitingForTask: (() => void)[] = [];

/** Resolves in a later task. Unlike a timer, this is not slowed down in a hidden tab. */
export function nextTask(): Promise<void> {
  const { port1, port2 } = (ticker ??= new MessageChannel());
  port1.onmessage ??= () => {
    waitingForTask.shift()?.();
    // A port with a listener would keep Node running.
    if (waitingForTask.length === 0) port1.onmessage = null;
  };
  port2.postMessage(null);
  return new Promise((resolve) => waitingForTask.push(resolve));
}

/** 96 random bits, as characters that need no escape in a header or a selector. */
export function randomId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(12));
  return btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_");
}

/** Takes a Web Lock, and resolves with the function that gives it back. */
export function holdLock(name: string): Promise<() => void> {
  return new Promise((resolve, reject) => {
    navigator.locks.request(name, () => new Promise<void>((release) => resolve(release))).catch(reject);
  });
}

/** Resolves once nobody holds a Web Lock, which is how the end of a tab or worker shows. Aborting leaves it pending. */
export function lockReleased(name: string, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    navigator.locks.request(name, { mode: "shared", signal }, () => resolve()).catch(ignore);
  });
}

export const encoder = new TextEncoder();
export const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const strictDecoder = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });

/** Frames as STOMP puts them in a WebSocket message: text if they are UTF-8, or else binary. */
export function toSocketData(bytes: Uint8Array): string | ArrayBuffer {
  try {
    return strictDecoder.decode(bytes);
  } catch {
    return bytes.slice().buffer;
  }
}

const POOL_BYTES = 64 << 10;
let pool = new Uint8Array(0);
let poolUsed = 0;

/** A copy of text or binary data, as bytes. Small copies share a buffer, since making one costs more than copying. */
export function toBytes(data: string | ArrayBufferLike | ArrayBufferView): Uint8Array {
  if (typeof data === "string") return encoder.encode(data);
  const bytes = data instanceof Uint8Array ? data : viewOf(data);
  if (bytes.length > POOL_BYTES / 8) return new Uint8Array(bytes);
  if (poolUsed + bytes.length > pool.length) [pool, poolUsed] = [new Uint8Array(POOL_BYTES), 0];
  pool.set(bytes, poolUsed);
  return pool.subarray(poolUsed, (poolUsed += bytes.length));
}

function viewOf(data: ArrayBufferLike | ArrayBufferView): Uint8Array {
  return ArrayBuffer.isView(data)
    ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
    : new Uint8Array(data);
}

export type Bytes = Uint8Array<ArrayBuffer>;

/** The parts in a new array. */
export function concat(parts: Uint8Array[]): Bytes {
  const whole = new Uint8Array(parts.reduce((length, part) => length + part.length, 0));
  let filled = 0;
  for (const part of parts) {
    whole.set(part, filled);
    filled += part.length;
  }
  return whole;
}

export const describe = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** First in, first out. An array's own `shift` copies all the rest once it is long. */
export class Queue<T> {
  #items: T[] = [];
  #head = 0;

  get length(): number {
    return this.#items.length - this.#head;
  }

  get first(): T | undefined {
    return this.#items[this.#head];
  }

  get last(): T | undefined {
    return this.#items.at(-1);
  }

  push(item: T): void {
    this.#items.push(item);
  }

  shift(): T | undefined {
    const item = this.#items[this.#head];
    if (++this.#head * 2 >= this.#items.length) this.#items = this.takeAll();
    return item;
  }

  toArray(): T[] {
    return this.#items.slice(this.#head);
  }

  takeAll(): T[] {
    const all = this.toArray();
    this.#items = [];
    this.#head = 0;
    return all;
  }

  prepend(items: T[]): void {
    this.#items = items.concat(this.takeAll());
  }
}
