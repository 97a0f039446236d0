// A running core: its timer, its link and its status.
import { Core, Setup, Store } from "#core";
import { defer, nextTask } from "../platform.js";
import type { News, Settings, SharedStatus } from "../protocol.js";
import { Dialer } from "./dialer.js";
import type { Listener } from "./listener.js";
import { compilePlugin } from "./plugins.js";
import { Wires } from "./wires.js";

/** A tab raises an event for each id, which must not add up to a long task. */
const SYNCED_A_TASK = 1000;

/** The tabs, as a runner needs them. */
export interface Audience {
  tell(news: News): void;
  askForPasscode(attempt: number): void;
}

export class Runner implements Listener {
  core!: Core;
  wires!: Wires;
  dialer!: Dialer;
  status: SharedStatus;

  readonly #settings: Settings;
  readonly #audience: Audience;
  readonly #ready = defer();
  readonly #stopped = defer<string | undefined>();
  #store!: Store;
  #timer?: ReturnType<typeof setTimeout>;
  #turnDueAt = Infinity;
  #running = true;

  /** Opens the store, and resolves once the broker has recovered. */
  static async start(settings: Settings, linkEnabled: boolean, audience: Audience): Promise<Runner> {
    const runner = new Runner(settings, audience);
    const setup = new Setup(settings, await Promise.all(settings.plugins.map(compilePlugin)));
    runner.#store = settings.inMemory ? Store.inMemory() : await Store.open(settings.name, runner);
    runner.core = new Core(setup, runner.#store, crypto.getRandomValues(new Uint8Array(32)), runner);
    runner.wires = new Wires(runner.core);
    runner.dialer = new Dialer(runner.core, runner.wires, audience.askForPasscode);
    if (!linkEnabled) runner.setLinkEnabled(false);
    runner.core.turn();
    const fault = await Promise.race([runner.#ready.promise, runner.ended]);
    if (fault === undefined) return runner;
    await runner.closeStore(false);
    throw new Error(fault);
  }

  private constructor(settings: Settings, audience: Audience) {
    this.#settings = settings;
    this.#audience = audience;
    this.status = { link: settings.upstream ? "offline" : "none", linkEnabled: true, outbox: 0, store: "ok" };
  }

  /** Resolves when the broker has stopped: with the fault, if one stopped it. */
  get ended(): Promise<string | undefined> {
    return this.#stopped.promise;
  }

  setLinkEnabled(linkEnabled: boolean): void {
    if (!this.#settings.upstream) return;
    this.core.setLinkEnabled(linkEnabled);
    this.#update({ linkEnabled });
  }

  async closeStore(wipe: boolean): Promise<void> {
    this.dialer.stop();
    this.wires.closeAll();
    await this.#store.close(wipe);
  }

  ready(): void {
    this.#ready.resolve();
  }

  stopped(fault?: string): void {
    this.#running = false;
    clearTimeout(this.#timer);
    this.#stopped.resolve(fault);
  }

  wake(connection: bigint): void {
    this.wires.wake(connection);
  }

  close(connection: bigint): void {
    this.wires.close(connection);
  }

  probe(connection: bigint): void {
    this.wires.probe(connection);
  }

  dial(address: number): void {
    // A tab can be asked for the passcode only once it is welcome, which is right after recovery.
    void this.#ready.promise.then(nextTask).then(() => {
      if (this.#running) void this.dialer.dial(this.#settings.upstream!.urls[address]);
    });
  }

  linkChanged(linkError?: string): void {
    this.#update({ link: linkError === undefined ? "online" : "offline", linkError });
  }

  synced(idLines: string): void {
    const ids = idLines.split("\n").slice(0, -1);
    while (ids.length > 0) this.#audience.tell({ type: "synced", ids: ids.splice(0, SYNCED_A_TASK) });
  }

  deadLettered(id: string, destination: string, reason: string): void {
    this.#audience.tell({ type: "deadletter", id, destination, reason });
  }

  mirrorRefused(destination: string, reason: string): void {
    this.#audience.tell({ type: "mirror-refused", destination, reason });
  }

  gap(reason: string): void {
    this.#audience.tell({ type: "gap", reason });
  }

  storeChanged(store: SharedStatus["store"]): void {
    this.#update({ store });
  }

  turnEnded(nextInMs = Infinity): void {
    if (!this.#running) return;
    if (this.#settings.upstream)
      this.#update({ link: this.core.online() ? "online" : "offline", outbox: this.core.outbox() });
    // A turn that comes too early is harmless, so the timer is only ever moved forward.
    const dueAt = performance.now() + nextInMs;
    if (dueAt >= this.#turnDueAt) return;
    this.#turnDueAt = dueAt;
    clearTimeout(this.#timer);
    const turn = () => {
      this.#turnDueAt = Infinity;
      if (this.#running) this.core.turn();
    };
    if (nextInMs === 0) void nextTask().then(turn);
    else this.#timer = setTimeout(turn, Math.min(nextInMs, 3_600_000));
  }

  #update(changes: Partial<SharedStatus>): void {
    if (Object.entries(changes).every(([key, value]) => this.status[key as keyof SharedStatus] === value)) return;
    this.status = { ...this.status, ...changes };
    if (this.status.linkError === undefined) delete this.status.linkError;
    this.#audience.tell({ type: "status", status: this.status });
  }
}
