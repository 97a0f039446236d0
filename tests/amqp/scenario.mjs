// Scenarios run on Mantou. All but those marked otherwise also hold on RabbitMQ, which is where their expected values
// come from. docs/testing.md says how to run them there.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { after, describe, test } from "node:test";
import { connect as connectStomp, startBroker, until } from "../support/index.mjs";
import { connect, open } from "./client.mjs";

const { AMQP_PEER_PORT, STOMP_PEER_URL } = process.env;
const peer = AMQP_PEER_PORT && { amqpPort: Number(AMQP_PEER_PORT), tcpUrl: STOMP_PEER_URL };

export const PERSISTENT = { deliveryMode: 2 };

/** @type {(messages: { text: string }[]) => string[]} */
export const textsOf = (messages) => messages.map((message) => message.text);

/** Asserts that `actual` has these fields, whatever others it has. `undefined` stands for a missing one. */
export function assertFields(actual, expected) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((name) => [name, actual[name]])), expected);
}

/** Asserts that the broker closes `channel` alone, or its whole connection, with this code and a text that matches. */
async function assertClosed(scope, channel, code, text, during) {
  await assert.rejects(channel.reply(), { scope, code, ...(text && { message: text }), ...(during && { during }) });
}
export const channelCloses = (...expected) => assertClosed("channel", ...expected);
export const connectionCloses = (...expected) => assertClosed("connection", ...expected);

let shared;
after(async () => (await shared)?.kill9());

export const scenarios = (title, define) => describe(title, { concurrency: 4 }, define);

/** Defines a test whose `body` gets a `Stage`. The scenarios of a file share one broker. */
export function scenario(title, body) {
  test(title, async (t) => body(await Stage.on(t, peer || (await (shared ??= startBroker({ amqp: true }))))));
}

/** A scenario that holds on Mantou alone, and has a broker of its own with these options. */
export function mantouScenario(title, options, body) {
  if (peer) return;
  test(title, async (t) => body(await Stage.on(t, await startBroker({ t, amqp: true, ...options }), options.login)));
}

/** One scenario's view of the broker, with an open `channel`. Its names are unique. */
class Stage {
  id = `s${randomBytes(6).toString("hex")}`;
  #names = 0;
  #clients = [];
  #login;

  static async on(t, broker, login) {
    const stage = Object.assign(new Stage(), { t, broker });
    stage.#login = login;
    t.after(() => stage.#clients.forEach((client) => client.destroy()));
    stage.channel = await stage.newChannel();
    return stage;
  }

  name() {
    return `${this.id}.${++this.#names}`;
  }

  /** A connection that has sent nothing. */
  async open() {
    return this.#keep(await open(this.broker.amqpPort));
  }

  async connect(options) {
    return this.#keep(await connect(this.broker.amqpPort, { ...this.#login, ...options }));
  }

  /** A channel on a new connection. */
  async newChannel(options) {
    return (await this.connect(options)).channel();
  }

  async stomp(headers) {
    return this.#keep(await connectStomp(this.broker.tcpUrl, { login: "guest", passcode: "guest", ...headers }));
  }

  /** Declares a queue with these arguments and further fields, and returns its name. */
  async queue(args = {}, fields = {}) {
    return (await this.channel.call("QueueDeclare", { queue: this.name(), arguments: args, ...fields })).queue;
  }

  /** A new queue that holds these bodies. */
  async queueOf(bodies, args, properties) {
    const queue = await this.queue(args);
    await this.fill(queue, bodies, properties);
    return queue;
  }

  /** Declares an exchange, and returns its name. */
  async exchange(type, fields = {}) {
    const exchange = fields.exchange ?? this.name();
    await this.channel.call("ExchangeDeclare", { exchange, type, ...fields });
    return exchange;
  }

  /** A new queue with one binding. */
  async boundQueue(exchange, routingKey = "", args = {}, queueFields = {}) {
    const queue = await this.queue({}, queueFields);
    await this.channel.call("QueueBind", { queue, exchange, routingKey, arguments: args });
    return queue;
  }

  /** Publishes messages, each as `[routingKey, body, properties]`, and waits for their confirms, which it returns. */
  async publish(exchange, messages) {
    const channel = await this.channel.connection.channel();
    await channel.call("ConfirmSelect");
    for (const [key, body = key, properties] of messages) channel.publish(exchange, key, body, properties);
    return channel.confirms(messages.length);
  }

  fill(queue, bodies, properties) {
    const messages = bodies.map((body) => [queue, body, properties]);
    return this.publish("", messages);
  }

  /** The numbers of ready messages and of consumers. */
  async counts(queue, channel = this.channel) {
    const { messageCount, consumerCount } = await channel.call("QueueDeclare", { queue, passive: true });
    return [messageCount, consumerCount];
  }

  holds(queue, count) {
    return until(async () => (await this.counts(queue))[0] === count, `${queue} to hold ${count} messages`);
  }

  /** Whether there is a `Queue` or an `Exchange` of this name. */
  async exists(kind, name) {
    const channel = await this.channel.connection.channel();
    const declared = channel.call(`${kind}Declare`, { queue: name, exchange: name, passive: true });
    return declared.then(Boolean, (error) => error.code !== 404);
  }

  /** Takes all the ready messages of a queue. */
  async takeAll(queue) {
    const get = () => this.channel.call("BasicGet", { queue, noAck: true });
    const messages = [];
    for (let message; (message = await get()).body;) messages.push(message);
    return messages;
  }

  async drain(queue) {
    return textsOf(await this.takeAll(queue));
  }

  /** Starts a consumer on a new connection, and returns its channel. */
  async consume(queue, { prefetchCount, ...fields } = {}, options = {}) {
    const channel = await this.newChannel(options);
    if (prefetchCount) await channel.call("BasicQos", { prefetchCount });
    const { consumerTag } = await channel.call("BasicConsume", { queue, ...fields });
    return Object.assign(channel, { consumerTag });
  }

  /** Takes all that has come to `channel`, once `queue` has had two round trips in which to send more. */
  async arrived(channel, queue) {
    await this.counts(queue, channel);
    await this.counts(queue, channel);
    return channel.frames.splice(0);
  }

  /** Asserts that a method closes a new channel, and no more, with this code and text. */
  async refuses(name, fields, code, text, connection = this.channel.connection) {
    const channel = await connection.channel();
    channel.send(name, fields);
    await channelCloses(channel, code, text, name);
  }

  /** Asserts the same of a publish. */
  async refusesToPublish([exchange, key, body, properties], code, text, connection = this.channel.connection) {
    const channel = await connection.channel();
    channel.publish(exchange, key, body, properties);
    await channelCloses(channel, code, text, "BasicPublish");
  }

  /** Kills the broker under its clients, and starts it again. */
  async crash(changes) {
    await this.broker.kill9();
    await this.broker.start(changes);
    this.channel = await this.newChannel();
  }

  #keep(client) {
    this.#clients.push(client);
    return client;
  }
}
