// In a browser, each tab has a worker: a shared one where that exists, or else its own. Whichever worker holds the
// broker's Web Lock serves every tab, its own over a port and the others over a BroadcastChannel each.
import type { Attachment } from "./attachment.js";
import { MantouError } from "./errors.js";
import { holdLock, lockReleased } from "./platform.js";
import { brokerKey, PROTOCOL_VERSION, tabKey } from "./protocol.js";
import type { Acceptance, Announcement, Nomination, Port, Settings, ToHost, ToTab } from "./protocol.js";
import { wasmUrl, workerUrl, type Seat } from "./seat.js";
import { standInThisThread } from "./worker/main.js";

/** A shared worker that dies as a tab connects to it never answers. */
const WORKER_RETRY_MS = 1000;

type WorkerPort = Port<ToHost | Nomination, ToTab | Acceptance>;

/** It takes part as a tab does, but cannot start a worker. */
export const isServiceWorker = () => "ServiceWorkerGlobalScope" in globalThis;

export function requireBrowserSupport({ inMemory }: Settings): void {
  const refuse = (reason: string) => {
    throw new MantouError("unsupported", `Mantou cannot run here: ${reason}`);
  };
  if (!globalThis.isSecureContext) refuse("it needs a secure context, so serve the page over HTTPS or from localhost");
  if (!inMemory && !globalThis.indexedDB?.databases) refuse("this browser has no IndexedDB, or has it turned off");
  if (!navigator.locks) refuse("this browser has no Web Locks");
  for (const feature of ["Worker", "BroadcastChannel", "WebAssembly"] as const) {
    const isNeeded = feature !== "Worker" || !isServiceWorker();
    if (isNeeded && !globalThis[feature]) refuse(`this browser has no ${feature}`);
  }
}

export class BrowserSeat implements Seat {
  onAnnouncement: Seat["onAnnouncement"];
  onLifecycle: Seat["onLifecycle"];

  readonly #settings: Settings;
  readonly #tab: string;
  readonly #attachment: Attachment;
  readonly #lobby: BroadcastChannel;
  readonly #ownChannel: BroadcastChannel;
  readonly #left = new AbortController();
  #releaseLock?: () => void;
  /** Aborted to let go of the current worker. */
  #worker?: AbortController;
  #workerIsShared = false;
  #workerAccepted = false;
  #visit = 0;
  #term?: string;

  constructor(settings: Settings, tab: string, attachment: Attachment) {
    this.#settings = settings;
    this.#tab = tab;
    this.#attachment = attachment;
    this.#lobby = new BroadcastChannel(brokerKey(settings.name));
    this.#lobby.onmessage = ({ data }: MessageEvent<Announcement>) => this.#hear(data);
    this.#ownChannel = new BroadcastChannel(tabKey(settings.name, tab));
    this.#ownChannel.onmessage = ({ data }: MessageEvent<ToTab>) => this.#receive(data, this.#ownChannel);
  }

  async join(): Promise<void> {
    const { signal } = this.#left;
    globalThis.document?.addEventListener("freeze", () => this.#sleep(), { signal });
    globalThis.document?.addEventListener("resume", () => this.#wake(), { signal });
    addEventListener("pagehide", ({ persisted }) => (persisted ? this.#sleep() : this.onLifecycle?.("unloading")), {
      signal,
    });
    addEventListener("pageshow", () => this.#wake(), { signal });
    addEventListener("online", () => this.#attachment.post({ type: "network-online" }), { signal });
    this.#releaseLock = await holdLock(tabKey(this.#settings.name, this.#tab));
    this.#startWorker();
  }

  leave(): void {
    this.#left.abort();
    this.#worker?.abort();
    this.#lobby.close();
    this.#ownChannel.close();
    this.#releaseLock?.();
  }

  announce(announcement: Announcement): void {
    if (!this.#left.signal.aborted) this.#lobby.postMessage(announcement);
    // Where the host lives on, the way through it is the one that is sure to beat the redelivery.
    if (announcement.type === "claims") this.#attachment.post(announcement);
    this.onAnnouncement?.(announcement);
  }

  gone(tab: string): Promise<void> {
    return lockReleased(tabKey(this.#settings.name, tab), this.#left.signal);
  }

  // A tab's own worker freezes with it. Ending it frees the lock for another.
  #sleep(): void {
    this.onLifecycle?.("asleep");
    if (!this.#workerIsShared) this.#worker?.abort();
  }

  #wake(): void {
    if (this.#worker?.signal.aborted) this.#startWorker();
    this.onLifecycle?.("awake");
  }

  #startWorker(): void {
    this.#worker?.abort();
    const { signal } = (this.#worker = new AbortController());
    const { name } = this.#settings;
    this.#workerAccepted = false;
    const port = isServiceWorker() ? this.#standIn(signal) : this.#spawn(signal);
    const retry = this.#workerIsShared ? setTimeout(() => this.#startWorker(), WORKER_RETRY_MS) : undefined;
    signal.addEventListener("abort", () => clearTimeout(retry));
    port.onmessage = ({ data }) => {
      if (data.type !== "accepted") return this.#receive(data, port as Port<ToHost, ToTab>);
      clearTimeout(retry);
      this.#workerAccepted = true;
      void lockReleased(data.lock, signal).then(() => this.#startWorker());
      this.#sayHello();
    };
    port.postMessage({ type: "nominate", name, tab: this.#tab, wasmUrl: wasmUrl() });
  }

  #standIn(signal: AbortSignal): WorkerPort {
    const { port1, port2 } = new MessageChannel();
    standInThisThread(this.#settings.name, port2);
    signal.addEventListener("abort", () => port1.close());
    return port1;
  }

  #spawn(signal: AbortSignal): WorkerPort {
    const url = workerUrl();
    this.#workerIsShared = typeof SharedWorker === "function";
    const name = `${brokerKey(this.#settings.name)} ${PROTOCOL_VERSION}`;
    // An extended lifetime lets the worker store the last acks of a page that is closing.
    const options = { name, type: "module", extendedLifetime: true } as const;
    const worker = this.#workerIsShared ? new SharedWorker(url, options) : new Worker(url, options);
    signal.addEventListener("abort", () => ("port" in worker ? worker.port.close() : worker.terminate()));
    worker.onerror = () => {
      if (signal.aborted || this.#workerAccepted || this.#attachment.status) return;
      this.#attachment.end(new MantouError("unsupported", `cannot load Mantou's worker from ${url}`));
    };
    return "port" in worker ? worker.port : worker;
  }

  #sayHello(): void {
    const { status } = this.#attachment;
    this.#term = undefined;
    // This makes the tab claim what it is handling, which the others must hear before the host serves them.
    this.#attachment.detach();
    const hello = { version: PROTOCOL_VERSION, tab: this.#tab, visit: ++this.#visit, settings: this.#settings, status };
    this.#lobby.postMessage({ type: "hello", ...hello, defers: isServiceWorker() } satisfies Announcement);
  }

  #hear(announcement: Announcement): void {
    if (announcement.type !== "elected") this.onAnnouncement?.(announcement);
    else if (this.#workerAccepted && announcement.term !== this.#term) this.#sayHello();
  }

  #receive(message: ToTab, port: Port<ToHost, ToTab>): void {
    if (message.type !== "welcome") return this.#attachment.receive(message);
    if (message.visit !== this.#visit) return;
    this.#term = message.term;
    this.#attachment.attach(port, message.status);
  }
}
