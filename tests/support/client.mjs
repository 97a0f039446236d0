// A raw STOMP client that hides nothing: no reconnection, no heart-beats and no acks of its own.
import { isUtf8 } from "node:buffer";
import { once } from "node:events";
import { createConnection } from "node:net";
import { connect as connectTls } from "node:tls";
import WebSocket from "ws";
import { encodeFrame, FrameParser } from "./frames.mjs";
import { Inbox } from "./inbox.mjs";
import { PATIENCE_MS } from "./system.mjs";

/** An ERROR frame, as a rejection: `frame`, `headers`, `code`, and a `message` with both its header and its body. */
export class StompError extends Error {
  constructor(frame) {
    super(`${frame.headers.message} ${frame.text}`.trim());
    Object.assign(this, { frame, headers: frame.headers, code: frame.headers.code });
  }
}

/**
 * Opens a `tcp:`, `tls:`, `ws:` or `wss:` URL and sends nothing. Options: `protocols`, `binary` (send only binary
 * WebSocket messages), and whatever `ws` or `node:tls` takes, such as `origin`, `headers` and `ca`.
 */
export async function open(url, { protocols = ["v12.stomp"], binary = false, ...options } = {}) {
  const { protocol, hostname: host, port } = new URL(url);
  if (protocol.startsWith("ws")) {
    const socket = new WebSocket(url, protocols, options);
    const write = (bytes) => socket.send(bytes, { binary: binary || !isUtf8(bytes) });
    const client = new Client(socket, "message", write, () => socket.terminate());
    await once(socket, "open");
    return client;
  }
  const secure = protocol === "tls:";
  const socket = (secure ? connectTls : createConnection)({ host, port: Number(port), ...options }).setNoDelay();
  const client = new Client(socket, "data", (bytes) => socket.write(bytes), () => socket.destroy());
  await once(socket, secure ? "secureConnect" : "connect");
  return client;
}

/** Opens `url` and sends CONNECT with `headers`. Rejects with a `StompError` if it is refused. */
export async function connect(url, headers = {}, options = {}) {
  const client = await open(url, options);
  client.frame("CONNECT", { "accept-version": "1.2", host: "/", ...headers });
  const reply = await client.next();
  if (reply.command === "CONNECTED") return Object.assign(client, { connected: reply.headers });
  client.destroy();
  throw new StompError(reply);
}

/** The messages that wait in a queue, left where they are. */
export async function browse(client, queue) {
  const subscription = await client.subscribe(queue, { browser: "true" });
  const messages = [];
  for (let frame = await subscription.next(); frame.headers.browser !== "end"; frame = await subscription.next()) {
    messages.push(frame);
  }
  await subscription.unsubscribe();
  return messages;
}

export const bodiesIn = async (client, queue) => (await browse(client, queue)).map((frame) => frame.text);

/** The messages of one subscription: `next()`, `take(n)`, `texts(n)`, and `frames` for those not yet taken. */
class Subscription extends Inbox {
  constructor(client, id) {
    super(`subscription ${id}`);
    Object.assign(this, { client, id });
  }

  unsubscribe(headers) {
    return this.client.request("UNSUBSCRIBE", { id: this.id, ...headers });
  }
}

/**
 * Every verb asks for a receipt and resolves with it, or rejects with a `StompError`; `frame` and `write` do not wait.
 * As an `Inbox`, the client holds the frames that no verb or subscription was waiting for.
 */
class Client extends Inbox {
  /** The last ERROR, as a `StompError`. */
  error;
  isClosed = false;
  #parser = new FrameParser();
  #receipts = new Map();
  #subscriptions = new Map();
  #unsent = [];
  #ids = 0;
  #write;
  #destroy;
  #stall;

  constructor(socket, event, write, destroy) {
    super("the connection");
    this.socket = socket;
    this.#write = write;
    this.#destroy = destroy;
    socket.on(event, (bytes) => this.#parser.push(bytes).forEach((frame) => this.#receive(frame)));
    // A reset shows as the close that follows it.
    socket.on("error", () => {});
    /** Resolves when the connection has closed. */
    this.closed = new Promise((resolve) => socket.on("close", resolve)).then(() => this.#onClose());
  }

  get heartBeats() {
    return this.#parser.heartBeats;
  }

  /** Writes raw bytes or text now, as one TCP write or one WebSocket message. */
  write(data) {
    this.#flush();
    this.#write(Buffer.from(data));
  }

  /** Sends a frame. Those of one tick are written together. */
  frame(command, headers, body) {
    const count = this.#unsent.push(encodeFrame(command, headers, body, this.#parser.version));
    if (count === 1) process.nextTick(() => this.#flush());
    if (count === 256) this.#flush();
  }

  /** Sends a frame and waits for its receipt. */
  request(command, headers = {}, body = "") {
    if (this.isClosed) return Promise.reject(this.#closeReason());
    const receipt = String(headers.receipt ?? `r${++this.#ids}`);
    this.frame(command, { ...headers, receipt }, body);
    if (this.#receipts.size === 0) this.#watchForStall();
    return new Promise((resolve, reject) => this.#receipts.set(receipt, { resolve, reject }));
  }

  send(destination, body = "", headers = {}) {
    return this.request("SEND", { destination, ...headers }, body);
  }

  /** Sends each body, with a receipt for the last one only. `headers` may be a function of the index. */
  sendAll(destination, bodies, headers = {}) {
    const headersOf = typeof headers === "function" ? headers : () => headers;
    const last = bodies.length - 1;
    for (let i = 0; i < last; i++) this.frame("SEND", { destination, ...headersOf(i) }, bodies[i]);
    return this.send(destination, bodies[last], headersOf(last));
  }

  /** Resolves with a `Subscription`. */
  async subscribe(destination, headers = {}) {
    const subscription = this.listen(headers.id ?? `s${++this.#ids}`);
    await this.request("SUBSCRIBE", { destination, id: subscription.id, ...headers });
    return subscription;
  }

  /** Collects the messages of the subscription `id`, without sending anything. */
  listen(id) {
    const subscription = new Subscription(this, String(id));
    this.#subscriptions.set(subscription.id, subscription);
    return subscription;
  }

  ack(message, headers) {
    return this.request("ACK", { ...this.ackHeaders(message), ...headers });
  }

  nack(message, headers) {
    return this.request("NACK", { ...this.ackHeaders(message), ...headers });
  }

  /** The headers that name `message` in this connection's version of STOMP. */
  ackHeaders({ headers }) {
    if (this.#parser.version === "1.2") return { id: headers.ack };
    return { "message-id": headers["message-id"], subscription: headers.subscription };
  }

  /** Says DISCONNECT, waits for its receipt, and closes. */
  async disconnect() {
    await this.request("DISCONNECT");
    await this.destroy();
  }

  /** Drops the connection without a word, as a client that dies would. */
  destroy() {
    this.#flush();
    this.#destroy();
    return this.closed;
  }

  #flush() {
    if (this.#unsent.length > 0) this.#write(Buffer.concat(this.#unsent.splice(0)));
  }

  #receive(frame) {
    const { command, headers } = frame;
    if (command === "MESSAGE" && this.#subscriptions.has(headers.subscription)) {
      return this.#subscriptions.get(headers.subscription).push(frame);
    }
    if (command === "ERROR") this.error = new StompError(frame);
    const waiting = this.#receipts.get(headers["receipt-id"]);
    if (!waiting || command === "MESSAGE") return this.push(frame);
    this.#receipts.delete(headers["receipt-id"]);
    if (this.#receipts.size === 0) clearTimeout(this.#stall);
    else this.#stall.refresh();
    if (command === "ERROR") waiting.reject(this.error);
    else waiting.resolve(frame);
  }

  #watchForStall() {
    const stalled = () => this.#failReceipts(new Error("timed out waiting for a receipt", { cause: this.error }));
    // Longer than a producer waits at a limit, so that its ERROR comes first.
    this.#stall = setTimeout(stalled, 2 * PATIENCE_MS);
  }

  #failReceipts(error) {
    clearTimeout(this.#stall);
    for (const { reject } of this.#receipts.values()) reject(error);
    this.#receipts.clear();
  }

  #closeReason() {
    return this.error ?? new Error("the connection closed");
  }

  #onClose() {
    this.isClosed = true;
    this.#failReceipts(this.#closeReason());
    for (const inbox of [this, ...this.#subscriptions.values()]) inbox.end(this.#closeReason());
  }
}
