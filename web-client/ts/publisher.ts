// Turns publishes into SEND frames that can be resent without doubling.
import { toContent } from "./body.js";
import { MantouError } from "./errors.js";
import { headerLine, headerLines, type OutgoingFrame } from "./frames.js";
import { Presence } from "./presence.js";
import type { Session } from "./session.js";
import type { Body, Key, PublishOptions, RemoveOptions } from "./types.js";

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

/** What to publish, with no body, to remove an entry. */
export function removal(key: Key, options: RemoveOptions = {}): PublishOptions {
  return { persistent: options.persistent, key: key ?? "", headers: { ...options.headers, "mantou-remove": true } };
}

export class Publisher {
  readonly #session: Session;
  readonly #tab: string;
  readonly #producerLines: string;
  readonly #presence: Presence;
  #lastId = 0;
  #lastSequence = 0;

  constructor(session: Session, tab: string, report: (error: MantouError) => void) {
    this.#session = session;
    this.#tab = tab;
    this.#presence = new Presence(report);
    session.receivers.set("presence", this.#presence);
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
        endsWithConnection: !send.persistent && !send.presence,
        resolve: () => {
          this.#presence.confirm(send);
          resolve(id);
        },
        reject,
      });
    });
  }

  /** Makes a SEND of the body and headers as they are now. `id` is as it goes in a header. */
  prepare(id: string, destination: string, body: Body, options: PublishOptions = {}): Send {
    const { headers, key, presence } = options;
    requireText(destination, "a destination");
    const persistent = !presence && (options.persistent ?? String(headers?.persistent) !== "false");
    let lines = `${headerLine("destination", destination)}publish-id:${id}\n`;
    if (key !== undefined) {
      if (typeof key !== "number") requireText(key, "a key");
      lines += headerLine("mantou-key", String(key));
    }
    if (presence) lines += "mantou-presence:true\n";
    lines += headerLines(headers, RESERVED);
    if (!persistent) lines += "persistent:false\n";
    const content = toContent(body);
    for (const name in content.headers) {
      const value = content.headers[name];
      if (value !== undefined && headers?.[name] === undefined) lines += headerLine(name, value);
    }
    const [entry, ownProducer] = [key === undefined ? key : `${destination}\0${key}`, !!headers?.["producer-id"]];
    return { command: "SEND", headers: lines, body: content.body, persistent, ownProducer, entry, presence };
  }

  /** Gives a SEND the number by which the core knows it again. Numbers must rise in the order of sending. */
  numbered(send: Send): Send {
    if (send.entry) this.#presence.write(send);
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
  /** Its destination and key, if it has a key. */
  entry?: string;
  presence?: boolean;
}
