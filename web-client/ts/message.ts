// Messages as a page sees them.
import type { AckTracker, Held } from "./acks.js";
import { MantouError } from "./errors.js";
import type { Frame } from "./frames.js";
import type { Publisher } from "./publisher.js";
import type { Session } from "./session.js";
import type { Body, DeadLetter, Envelope, Message, PublishOptions } from "./types.js";

/** The parts of one tab's broker, which its subscriptions and messages work with. */
export interface Client {
  tab: string;
  session: Session;
  publisher: Publisher;
  acks: AckTracker;
  /** Raises an `error` event. */
  report(error: unknown): void;
}

export class Received implements Envelope {
  readonly #frame: Frame;
  #headers?: Record<string, string>;
  #body?: Uint8Array;

  constructor(frame: Frame) {
    this.#frame = frame;
  }

  get id(): string {
    // What follows the hyphen of a message-id differs from one subscription to the next.
    return this.#frame.header("publish-id") ?? this.#frame.header("message-id")!.split("-")[0];
  }

  get destination(): string {
    return this.#frame.header("destination")!;
  }

  get key(): string | undefined {
    return this.#frame.header("mantou-key");
  }

  get removed(): boolean {
    return this.#frame.header("mantou-remove") === "true";
  }

  get headers(): Record<string, string> {
    return (this.#headers ??= this.#frame.headers());
  }

  get body(): Uint8Array {
    return (this.#body ??= this.#frame.copyBody());
  }

  text(): string {
    return this.#frame.text();
  }

  json<T = unknown>(): T {
    return JSON.parse(this.text().replace(/^\ufeff/, "")) as T;
  }
}

export class Dead extends Received implements DeadLetter {
  override get destination(): string {
    return this.headers["original-destination"] ?? super.destination;
  }

  get reason(): string {
    return this.headers["dead-letter-reason"] ?? "";
  }
}

export class Delivery extends Received implements Message, Held {
  readonly ackId: string;
  readonly subscription: object;
  /** Set once it has been acked or nacked, by itself or in a transaction. */
  settlement?: Promise<void>;
  readonly redelivered: boolean;
  readonly #client: Client;

  constructor(frame: Frame, client: Client, subscription: object) {
    super(frame);
    this.subscription = subscription;
    this.ackId = frame.header("ack")!;
    this.redelivered = frame.header("redelivered") === "true";
    this.#client = client;
  }

  ack(): Promise<void> {
    return (this.settlement ??= this.#client.acks.ack(this, true));
  }

  /** Acks it for a handler that has returned, and so does not wait. */
  finish(): void {
    this.settlement ??= this.#client.acks.ack(this, false);
  }

  nack({ requeue = true } = {}): Promise<void> {
    return (this.settlement ??= this.#client.acks.nack(this, requeue));
  }

  async reply(body: Body, options: PublishOptions = {}): Promise<void> {
    const { "reply-to": replyTo, "correlation-id": correlation, persistent } = this.headers;
    if (replyTo === undefined) throw new MantouError("invalid", "this message has no reply-to header");
    const headers = { "correlation-id": correlation, persistent: persistent ?? false, ...options.headers };
    await this.#client.publisher.publish(replyTo, body, { ...options, headers });
  }
}
