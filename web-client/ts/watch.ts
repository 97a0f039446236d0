// A watch: keeps a table up to date from the entries and the marks that the broker sends.
import { MantouError } from "./errors.js";
import { headerLines, type Frame, type OutgoingFrame } from "./frames.js";
import type { Client } from "./message.js";
import { defer, ignore } from "./platform.js";
import { requireText } from "./publisher.js";
import type { Operation, Receiver } from "./session.js";
import { Table } from "./table.js";
import type { Envelope, Watch, WatchOptions } from "./types.js";

export class TableWatch extends EventTarget implements Watch, Receiver {
  readonly destination: string;
  readonly #client: Pick<Client, "session" | "report">;
  readonly #id: string;
  readonly #signal?: AbortSignal;
  readonly #table = new Table();
  readonly #loaded = defer();
  readonly #synced = defer();
  #cursor?: string;
  /** While the table comes afresh, the entries that have not come again. */
  #stale?: Set<string>;
  #established = false;
  #hasChanged = false;
  #hasEnded = false;

  constructor(client: Pick<Client, "session" | "report">, destination: string, { signal }: WatchOptions = {}) {
    super();
    requireText(destination, "a destination");
    signal?.throwIfAborted();
    this.destination = destination;
    this.#client = client;
    this.#id = client.session.newId();
    this.#signal = signal;
    this.#synced.promise.catch(ignore);
  }

  get messages(): readonly Envelope[] {
    return this.#table.messages;
  }

  get synced(): Promise<void> {
    return this.#synced.promise;
  }

  /** Resolves once it has all that its own broker has. */
  async start(): Promise<this> {
    const { session } = this.#client;
    session.receivers.set(this.#id, this);
    this.#signal?.addEventListener("abort", this.#closeOnAbort);
    const resolve = () => void (this.#established = true);
    session.submit({ frames: [this.#subscribe()], resolve, reject: (error) => this.onEnded(error) });
    await this.#loaded.promise;
    return this;
  }

  readonly #closeOnAbort = () => void this.close();

  /** It ends here at once, and in the broker with the connection at the latest. */
  async close(): Promise<void> {
    if (this.#hasEnded) return;
    this.onEnded(new MantouError("closed", "the watch was closed"));
    this.#client.session.send({ command: "UNSUBSCRIBE", headers: `id:${this.#id}\n` }).catch(ignore);
  }

  #subscribe(): OutgoingFrame {
    const headers = headerLines({ id: this.#id, destination: this.destination, "mantou-cursor": this.#cursor });
    return { command: "SUBSCRIBE", headers: `${headers}mantou-watch:true\n` };
  }

  onMessage(frame: Frame): void {
    const id = frame.header("mantou-entry");
    if (id === undefined) return this.#onMark(frame);
    this.#stale?.delete(id);
    this.#note(this.#table.put(id, frame));
  }

  #onMark(frame: Frame): void {
    const stage = frame.header("mantou-watch");
    const remove = (id: string) => this.#note(this.#table.remove(id));
    this.#cursor = frame.header("mantou-cursor");
    frame.text().split("\n").forEach(remove);
    if (stage === "reset") this.#stale = this.#table.ids();
    if (stage !== "loaded" && stage !== "synced") return;
    this.#stale?.forEach(remove);
    this.#stale = undefined;
    this.#loaded.resolve();
    if (stage === "synced") this.#synced.resolve();
  }

  /** All the changes that arrive together make one event. */
  #note(isChange: boolean): void {
    if (!isChange || this.#hasChanged) return;
    this.#hasChanged = true;
    queueMicrotask(() => {
      this.#hasChanged = false;
      if (!this.#hasEnded) this.dispatchEvent(new Event("change"));
    });
  }

  onMirrored(error?: MantouError): void {
    if (error) this.#synced.reject(error);
  }

  onReset(): Operation | undefined {
    if (!this.#established) return undefined;
    const reject = (error: MantouError) => {
      this.onEnded(error);
      this.#client.report(error);
    };
    return { frames: [this.#subscribe()], endsWithConnection: true, resolve: ignore, reject };
  }

  onEnded(error: MantouError): void {
    this.#hasEnded = true;
    this.#client.session.receivers.delete(this.#id);
    this.#signal?.removeEventListener("abort", this.#closeOnAbort);
    this.#loaded.reject(error);
    this.#synced.reject(error);
  }
}
