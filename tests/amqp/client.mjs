// An AMQP client that hides nothing: it sends any method at any time. Only the encoding of methods is amqplib's.
import { once } from "node:events";
import { createConnection } from "node:net";
import defs from "../../node_modules/amqplib/lib/defs.js";
import { Inbox } from "../support/inbox.mjs";

export const PROTOCOL_HEADER = Buffer.from("AMQP\0\0\x09\x01", "latin1");
export const FRAME = { method: 1, header: 2, body: 3, heartbeat: 8 };
const CAPABILITIES = { authentication_failure_close: true, consumer_cancel_notify: true, "connection.blocked": true };
const HAS_CONTENT = ["BasicDeliver", "BasicReturn", "BasicGetOk"];
const IS_REPLY = /(Ok|GetEmpty|ConnectionStart|ConnectionTune)$/;
const BYE = { replyCode: 200, classId: 0, methodId: 0 };

/** @type {(type: number, channel: number, payload: Buffer | number[]) => Buffer} */
export function frame(type, channel, payload) {
  const prefix = Buffer.from([type, channel >> 8, channel, 0, 0, 0, 0]);
  prefix.writeUInt32BE(payload.length, 3);
  return Buffer.concat([prefix, Buffer.from(payload), Buffer.from([0xce])]);
}

/** @type {(channel: number, name: string, fields?: object) => Buffer} */
export const method = (channel, name, fields = {}) => defs.encodeMethod(defs[name], channel, { ...fields });

/**
 * `properties` are fields, or the bytes that encode them.
 * @type {(channel: number, size: number, properties?: object | Buffer) => Buffer}
 */
export function contentHeader(channel, size, properties = {}) {
  const encode = (fields) => defs.encodeProperties(defs.BasicProperties, channel, size, fields);
  if (!Buffer.isBuffer(properties)) return encode(properties);
  return frame(FRAME.header, channel, Buffer.concat([encode({}).subarray(7, 19), properties]));
}

/** The broker's close of a channel or a connection. `during` names the method that it blames. */
export class Closed extends Error {
  constructor(scope, { replyCode, replyText, classId, methodId }) {
    super(replyText);
    const during = classId && methodId ? defs.info((classId << 16) + methodId).name : undefined;
    Object.assign(this, { scope, code: replyCode, during });
  }
}

/**
 * As an `Inbox`, it holds what is no reply: deliveries, confirms and the like. Each has its method's `name` and fields,
 * and a message also `properties`, `rawProperties`, `body` and `text`.
 */
class Channel extends Inbox {
  /** The name of every method that has come, in order. */
  log = [];
  replies = new Inbox("the replies of a channel");
  #unfinished;
  #onClosed;
  /** Resolves with the error that tells why it closed. */
  closed = new Promise((resolve) => (this.#onClosed = resolve));

  constructor(connection, id) {
    super(`channel ${id}`);
    Object.assign(this, { connection, id });
  }

  send(name, fields) {
    this.connection.write(method(this.id, name, fields));
  }

  /** Sends a method and resolves with its reply, or rejects with a `Closed`. */
  call(name, fields) {
    this.send(name, fields);
    return this.reply();
  }

  reply() {
    return this.replies.next().catch((error) => Promise.reject(error.cause ?? error));
  }

  publish(exchange, routingKey, body = "", properties = {}, flags = {}) {
    const [bytes, step] = [Buffer.from(body), this.connection.frameMax - 8];
    this.send("BasicPublish", { exchange, routingKey, ...flags });
    this.connection.write(contentHeader(this.id, bytes.length, properties));
    for (let at = 0; at < bytes.length; at += step) {
      this.connection.write(frame(FRAME.body, this.id, bytes.subarray(at, at + step)));
    }
  }

  close() {
    return this.call(this.id ? "ChannelClose" : "ConnectionClose", BYE);
  }

  /** Resolves once the first `count` publishes are confirmed, with "ack" or "nack" for each. */
  async confirms(count) {
    const outcomes = new Map();
    while (outcomes.size < count) {
      const { name, deliveryTag, multiple } = await this.next();
      for (let tag = deliveryTag; tag > 0 && (multiple || tag === deliveryTag); tag--) {
        if (!outcomes.has(tag)) outcomes.set(tag, name.slice("Basic".length).toLowerCase());
      }
    }
    return Array.from({ length: count }, (_, index) => outcomes.get(index + 1));
  }

  end(error) {
    super.end(error);
    this.replies.end(error);
    this.#onClosed(error);
  }

  receive(type, payload) {
    if (type === FRAME.method) {
      const id = payload.readUInt32BE(0);
      const command = { name: defs.info(id).name, ...defs.decode(id, payload.subarray(4)) };
      if (!HAS_CONTENT.includes(command.name)) return this.#dispatch(command);
      this.#unfinished = { command, pieces: [] };
      return;
    }
    const message = this.#unfinished;
    if (type === FRAME.header) {
      const rawProperties = payload.subarray(12);
      const fields = Object.entries(defs.decode(defs.BasicProperties, rawProperties));
      const properties = Object.fromEntries(fields.filter(([, value]) => value !== undefined));
      Object.assign(message.command, { rawProperties, properties });
      message.missing = Number(payload.readBigUInt64BE(4));
    } else {
      message.pieces.push(payload);
      message.missing -= payload.length;
    }
    if (message.missing > 0) return;
    const [body, frameSizes] = [Buffer.concat(message.pieces), message.pieces.map((piece) => piece.length + 8)];
    this.#dispatch({ ...message.command, body, text: body.toString(), frameSizes });
  }

  #dispatch(command) {
    this.log.push(command.name);
    if (command.name === "ConnectionClose") {
      this.send("ConnectionCloseOk");
      this.end(new Closed("connection", command));
    } else if (command.name === "ChannelClose") {
      this.send("ChannelCloseOk");
      this.end(new Closed("channel", command));
    } else {
      (IS_REPLY.test(command.name) ? this.replies : this).push(command);
    }
  }
}

/** A connection, which is also its channel 0. */
class Connection extends Channel {
  frameMax = 131_072;
  heartBeats = 0;
  /** What has come and is no whole frame. */
  unread = Buffer.alloc(0);
  #channels = new Map([[0, this]]);
  #ended;

  constructor(socket) {
    super(undefined, 0);
    Object.assign(this, { connection: this, socket });
    // A reset shows as the close that follows it.
    socket.on("data", (bytes) => this.#read(bytes)).on("error", () => {});
    this.hungUp = new Promise((resolve) => socket.on("close", resolve)).then(() => this.end(new Error("hung up")));
  }

  /** What is written in one tick goes out together. */
  write(bytes) {
    if (!this.socket.writableCorked) {
      this.socket.cork();
      process.nextTick(() => this.socket.uncork());
    }
    this.socket.write(bytes);
  }

  /** A channel that has not been opened. */
  unopened(id = this.#channels.size) {
    return this.#channels.set(id, new Channel(this, id)).get(id);
  }

  async channel(id) {
    const channel = this.unopened(id);
    await channel.call("ChannelOpen");
    return channel;
  }

  /** Drops the connection without a word, as a client that dies would. */
  destroy() {
    this.socket.destroy();
    return this.hungUp;
  }

  end(error) {
    this.#ended ??= error;
    super.end(this.#ended);
    for (const channel of this.#channels.values()) if (channel !== this) channel.end(this.#ended);
  }

  #read(bytes) {
    let rest = Buffer.concat([this.unread, bytes]);
    for (let end; rest.length >= 7 && (end = 7 + rest.readUInt32BE(3)) < rest.length; rest = rest.subarray(end + 1)) {
      if (rest[0] === FRAME.heartbeat) this.heartBeats++;
      else this.#channels.get(rest.readUInt16BE(1)).receive(rest[0], rest.subarray(7, end));
    }
    this.unread = rest;
  }
}

/** Opens a loopback port and sends nothing. */
export async function open(port) {
  const socket = createConnection(port, "127.0.0.1").setNoDelay();
  await once(socket, "connect");
  return new Connection(socket);
}

/**
 * Opens a port and does the handshake, or rejects with a `Closed`. The broker's offers are kept as `start` and `tune`.
 * Options: `user`, `password`, `virtualHost`, `capabilities`, and fields of `startOk` and `tuneOk`.
 */
export async function connect(port, options = {}) {
  const { user = "guest", password = "guest", virtualHost, capabilities = CAPABILITIES, startOk, tuneOk } = options;
  const connection = await open(port);
  connection.write(PROTOCOL_HEADER);
  connection.start = await connection.reply();
  const login = { clientProperties: { capabilities }, response: Buffer.from(`\0${user}\0${password}`), ...startOk };
  connection.tune = await connection.call("ConnectionStartOk", login);
  const agreed = { ...connection.tune, heartbeat: 0, ...tuneOk };
  connection.frameMax = agreed.frameMax;
  connection.send("ConnectionTuneOk", agreed);
  await connection.call("ConnectionOpen", { virtualHost });
  return connection;
}
