import { Attachment, OtherLoginError, toError } from "./attachment.js";
import { BrowserSeat, isServiceWorker, requireBrowserSupport } from "./browser-seat.js";
import { MantouError } from "./errors.js";
import { listDeadLetters, listOutbox, settleDeadLetter } from "./listing.js";
import { localTransport } from "./local.js";
import { Messaging, type TypedEventTarget } from "./messaging.js";
import { isNode, NodeSeat, requireNodeSupport } from "./node-seat.js";
import { toSettings } from "./options.js";
import { describe, ignore, randomId } from "./platform.js";
import { downloadPlugin } from "./plugin-files.js";
import { sameOptions, type News, type Settings } from "./protocol.js";
import type { Seat } from "./seat.js";
import { LocalSocket } from "./socket.js";
import { storeNames } from "./store-names.js";
import type * as Api from "./types.js";

/** An `EventTarget` whose listeners are typed by `BrokerEventMap`. */
export type BrokerEventTarget = TypedEventTarget<Api.BrokerEventMap>;

const cannotRun = (cause: unknown) =>
  new MantouError("unsupported", `Mantou cannot run here: ${describe(cause)}`, { cause });

/** A message broker in the page. It works with no network, keeps its messages in IndexedDB, and syncs when it can. */
export class Broker extends Messaging<Api.BrokerEventMap> {
  /** The seat has this object too, and brings it to each new host. */
  readonly #settings: Settings;
  readonly #attachment: Attachment;
  readonly #seat: Seat;
  #persisted = false;
  #lastStatus = "";

  /**
   * Opens a broker, or joins the one that another tab has open under the same name and login, whose other options it
   * replaces. It does not wait for the network. It rejects where the browser lacks what Mantou needs.
   */
  static async open(options: Api.OpenOptions = {}): Promise<Broker> {
    const settings = toSettings(options, isNode() ? "memory" : "indexeddb");
    (isNode() ? requireNodeSupport : requireBrowserSupport)(settings);
    settings.plugins = await Promise.all(settings.plugins.map(downloadPlugin));
    const [first, second] = await storeNames(settings).catch((cause: unknown) => Promise.reject(cannotRun(cause)));
    const join = (name: string) => new Broker({ ...settings, name }, options.upstream?.passcode).#join();
    return join(first).catch((error: unknown) =>
      second && error instanceof OtherLoginError ? join(second) : Promise.reject(error),
    );
  }

  /**
   * Sends the outbox of the broker that these options open, as a service worker does with no tab open. It rejects with
   * `outbox-not-empty` if the upstream cannot be had, so that Background Sync tries again.
   */
  static async flush(options: Api.OpenOptions): Promise<void> {
    if (!options?.upstream) throw new MantouError("invalid", "Broker.flush needs an upstream");
    const broker = await Broker.open(options);
    try {
      // A broker that restarts answers early.
      while ((await broker.status()).outbox > 0) await broker.#attachment.call({ type: "flush" });
    } finally {
      await broker.close();
    }
  }

  async #join(): Promise<Broker> {
    if (!this.#settings.inMemory) this.#askForPersistence();
    await this.#seat.join().catch((cause: unknown) => this.#attachment.end(cannotRun(cause)));
    await this.#attachment.attached();
    return this;
  }

  private constructor(settings: Settings, passcode: Api.Upstream["passcode"]) {
    const tab = randomId();
    const attachment = new Attachment(passcode);
    const seat: Seat = new (isNode() ? NodeSeat : BrowserSeat)(settings, tab, attachment);
    const transport = localTransport((peer) => attachment.connect(peer));
    super(tab, transport, seat);
    const { session, acks } = this.client;
    this.#settings = settings;
    this.#attachment = attachment;
    this.#seat = seat;

    seat.onAnnouncement = (announcement) => acks.hear(announcement);
    seat.onLifecycle = (state) => {
      const awake = state === "awake";
      if (state === "unloading") acks.abandon();
      if (awake) session.resume();
      else session.suspend();
      attachment.post({ type: "awake", awake });
    };
    attachment.onNews = (news) => this.#tell(news);
    attachment.onAttached = () => session.connect();
    attachment.onEnded = (error) => {
      session.end(error);
      seat.leave();
      if (attachment.status && !this.closing) this.emit("error", error);
    };
  }

  /** How the link, the outbox and the store stand. The `status` event tells of each change. */
  async status(): Promise<Api.Status> {
    await this.#attachment.call({ type: "status" });
    return this.#status();
  }

  /** Cuts the link and keeps it down, for all tabs, or lets it connect again at once. */
  setLinkEnabled(enabled: boolean): Promise<void> {
    return this.#attachment.call({ type: "enable-link", enabled });
  }

  /** Lists the messages that have no receipt from the upstream yet, oldest first. */
  outbox({ limit = Infinity }: Api.ListOptions = {}): Promise<Api.Envelope[]> {
    return listOutbox(this.client, limit);
  }

  /** Lists the dead letters, oldest first. */
  deadLetters({ limit = Infinity }: Api.ListOptions = {}): Promise<Api.DeadLetter[]> {
    return listDeadLetters(this.client, limit);
  }

  /** Publishes a dead letter to its destination again, under the same id. */
  retryDeadLetter(id: string): Promise<void> {
    return settleDeadLetter(this.client, id, true);
  }

  /** Deletes a dead letter. */
  discardDeadLetter(id: string): Promise<void> {
    return settleDeadLetter(this.client, id, false);
  }

  /** A socket to this broker for a STOMP client, as in `webSocketFactory: () => broker.socket()`. */
  socket(): Api.StompSocket {
    return new LocalSocket(this.#attachment, this.#settings.name);
  }

  /**
   * Deletes all that the broker has stored and closes it in every tab, as for a logout. While online, it also removes
   * its durable subscriptions upstream. Unless forced, it rejects if the outbox or the dead letters have messages.
   */
  async wipe({ force = false }: Api.WipeOptions = {}): Promise<void> {
    await this.client.session.drained();
    await this.#attachment.call({ type: "wipe", force });
    this.closing ??= Promise.resolve();
    this.#attachment.end(new MantouError("closed", "the broker was wiped"));
  }

  /**
   * Closes this tab's subscriptions and waits for its publishes. The broker stops once its last tab has closed it. With
   * the memory store, that tab also waits for the outbox. If the upstream does not take it, this rejects and the broker
   * stays open; `force` discards it.
   */
  close({ force = false }: Api.CloseOptions = {}): Promise<void> {
    if (force) this.closing = this.#close(true);
    return (this.closing ??= this.#close(false));
  }

  async #close(force: boolean): Promise<void> {
    const { session } = this.client;
    await this.windDown();
    const closed = this.closedError();
    const mayStayOpen = this.#settings.inMemory && this.#settings.upstream && !force;
    if (!mayStayOpen) session.end(closed);
    await this.#attachment.call({ type: "leave", force }).catch((error: MantouError) => {
      if (error.code !== "outbox-not-empty") return;
      this.closing = undefined;
      throw error;
    });
    this.#attachment.end(closed);
  }

  // Firefox asks its user, who may never answer, so nothing waits for this.
  #askForPersistence(): void {
    navigator.storage?.persist?.().then((persisted) => {
      this.#persisted = persisted;
      if (this.#attachment.status) this.#tellStatus();
    }, ignore);
  }

  #status(): Api.Status {
    return { ...this.#attachment.status!, persisted: this.#persisted };
  }

  #tellStatus(): void {
    const status = this.#status();
    const text = JSON.stringify(status);
    if (text !== this.#lastStatus) this.emit("status", status);
    this.#lastStatus = text;
  }

  #tell(news: News): void {
    switch (news.type) {
      case "status":
        return this.#tellStatus();
      case "synced":
        for (const id of news.ids) this.emit("synced", { id });
        return;
      case "progress":
        return this.emit("progress", { id: news.id, sent: news.sent, total: news.total });
      case "options":
        return this.#adopt(news.settings);
      case "deadletter":
        return this.emit("deadletter", { id: news.id, destination: news.destination, reason: news.reason });
      case "gap":
        return this.emit("gap", { reason: news.reason });
      case "warning":
        return console.warn(`Mantou: ${news.text}`);
      case "claims":
        return this.client.acks.hear(news);
      case "fault":
        return this.client.report(toError(news.failure));
      case "mirror-refused": {
        const error = new MantouError("forbidden", `the upstream refused ${news.destination}: ${news.reason}`);
        const { receivers } = this.client.session;
        const refused = [...receivers.values()].filter((receiver) => receiver.destination === news.destination);
        for (const receiver of refused) receiver.onMirrored?.(error);
        if (refused.length > 0) this.client.report(error);
      }
    }
  }

  #adopt(newer: Settings): void {
    if (sameOptions(newer, this.#settings)) return;
    Object.assign(this.#settings, newer);
    if (isServiceWorker()) return;
    this.client.report(new MantouError("conflict", "a newer tab has opened the broker with other options, which now apply"));
  }
}
