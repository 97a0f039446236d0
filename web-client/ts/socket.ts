// A WebSocket look-alike whose other end is the tab's broker.
import type { Attachment } from "./attachment.js";
import { concat, nextTask, toBytes, toSocketData } from "./platform.js";
import type { Connection } from "./session.js";
import type { StompSocket } from "./types.js";

const [CONNECTING, OPEN, CLOSING, CLOSED] = [0, 1, 2, 3];
const [NORMAL_CLOSURE, ABNORMAL_CLOSURE] = [1000, 1006];

export class LocalSocket extends EventTarget implements StompSocket {
  readonly CONNECTING = CONNECTING;
  readonly OPEN = OPEN;
  readonly CLOSING = CLOSING;
  readonly CLOSED = CLOSED;
  readonly url: string;
  readonly protocol = "v12.stomp";
  readonly bufferedAmount = 0;
  readyState = CONNECTING;
  binaryType = "arraybuffer";
  onopen: StompSocket["onopen"] = null;
  onmessage: StompSocket["onmessage"] = null;
  onclose: StompSocket["onclose"] = null;
  onerror: StompSocket["onerror"] = null;

  #connection?: Connection;
  #unsent: Uint8Array[] = [];

  constructor(attachment: Attachment, name: string) {
    super();
    this.url = `mantou:${name}`;
    this.addEventListener("open", (event) => this.onopen?.(event));
    this.addEventListener("message", (event) => this.onmessage?.(event as MessageEvent));
    this.addEventListener("close", (event) => this.onclose?.(event as CloseEvent));
    void nextTask().then(() => attachment.whenSettled(() => this.#open(attachment)));
  }

  #open(attachment: Attachment): void {
    if (this.readyState !== CONNECTING) return;
    const peer = {
      receive: (piece: Uint8Array) => this.dispatchEvent(new MessageEvent("message", { data: toSocketData(piece) })),
      closed: () => this.#closed(ABNORMAL_CLOSURE),
    };
    this.#connection = attachment.connect(peer, true);
    if (!this.#connection) return this.#closed(ABNORMAL_CLOSURE);
    this.readyState = OPEN;
    this.dispatchEvent(new Event("open"));
  }

  send(data: string | ArrayBufferLike | ArrayBufferView): void {
    if (this.readyState === CONNECTING) throw new DOMException("the socket is still connecting", "InvalidStateError");
    if (this.readyState === OPEN && this.#unsent.push(toBytes(data)) === 1) queueMicrotask(() => this.#flush());
  }

  #flush(): void {
    const bytes = concat(this.#unsent.splice(0));
    if (bytes.length > 0) this.#connection?.send(bytes);
  }

  close(): void {
    if (this.readyState >= CLOSING) return;
    this.readyState = CLOSING;
    this.#flush();
    this.#connection?.close();
    void nextTask().then(() => this.#closed(NORMAL_CLOSURE));
  }

  #closed(code: number): void {
    this.readyState = CLOSED;
    this.dispatchEvent(Object.assign(new Event("close"), { code, reason: "", wasClean: code === NORMAL_CLOSURE }));
  }
}
