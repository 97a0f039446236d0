// What a page's broker and a client of the server have in common: all that is done over a STOMP session.
import { AckTracker, type Neighbours } from "./acks.js";
import { MantouError } from "./errors.js";
import type { Client } from "./message.js";
import { Publisher, removal, requireText } from "./publisher.js";
import { Requests } from "./requests.js";
import { Session, type Operation, type Transport } from "./session.js";
import { Consumer, durableHeaders, HandlerSubscription, StreamSubscription } from "./subscription.js";
import { PendingTransaction } from "./transaction.js";
import type * as Api from "./types.js";
import { TableWatch } from "./watch.js";

/** An `EventTarget` whose listeners are typed by a map of its events. */
export interface TypedEventTarget<Events> extends EventTarget {
  addEventListener<Type extends keyof Events>(
    type: Type,
    listener: (event: Events[Type]) => void,
    options?: boolean | AddEventListenerOptions,
  ): void;
  addEventListener(...args: Parameters<EventTarget["addEventListener"]>): void;
  removeEventListener<Type extends keyof Events>(
    type: Type,
    listener: (event: Events[Type]) => void,
    options?: boolean | EventListenerOptions,
  ): void;
  removeEventListener(...args: Parameters<EventTarget["removeEventListener"]>): void;
}

/** The methods that a `Broker` and a `Client` share. */
export abstract class Messaging<Events> extends EventTarget {
  declare addEventListener: TypedEventTarget<Events>["addEventListener"];
  declare removeEventListener: TypedEventTarget<Events>["removeEventListener"];

  protected readonly client: Client;
  protected closing?: Promise<void>;
  readonly #requests: Requests;

  protected constructor(tab: string, transport: Transport, neighbours: Neighbours) {
    super();
    const report = (error: unknown) => this.#report(error as MantouError);
    const session = new Session(transport, report);
    const acks = new AckTracker(session, tab, neighbours, report);
    this.client = { tab, session, publisher: new Publisher(session, tab, report), acks, report };
    this.#requests = new Requests(this.client);
  }

  /**
   * Publishes a message, and resolves with its id once it is safe: for a broker in this browser, and for a client on
   * the server. Messages keep the order of the calls, awaited or not.
   */
  publish(destination: string, body: Api.Body, options?: Api.PublishOptions): Promise<string> {
    return this.client.publisher.publish(destination, body, options);
  }

  /** Removes the entry with this key from a topic's table. The removal is published like any message. */
  async remove(destination: string, key: Api.Key, options?: Api.RemoveOptions): Promise<string> {
    return this.publish(destination, "", removal(key, options));
  }

  /**
   * Keeps the table of a topic, or of all that match a pattern: the last message with each key. A broker resolves with
   * what it has stored, and needs no network.
   */
  async watch(destination: string, options?: Api.WatchOptions): Promise<Api.Watch> {
    return new TableWatch(this.client, destination, options).start();
  }

  /** Calls `handler` for each message. A message is acked when its handler resolves, and nacked when it throws. */
  subscribe(destination: string, handler: Api.Handler, options?: Api.SubscribeOptions): Promise<Api.Subscription>;
  /** Subscribes for reading with `for await`. */
  subscribe(destination: string, options?: Api.SubscribeOptions): Promise<Api.MessageStream>;
  async subscribe(
    destination: string,
    second?: Api.Handler | Api.SubscribeOptions,
    options?: Api.SubscribeOptions,
  ): Promise<Api.Subscription> {
    if (this.closing) throw this.closedError();
    if (typeof second === "function")
      return new HandlerSubscription(this.client, destination, second, options ?? {}).start();
    return new StreamSubscription(this.client, destination, second ?? options ?? {}).start();
  }

  /** Removes a durable subscription with all that it has collected. It rejects while anyone is using it. */
  unsubscribe(durable: string): Promise<void> {
    const { session } = this.client;
    return new Promise((resolve, reject) => {
      requireText(durable, "a durable name");
      const operation: Operation = {
        frames: [{ command: "UNSUBSCRIBE", headers: `id:${session.newId()}\n${durableHeaders(durable)}` }],
        resolve,
        reject: (error) => (operation.resent && error.code === "not-found" ? resolve() : reject(error)),
      };
      session.submit(operation);
    });
  }

  /** Runs `work`, then commits its publishes and acks together. If it throws, none of them happens. */
  transaction<T>(work: (transaction: Api.Transaction) => T | Promise<T>): Promise<T> {
    return new PendingTransaction(this.client).run(work);
  }

  /** Publishes a message with a `reply-to` header, and resolves with the first reply. */
  request(destination: string, body: Api.Body, options: Api.RequestOptions = {}): Promise<Api.Envelope> {
    return this.#requests.request(destination, body, options);
  }

  protected closedError(): MantouError {
    return new MantouError("closed", `the ${this.client.session.isRemote ? "client" : "broker"} is closed`);
  }

  protected consumers(): Consumer[] {
    return [...this.client.session.receivers.values()].filter((receiver) => receiver instanceof Consumer);
  }

  /** Closes the subscriptions, and waits for the answers to all that was sent. */
  protected async windDown(): Promise<void> {
    await Promise.allSettled(this.consumers().map((consumer) => consumer.close()));
    await this.client.session.drained();
  }

  protected emit<Type extends keyof Events & string>(
    type: Type,
    detail: Events[Type] extends CustomEvent<infer Detail> ? Detail : never,
  ): void {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }

  #report(error: MantouError): void {
    if (error.code === "closed") return;
    if (this.dispatchEvent(new CustomEvent("error", { detail: error, cancelable: true }))) console.error(error);
  }
}
