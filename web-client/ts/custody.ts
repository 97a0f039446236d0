// Acks, and what becomes of messages that a tab was handling when its connection ended.
//
// The broker then delivers them again, perhaps to another tab. So the tab claims them before all others: a claimed
// message waits for the handler that is running, and is acked unseen if that one finishes.
import type { OutgoingFrame } from "./frames.js";
import { defer, type Deferred } from "./platform.js";
import type { Announcement } from "./protocol.js";
import type { Operation, Session } from "./session.js";

/** How long a finished message is remembered. Its redelivery comes as soon as it has a consumer. */
const REMEMBER_MS = 10 * 60_000;

const ACKS_A_BATCH = 256;

/** Reaches the other tabs, and this one too. */
export interface Neighbours {
  announce(announcement: Announcement): void;
  /** Resolves when a tab has closed or crashed. */
  gone(tab: string): Promise<void>;
}

interface Acks extends Operation {
  ids: string[];
  stored: Promise<void>;
}

const isAcks = (operation?: Operation): operation is Acks => operation !== undefined && "ids" in operation;

export const ackFrame = (id: string, more = ""): OutgoingFrame => ({ command: "ACK", headers: `id:${id}\n${more}` });

export class Custody {
  readonly #session: Session;
  readonly #tab: string;
  readonly #neighbours: Neighbours;
  readonly #onError: (error: unknown) => void;
  /** Messages that a handler has and has not settled, each with its subscription. */
  readonly #running = new Map<string, object>();
  /** Those of them that this tab has claimed. */
  readonly #claimed = new Set<string>();
  /** Each resolves with whether its handler finished. */
  readonly #claims = new Map<string, Deferred<boolean> & { forgetAt?: number }>();

  constructor(session: Session, tab: string, neighbours: Neighbours, onError: (error: unknown) => void) {
    this.#session = session;
    this.#tab = tab;
    this.#neighbours = neighbours;
    this.#onError = onError;
    session.onReset = () => this.#claimUnsettled();
  }

  /** Notes that a handler has been given a message. */
  begin(id: string, subscription: object): void {
    this.#running.set(id, subscription);
  }

  /** Notes that a message is no longer a handler's, whether it was `finished` or given back. */
  end(id: string, finished: boolean): void {
    this.#running.delete(id);
    if (this.#claimed.size > 0 && this.#claimed.delete(id)) {
      this.#neighbours.announce({ type: "verdict", key: this.#key(id), finished });
    }
  }

  /** Gives up the unsettled messages of one subscription, or of all. */
  abandon(subscription?: object): void {
    for (const [id, holder] of this.#running) if (holder === (subscription ?? holder)) this.end(id, false);
  }

  /** Acks a message. Acks in a row share one receipt, and one promise. */
  ack(id: string): Promise<void> {
    this.end(id, true);
    const last = this.#session.lastUnsent;
    if (isAcks(last) && last.receipt === undefined) {
      last.ids.push(id);
      // Sent early, so that the broker refills the prefetch while the handlers go on.
      if (last.frames.push(ackFrame(id)) === ACKS_A_BATCH) this.#session.flush();
      return last.stored;
    }
    const { promise: stored, resolve, reject } = defer();
    stored.catch(this.#onError);
    const acks: Acks = { frames: [ackFrame(id)], ids: [id], stored, resolve, reject };
    this.#session.submit(acks);
    return stored;
  }

  nack(id: string, requeue: boolean): Promise<void> {
    this.end(id, false);
    const frames = [{ command: "NACK", headers: `id:${id}\nrequeue:${requeue}\n` }];
    return new Promise((resolve, reject) =>
      this.#session.submit({ frames, endsWithConnection: true, resolve, reject }),
    );
  }

  /** If a handler of any tab already has or had this message: whether that one finished. */
  claimOn(id: string): Promise<boolean> | undefined {
    return this.#claims.size === 0 ? undefined : this.#claims.get(this.#key(id))?.promise;
  }

  hear(announcement: Announcement): void {
    if (announcement.type === "verdict") this.#decide(announcement.key, announcement.finished);
    if (announcement.type !== "claims") return;
    for (const [key, { forgetAt = Infinity }] of this.#claims) if (forgetAt < Date.now()) this.#claims.delete(key);
    for (const key of announcement.finished) this.#decide(key, true);
    for (const key of announcement.running) if (!this.#claims.has(key)) this.#claims.set(key, defer());
    if (announcement.running.length > 0) {
      void this.#neighbours.gone(announcement.tab).then(() => {
        for (const key of announcement.running) if (!this.#claims.get(key)?.forgetAt) this.#decide(key, false);
      });
    }
  }

  #decide(key: string, finished: boolean): void {
    const claim = this.#claims.get(key) ?? defer();
    claim.resolve(finished);
    if (finished) this.#claims.set(key, { ...claim, forgetAt: Date.now() + REMEMBER_MS });
    else this.#claims.delete(key);
  }

  #claimUnsettled(): void {
    const running = [...this.#running.keys()];
    const finished = this.#session.pending().flatMap((operation) => (isAcks(operation) ? operation.ids : []));
    if (running.length + finished.length === 0) return;
    for (const id of running) this.#claimed.add(id);
    const keys = (ids: string[]) => ids.map((id) => this.#key(id));
    this.#neighbours.announce({ type: "claims", tab: this.#tab, running: keys(running), finished: keys(finished) });
  }

  #key(id: string): string {
    return `${this.#session.storeId} ${id}`;
  }
}
