// Scenarios run on Mantou. Each names the other brokers that it holds on, which is where its expected values come from.
// docs/testing.md says how to run them there.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { describe, test } from "node:test";
import { connect, open, startBroker, StompError } from "../support/index.mjs";

const { STOMP_PEER: peer, STOMP_PEER_URL, STOMP_PEER_WS_URL } = process.env;

export const EVERYWHERE = { peers: ["activemq", "rabbitmq"] };
export const LIKE_ACTIVEMQ = { peers: ["activemq"] };
export const LIKE_RABBITMQ = { peers: ["rabbitmq"] };
export const MANTOU_ONLY = { peers: [] };

export const LOGIN = { login: "guest", passcode: "guest" };
export const PERSISTENT = { persistent: true };
/** For a message that must not wait for a slow disk, during which it could expire. */
export const AT_ONCE = { persistent: false };
export const INDIVIDUAL = { ack: "client-individual" };
export const SMALL_MEMORY = '[limits]\nmemory = "4 MiB"\n';
/** Sent after the messages in question, to show without a wait that no others came. */
const END = "the end";

export const prefetch = (count) => ({ ...INDIVIDUAL, "prefetch-count": count, "activemq.prefetchSize": count });
export const textsOf = (messages) => messages.map((message) => message.text);
export const withConfig = (config) => ({ ...MANTOU_ONLY, config });

/** Asserts that a frame has these headers, whatever others it has. `undefined` stands for a missing one. */
export function assertHeaders({ headers }, expected) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, headers[name]])), expected);
}

export const scenarios = (title, define) => describe(title, { concurrency: 4 }, define);

/** Defines a test whose `body` gets a `Stage` with a broker of its own, or with the peer. */
export function scenario(title, { peers, config, interlude }, body) {
  if (peer && !peers.includes(peer)) return;
  test(title, async (t) => {
    const broker = peer ? { tcpUrl: STOMP_PEER_URL, wsUrl: STOMP_PEER_WS_URL } : await startBroker({ t, config });
    await body(new Stage(t, broker, interlude));
  });
}

/** A scenario that calls `interlude()`. It runs three times: as it is, with a crash there, and with memory full. */
export function lastingScenario(title, options, body) {
  scenario(title, options, body);
  if (peer) return;
  scenario(`${title}, across kill -9`, { ...options, interlude: (stage) => stage.crash() }, body);
  const onDisk = { ...options, config: SMALL_MEMORY + (options.config ?? ""), interlude: overflowMemory };
  scenario(`${title}, with memory full`, onDisk, async (stage) => {
    // Before as well as after, so that its messages are on disk whether the old or the new ones leave memory.
    await overflowMemory(stage);
    await body(stage);
  });
}

const overflowMemory = (stage) => stage.send("/queue/ballast", Array(80).fill(Buffer.alloc(64 << 10)));

/** One scenario's view of the broker. Its names are unique, since a peer keeps what earlier runs left. */
class Stage {
  id = `s${randomBytes(6).toString("hex")}`;
  queue = `/queue/${this.id}`;
  topic = `/topic/${this.id}`;
  deadLetterQueue = peer === "activemq" ? "/queue/ActiveMQ.DLQ" : "/queue/DLQ";
  #clients = [];
  #producer;
  #interlude;

  constructor(t, broker, interlude) {
    this.broker = broker;
    this.#interlude = interlude;
    this.atEnd = (cleanUp) => t.after(cleanUp);
    this.atEnd(() => this.#dropClients());
  }

  async connect(headers, url = this.broker.tcpUrl) {
    return this.#keep(await connect(url, { ...LOGIN, ...headers }));
  }

  /** A TCP connection that has sent nothing. */
  async open() {
    return this.#keep(await open(this.broker.tcpUrl));
  }

  /** Sends one body, or a list of them, and waits for the receipt. `headers` may be a function of the index. */
  async send(destination, bodies, headers) {
    this.#producer ??= this.connect();
    await (await this.#producer).sendAll(destination, Array.isArray(bodies) ? bodies : [bodies], headers);
  }

  /** Subscribes on a new connection. */
  async subscribe(destination, headers, connectHeaders) {
    const subscription = await (await this.connect(connectHeaders)).subscribe(destination, headers);
    return Object.assign(subscription, { destination });
  }

  /** The bodies of all that `subscription` still gets. A message to `destination` with `headers` must reach it. */
  async rest(subscription, destination = subscription.destination, headers = {}) {
    await this.send(destination, END, { priority: 0, ...headers });
    const texts = [];
    for (let message; (message = await subscription.next()).text !== END;) texts.push(message.text);
    return texts;
  }

  /** Consumes all that a queue holds, and returns the bodies. */
  async drain(queue) {
    const subscription = await this.subscribe(queue);
    const texts = await this.rest(subscription);
    await subscription.client.disconnect();
    return texts;
  }

  /** Sends a frame on a new connection, or on `client`, and returns the ERROR that answers it. */
  async refusal(command, headers, body, client) {
    client ??= await this.connect();
    client.frame(command, headers, body);
    return errorOf(client);
  }

  /** Disconnects every client. In a `lastingScenario`, this is where the broker crashes or its memory fills. */
  async interlude() {
    await Promise.all(
      this.#clients.filter((client) => !client.isClosed && !client.error).map((client) => client.disconnect()),
    );
    this.#dropClients();
    await this.#interlude?.(this);
  }

  /** Kills the broker under its clients, and starts it again. */
  async crash(changes) {
    await this.broker.kill9();
    this.#dropClients();
    await this.broker.start(changes);
  }

  #dropClients() {
    for (const client of this.#clients.splice(0)) client.destroy();
    this.#producer = undefined;
  }

  #keep(client) {
    this.#clients.push(client);
    return client;
  }
}

/** The next frame of `client`, which must be an ERROR. */
export async function errorOf(client) {
  const frame = await client.next();
  assert.equal(frame.command, "ERROR");
  return new StompError(frame);
}
