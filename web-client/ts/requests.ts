// Request and reply, over one temporary queue for the tab.
import { MantouError } from "./errors.js";
import { Received, type Client } from "./message.js";
import { defer, ignore, type Deferred } from "./platform.js";
import { interrupted } from "./session.js";
import type { Body, Envelope, RequestOptions } from "./types.js";

const REPLIES = "/temp-queue/replies";
const DEFAULT_TIMEOUT_MS = 30_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export class Requests {
  readonly #client: Client;
  readonly #waiting = new Map<string, Deferred<Envelope>>();

  constructor(client: Client) {
    this.#client = client;
    const failAll = (error: MantouError) => this.#waiting.forEach((reply) => reply.reject(error));
    // Naming a temporary queue in `reply-to` subscribes to it, under its own name.
    client.session.receivers.set(REPLIES, {
      onMessage: (frame) => this.#waiting.get(frame.header("correlation-id") ?? "")?.resolve(new Received(frame)),
      onReset: () => void failAll(interrupted("the reply")),
      onEnded: failAll,
    });
  }

  async request(destination: string, body: Body, options: RequestOptions): Promise<Envelope> {
    const { timeout = DEFAULT_TIMEOUT_MS, signal, persistent = false } = options;
    const { publisher } = this.#client;
    signal?.throwIfAborted();
    const correlation = publisher.newId();
    const reply = defer<Envelope>();
    const abort = () => reply.reject(signal!.reason);
    const late = () => new MantouError("timeout", `no reply from ${destination} in ${timeout} ms`, { retryable: true });
    const timer = setTimeout(() => reply.reject(late()), Math.min(timeout, LONGEST_TIMER_MS));
    signal?.addEventListener("abort", abort);
    this.#waiting.set(correlation, reply);
    // Unless it is persistent, a request does not outlast the wait for its reply.
    const expiration = persistent ? undefined : Math.ceil(Math.min(timeout, LONGEST_TIMER_MS));
    const headers = { expiration, ...options.headers, "reply-to": REPLIES, "correlation-id": correlation };
    publisher.publish(destination, body, { headers, persistent }).then(ignore, reply.reject);
    try {
      return await reply.promise;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      this.#waiting.delete(correlation);
    }
  }
}
