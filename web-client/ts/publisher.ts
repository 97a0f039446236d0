// Turns publishes into SEND frames that can be resent without doubling.
import { toContent } from "./body.js";
import { MantouError } from "./errors.js";
import { headerLine, headerLines, type OutgoingFrame } from "./frames.js";
import type { Session } from "./session.js";
import type { Body, PublishOptions } from "./types.js";

/** How long the broker remembers a tab's sequence numbers. A frozen tab may resend as late as this. */
const PRODUCER_EXPIRES_MS = 7 * 24 * 3600 * 1000;

/** Headers that belong to one frame or delivery, left out so that a message's own headers can be passed on. */
const RESERVED = new Set(
  "ack content-length destination message-id persistent publish-id receipt redelivered subscription transaction".split(
    " ",
  ),
);

export function requireText(value: unknown, what: string): asserts value is string {
  if (typeof value !== "string" || value === "") throw new MantouError("invalid", `${what} must be a non-empty string`);
}

export class Publisher {
  readonly #session: Session;
  readonly #tab: string;
  readonly #producerLines: string;
  #lastId = 0;
  #lastSequence = 0;

  constructor(session: Session, tab: string) {
    this.#session = session;
    this.#tab = tab;
    this.#producerLines = `producer-id:${tab}\nproducer-expires:${PRODUCER_EXPIRES_MS}\nproducer-seq:`;
  }

  newId(): string {
    return `${this.#tab}.${++this.#lastId}`;
  }

  publish(destination: string, body: Body, options?: PublishOptions): Promise<string> {
    return new Promise((resolve, reject) => {
      const id = this.newId();
      const send = this.prepare(id, destination, body, options);
      this.#session.submit({
        frames: [this.numbered(send)],
        // A message that is not persistent ends with its broker anyway, and resending it could double it.
        endsWithConnection: !send.persistent,
        resolve: () => resolve(id),
        reject,
      });
    });
  }

  /** Makes a SEND of the body and headers as they are now. `id` is as it goes in a header. */
  prepare(id: string, destination: string, body: Body, { headers, persistent }: PublishOptions = {}): Send {
    requireText(destination, "a destination");
    persistent ??= String(headers?.persistent) !== "false";
    let lines = `${headerLine("destination", destination)}publish-id:${id}\n${headerLines(headers, RESERVED)}`;
    if (!persistent) lines += "persistent:false\n";
    const content = toContent(body);
    for (const name in content.headers) {
      const value = content.headers[name];
      if (value !== undefined && headers?.[name] === undefined) lines += headerLine(name, value);
    }
    return { command: "SEND", headers: lines, body: content.body, persistent, ownProducer: !!headers?.["producer-id"] };
  }

  /** Gives a SEND the number by which the core knows it again. Numbers must rise in the order of sending. */
  numbered(send: Send): Send {
    if (send.persistent && !send.ownProducer) {
      send.headers = `${this.#producerLines}${++this.#lastSequence}\n${send.headers}`;
    }
    return send;
  }
}

export interface Send extends OutgoingFrame {
  persistent: boolean;
  /** Whether the caller does its own de-duplication. */
  ownProducer: boolean;
}
