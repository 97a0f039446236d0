// Acks, and what becomes of messages that a tab was handling when its connection ended, or whose acks the
// core took back because a publish before them was refused.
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

/** A message that was delivered to a subscription. */
export interface Held {
  /** What ACK and NACK call it. */
  readonly ackId: string;
  readonly subscription: object;
}

interface AckBatch extends Operation {
  ids: string[];
  /** Whether a caller may be waiting for them to be stored. */
  awaited: boolean;
  stored: Promise<void>;
}

const isAckBatch = (operation?: Operation): operation is AckBatch => operation !== undefined && "ids" in operation;

export const ackFrame = (id: string, more = ""): OutgoingFrame => ({ command: "ACK", headers: `id:${id}\n${more}` });

export class AckTracker {
  readonly #session: Session;
  readonly #tab: string;
  readonly #neighbours: Neighbours;
  readonly #onError: (error: unknown) => void;
  /** Messages that a handler has and has not settled. */
  readonly #running = new Set<Held>();
  /** Those of them that this tab has claimed. */
  readonly #claimed = new Set<string>();
  /** Each resolves with whether its handler finished. */
  readonly #claims = new Map<string, Deferred<boolean> & { forgetAt?: number }>();

  constructor(session: Session, tab: string, neighbours: Neighbours, onError: (error: unknown) => void) {
    this.#session = session;
    this.#tab = tab;
    this.#neighbours = neighbours;
    this.#onError = onError;
    session.onAcksInDoubt = () => this.#claimUnsettled();
  }

  /** Notes that a handler has been given a message. */
  begin(message: Held): void {
    this.#running.add(message);
  }

  /** Notes that a message is no longer a handler's, whether it was `finished` or given back. */
  end(message: Held, finished: boolean): void {
    this.#running.delete(message);
    if (this.#claimed.size > 0 && this.#claimed.delete(message.ackId)) {
      this.#neighbours.announce({ type: "verdict", key: this.#key(message.ackId), finished });
    }
  }

  /** Gives up the unsettled messages of one subscription, or of all. */
  abandon(subscription?: object): void {
    for (const message of this.#running)
      if (!subscription || message.subscription === subscription) this.end(message, false);
  }

  /** Acks a message. Acks in a row share one receipt, and one promise. */
  ack(message: Held, awaited: boolean): Promise<void> {
    this.end(message, true);
    const last = this.#session.lastUnsent;
    const acks = isAckBatch(last) && last.receipt === undefined ? last : this.#startBatch();
    acks.awaited ||= awaited;
    acks.frames.push(ackFrame(message.ackId));
    if (acks.ids.push(message.ackId) === ACKS_A_BATCH) {
      // More are sure to follow, so these can share their sync.
      if (!acks.awaited) acks.frames.at(-1)!.headers += "unhurried:true\n";
      // Sent early, so that the broker refills the prefetch while the handlers go on.
      this.#session.flush();
    }
    return acks.stored;
  }

  #startBatch(): AckBatch {
    const { promise: stored, resolve, reject } = defer();
    stored.catch(this.#onError);
    const acks: AckBatch = { frames: [], ids: [], awaited: false, stored, resolve, reject };
    this.#session.submit(acks);
    return acks;
  }

  nack(message: Held, requeue: boolean): Promise<void> {
    this.end(message, false);
    const frames = [{ command: "NACK", headers: `id:${message.ackId}\nrequeue:${requeue}\n` }];
    return new Promise((resolve, reject) =>
      this.#session.submit({ frames, endsWithConnection: true, resolve, reject }),
    );
  }

  /** If a handler of any tab already has or had this message: whether that one finished. */
  claimOn(id: string, redelivered: boolean): Promise<boolean> | undefined {
    // A message can be back before the refusal that voided its ack.
    if (redelivered && !this.#claims.has(this.#key(id)) && this.#unsettled().flat().includes(id)) {
      this.#claimUnsettled();
    }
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

  /** The messages that handlers have, and those whose acks have no receipt. */
  #unsettled(): [running: string[], finished: string[]] {
    const finished = this.#session.pending().flatMap((operation) => (isAckBatch(operation) ? operation.ids : []));
    return [[...this.#running].map(({ ackId }) => ackId), finished];
  }

  #claimUnsettled(): void {
    const [running, finished] = this.#unsettled();
    if (running.length + finished.length === 0) return;
    for (const id of running) this.#claimed.add(id);
    const keys = (ids: string[]) => ids.map((id) => this.#key(id));
    this.#neighbours.announce({ type: "claims", tab: this.#tab, running: keys(running), finished: keys(finished) });
  }

  #key(id: string): string {
    return `${this.#session.storeId} ${id}`;
  }
}
