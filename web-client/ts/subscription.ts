// Subscriptions: with a handler, or as a stream.
import { MantouError } from "./errors.js";
import { headerLines, type Frame, type OutgoingFrame } from "./frames.js";
import { Delivery, type Client } from "./message.js";
import { defer, describe, ignore, nextTask, Queue, type Deferred } from "./platform.js";
import { TAB_DURABLE_PREFIX } from "./protocol.js";
import { requireText } from "./publisher.js";
import { mirrorReceipt, type Operation, type Receiver } from "./session.js";
import type { Handler, Message, MessageStream, SubscribeOptions, Subscription } from "./types.js";

/** How long handlers may run before the page gets a turn, and their acks are sent. */
const TIME_SLICE_MS = 8;

const RESERVED = new Set(["ack", "destination", "id", "mirror-receipt", "receipt"]);

/** With one of these headers, the caller has its own idea of where a topic's messages are kept. */
const OWN_DURABILITY = [
  "x-queue-name",
  "durable",
  "persistent",
  "durable-subscription-name",
  "activemq.subscriptionName",
];

export const durableHeaders = (name: string) => headerLines({ "durable-subscription-name": name, shared: true });

function requireCount(value: number | undefined, what: string): void {
  if (value !== undefined && !(Number.isSafeInteger(value) && value > 0)) {
    throw new MantouError("invalid", `${what} must be a whole number of at least 1, not ${String(value)}`);
  }
}

/** What both kinds of subscription do: subscribe, again after each reconnection, and keep what arrives. */
export abstract class Consumer implements Subscription, Receiver {
  readonly destination: string;
  protected readonly client: Client;
  protected readonly manualAck: boolean;
  protected closing?: Promise<void>;
  readonly #id: string;
  readonly #subscribe: OutgoingFrame;
  readonly #unsubscribe: OutgoingFrame;
  readonly #signal?: AbortSignal;
  readonly #mirrored = defer();
  /** A new queue for each connection, since a connection's messages end with it. */
  #waiting = new Queue<Delivery>();
  #established = false;
  #sliceEnd = 0;
  #yielding?: Promise<void>;

  constructor(client: Client, destination: string, options: SubscribeOptions) {
    const { durable, selector, prefetch, ack = "auto", retained, headers, signal } = options;
    requireText(destination, "a destination");
    if (durable !== undefined) requireText(durable, "a durable name");
    requireCount(prefetch, "prefetch");
    if (ack !== "auto" && ack !== "manual") throw new MantouError("invalid", 'ack must be "auto" or "manual"');
    this.client = client;
    this.destination = destination;
    this.manualAck = ack === "manual";
    this.#signal = signal;
    this.#id = client.session.newId();
    this.#mirrored.promise.catch(ignore);

    const wishes = { selector, "prefetch-count": prefetch, "mantou-retained": retained };
    let lines = headerLines({ id: this.#id, destination, ...wishes });
    lines += `ack:client-individual\nmirror-receipt:${mirrorReceipt(this.#id)}\n${headerLines(headers, RESERVED)}`;
    this.#unsubscribe = { command: "UNSUBSCRIBE", headers: `id:${this.#id}\n` };
    const isTopic = /^\/(topic|exchange)\//.test(destination);
    const hasOwnDurability = OWN_DURABILITY.some((name) => headers?.[name]);
    if (isTopic && durable !== undefined) {
      lines += `${durableHeaders(durable)}activemq.exclusive:true\n`;
    } else if (isTopic && !client.session.isRemote && !destination.includes(",") && !hasOwnDurability) {
      // Durable for the life of the tab, so that it misses nothing when the broker moves to another tab.
      const ownName = durableHeaders(`${TAB_DURABLE_PREFIX}${client.tab}~${this.#id}`);
      lines += `${ownName}mirror-plain:true\n`;
      this.#unsubscribe.headers += ownName;
    }
    this.#subscribe = { command: "SUBSCRIBE", headers: lines };
  }

  get mirrored(): Promise<void> {
    return this.#mirrored.promise;
  }

  /** Subscribes. Messages are handed out only after the caller has the subscription, which a handler may use. */
  async start(): Promise<this> {
    const { session } = this.client;
    this.#signal?.throwIfAborted();
    session.receivers.set(this.#id, this);
    this.#signal?.addEventListener("abort", this.#closeOnAbort);
    const subscribed = defer();
    const resolve = () => subscribed.resolve(void (this.#established = true));
    session.submit({ frames: [this.#subscribe], resolve, reject: subscribed.reject });
    this.#yield(subscribed.promise.then(nextTask, ignore));
    await subscribed.promise.catch((error: MantouError) => {
      this.onEnded(error);
      throw error;
    });
    return this;
  }

  readonly #closeOnAbort = () => void this.close().catch(this.client.report);

  close(): Promise<void> {
    this.closing ??= this.#close();
    this.wake();
    return this.closing;
  }

  async #close(): Promise<void> {
    // A handler that is just returning gets its ack in first.
    await nextTask();
    this.#leave(new MantouError("closed", "the subscription was closed"));
    await this.client.session.send(this.#unsubscribe).catch((error: MantouError) => {
      if (error.code !== "not-found" && error.code !== "closed") throw error;
    });
  }

  #leave(reason: MantouError): void {
    this.client.session.receivers.delete(this.#id);
    this.client.acks.abandon(this);
    this.#signal?.removeEventListener("abort", this.#closeOnAbort);
    this.#waiting = new Queue();
    this.#mirrored.reject(reason);
  }

  onMessage(frame: Frame): void {
    const message = new Delivery(frame, this.client, this);
    const waiting = this.#waiting;
    const claim = this.client.acks.claimOn(message.ackId, message.redelivered);
    if (claim) void claim.then((finished) => (finished ? message.finish() : this.#accept(message, waiting)));
    else this.#accept(message, waiting);
  }

  #accept(message: Delivery, waiting: Queue<Delivery>): void {
    waiting.push(message);
    this.wake();
  }

  onMirrored(error?: MantouError): void {
    if (error) this.#mirrored.reject(error);
    else this.#mirrored.resolve();
  }

  onReset(): Operation | undefined {
    this.#waiting = new Queue();
    if (!this.#established) return undefined;
    const reject = (error: MantouError) => {
      this.onEnded(error);
      this.client.report(error);
    };
    return { frames: [this.#subscribe], endsWithConnection: true, resolve: ignore, reject };
  }

  onEnded(error: MantouError): void {
    this.#leave(error);
    this.closing ??= Promise.resolve();
    this.wake(error.code === "closed" ? undefined : error);
  }

  /** There may be something for `nextDelivery`, or the subscription has ended: if by a failure, this one. */
  protected abstract wake(failure?: MantouError): void;

  /** The next message, unless there is none or it is the page's turn. */
  protected nextDelivery(): Delivery | undefined {
    if (this.closing || this.#yielding || this.#waiting.length === 0) return undefined;
    if (Date.now() > this.#sliceEnd) return void this.#yield(nextTask());
    const message = this.#waiting.shift()!;
    this.client.acks.begin(message);
    return message;
  }

  #yield(until: Promise<void>): void {
    this.#yielding = until.then(() => {
      this.#yielding = undefined;
      this.#sliceEnd = Date.now() + TIME_SLICE_MS;
      this.wake();
    });
  }
}

export class HandlerSubscription extends Consumer {
  readonly #handler: Handler;
  #freeSlots: number;

  constructor(client: Client, destination: string, handler: Handler, options: SubscribeOptions) {
    super(client, destination, options);
    requireCount(options.concurrency, "concurrency");
    this.#handler = handler;
    this.#freeSlots = options.concurrency ?? 1;
  }

  protected wake(): void {
    for (let message; this.#freeSlots > 0 && (message = this.nextDelivery());) void this.#work(message);
  }

  async #work(first: Delivery): Promise<void> {
    this.#freeSlots--;
    const handler = this.#handler;
    for (let message: Delivery | undefined = first; message; message = this.nextDelivery()) {
      try {
        await handler(message);
        if (!this.manualAck) message.finish();
      } catch (cause) {
        message.nack().catch(this.client.report);
        const text = `the handler of ${this.destination} threw: ${describe(cause)}`;
        this.client.report(new MantouError("handler", text, { cause }));
      }
    }
    this.#freeSlots++;
  }
}

export class StreamSubscription extends Consumer implements MessageStream {
  #woken?: Deferred<void>;
  #failure?: MantouError;

  protected wake(failure?: MantouError): void {
    this.#failure ??= failure;
    this.#woken?.resolve();
    this.#woken = undefined;
  }

  async *[Symbol.asyncIterator](): AsyncIterator<Message> {
    try {
      while (!this.closing) {
        const message = this.nextDelivery();
        if (!message) {
          await (this.#woken ??= defer()).promise;
          continue;
        }
        yield message;
        if (!this.manualAck) message.finish();
      }
      if (this.#failure) throw this.#failure;
    } finally {
      await this.close();
    }
  }
}
