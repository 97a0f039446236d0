// As much of a WebSocket as a client uses, for Node 20, which has none. It spares the package a dependency.
import { concat, encoder, ignore } from "./platform.js";

/** The little of Node's own API that is used here. */
interface Stream {
  on(event: string, listener: (data: Uint8Array) => void): Stream;
  write(bytes: Uint8Array): void;
  setNoDelay(): void;
  destroy(): void;
}
interface Request {
  on(event: "upgrade", listener: (response: unknown, stream: Stream, early: Uint8Array) => void): Request;
  on(event: string, listener: () => void): Request;
  destroy(): void;
}
declare const process: { getBuiltinModule(name: string): { get(url: string, options: object): Request } };

const [BINARY, CLOSE, PING, PONG] = [2, 8, 9, 10];
/** The top bit of a header's first byte ends a message, and that of its second announces a mask. */
const [FINAL, MASKED] = [0x80, 0x80];
/** In place of a length, these say that it follows in two bytes or in eight. */
const [LENGTH_16, LENGTH_64] = [126, 127];

const randomBytes = (count: number) => crypto.getRandomValues(new Uint8Array(count));

export class NodeSocket {
  binaryType = "arraybuffer";
  onopen: (() => void) | null = null;
  onmessage: ((event: MessageEvent) => void) | null = null;
  onerror: (() => void) | null = null;
  onclose: (() => void) | null = null;

  readonly #request: Request;
  #stream?: Stream;
  /** What has arrived of the next frame, and how much it takes before that is worth another look. */
  #chunks: Uint8Array[] = [];
  #missing = 0;
  #fragments: Uint8Array[] = [];

  constructor(url: string, protocol: string) {
    const headers = {
      connection: "Upgrade",
      upgrade: "websocket",
      "sec-websocket-version": 13,
      "sec-websocket-protocol": protocol,
      "sec-websocket-key": btoa(String.fromCharCode(...randomBytes(16))),
    };
    const [failed, closed] = [() => this.onerror?.(), () => this.onclose?.()];
    this.#request = process
      .getBuiltinModule(url.startsWith("wss") ? "https" : "http")
      .get(url.replace("ws", "http"), { headers, agent: false })
      .on("error", failed)
      .on("response", failed)
      .on("upgrade", (_, stream, early) => {
        this.#stream = stream.on("error", ignore).on("end", closed).on("close", closed);
        stream.on("data", (chunk) => this.#receive(chunk)).setNoDelay();
        this.onopen?.();
        this.#receive(early);
      });
  }

  send(data: string | Uint8Array, opcode = BINARY): void {
    const payload = typeof data === "string" ? encoder.encode(data) : data;
    const { length } = payload;
    const lengthBytes = length < LENGTH_16 ? 0 : length < 1 << 16 ? 2 : 8;
    const [mask, start] = [randomBytes(4), 6 + lengthBytes];
    const frame = new Uint8Array(start + length);
    frame.set([FINAL | opcode, MASKED | (lengthBytes === 0 ? length : lengthBytes === 2 ? LENGTH_16 : LENGTH_64)]);
    for (let at = 1 + lengthBytes, rest = length; at > 1; rest >>>= 8) frame[at--] = rest;
    frame.set(mask, start - 4);
    for (let at = 0; at < length; at++) frame[start + at] = payload[at] ^ mask[at & 3];
    this.#stream!.write(frame);
  }

  /** At once, since an orderly close would wait for a server that may be gone. */
  close(): void {
    (this.#stream ?? this.#request).destroy();
  }

  #receive(chunk: Uint8Array): void {
    this.#chunks.push(chunk);
    if ((this.#missing -= chunk.length) > 0) return;
    let bytes = concat(this.#chunks);
    for (; bytes.length >= 2; this.#missing = 0) {
      const start = bytes[1] === LENGTH_64 ? 10 : bytes[1] === LENGTH_16 ? 4 : 2;
      if (bytes.length < start) break;
      const end = start + (start === 2 ? bytes[1] : bytes.subarray(2, start).reduce((high, low) => high * 256 + low));
      if ((this.#missing = end - bytes.length) > 0) break;
      this.#handle(bytes[0], bytes.subarray(start, end));
      bytes = bytes.subarray(end);
    }
    this.#chunks = [bytes];
  }

  #handle(first: number, payload: Uint8Array): void {
    const opcode = first & 0x0f;
    if (opcode === CLOSE) this.onclose?.();
    if (opcode === PING) this.send(payload, PONG);
    if (opcode > BINARY) return;
    this.#fragments.push(payload);
    if (first & FINAL) this.onmessage?.({ data: concat(this.#fragments.splice(0)).buffer } as MessageEvent);
  }
}
