// A presence entry ends with its connection, so each new connection sends the live ones again.
import type { MantouError } from "./errors.js";
import { ignore } from "./platform.js";
import type { Send } from "./publisher.js";
import type { Operation, Receiver } from "./session.js";

export class Presence implements Receiver {
  readonly #report: (error: MantouError) => void;
  /** By destination and key, the last writes that were presence. The session resends those with no receipt. */
  readonly #latest = new Map<string | undefined, Send>();
  readonly #confirmed = new WeakSet<Send>();

  constructor(report: (error: MantouError) => void) {
    this.#report = report;
  }

  /** Notes a keyed write as it is submitted. */
  write(send: Send): void {
    if (send.presence) this.#latest.set(send.entry, send);
    else this.#latest.delete(send.entry);
  }

  confirm(send: Send): void {
    if (send.presence) this.#confirmed.add(send);
  }

  onReset(): Operation | undefined {
    const frames = [...this.#latest.values()].filter((send) => this.#confirmed.has(send));
    const reject = (error: MantouError) => void (error.code === "interrupted" || this.#report(error));
    return frames.length > 0 ? { frames, endsWithConnection: true, resolve: ignore, reject } : undefined;
  }

  onMessage = ignore;
  onEnded = ignore;
}
