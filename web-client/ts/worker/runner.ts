// A running core: its timer, its link and its status.
import { Core, Setup, Store } from "#core";
import { defer, ignore, nextTask } from "../platform.js";
import type { News, Settings, SharedStatus } from "../protocol.js";
import type { LinkErrorCode } from "../types.js";
import { Dialer } from "./dialer.js";
import type { Listener } from "./listener.js";
import { Passcodes, type PasscodeProblem } from "./passcodes.js";
import { compilePlugin } from "./plugins.js";
import { Wires } from "./wires.js";

/** A tab raises an event for each id, which must not add up to a long task. */
const SYNCED_A_TASK = 1000;

/** The tabs, as a runner needs them. */
export interface Audience {
  tell(news: News): void;
  askForPasscode(attempt: number): void;
}

/** The store was last used with another login, so the broker did not start. */
export class OtherLogin extends Error {
  readonly owner: string | undefined;
  /** Whether the store has set aside an outbox of the login that was refused. */
  readonly hasOutbox: boolean;

  constructor(owner: string | undefined, hasOutbox: boolean) {
    super("the store belongs to another login");
    this.owner = owner;
    this.hasOutbox = hasOutbox;
  }
}

type LinkError = Pick<SharedStatus, "linkError" | "linkErrorCode">;

/** Throws a `TypeError` for bad settings. */
export const toSetup = async (settings: Settings) =>
  new Setup(settings, await Promise.all(settings.plugins.map(compilePlugin)));

export class Runner implements Listener {
  readonly settings: Settings;
  readonly passcodes: Passcodes;
  core!: Core;
  wires!: Wires;
  status: SharedStatus;
  running = true;
  /** When the upstream last took a message, or a piece of one. */
  progressedAt = 0;
  /** How many messages the upstream has refused for good. */
  refusedMessages = 0;

  readonly #audience: Audience;
  readonly #ready = defer();
  readonly #stopped = defer<string | undefined>();
  #store!: Store;
  #dialer!: Dialer;
  #timer?: ReturnType<typeof setTimeout>;
  #turnDueAt = Infinity;
  #linkError: LinkError = {};
  #passcodeProblem?: PasscodeProblem;
  #otherLogin?: OtherLogin;

  /** Opens the store, and resolves once the broker has recovered. */
  static async start(settings: Settings, linkEnabled: boolean, audience: Audience): Promise<Runner> {
    return new Runner(settings, audience).#start(await toSetup(settings), linkEnabled);
  }

  private constructor(settings: Settings, audience: Audience) {
    this.settings = settings;
    this.#audience = audience;
    this.passcodes = new Passcodes({
      ask: audience.askForPasscode,
      acceptsSubject: (subject) => this.core.acceptTokenSubject(subject),
      onProblem: (problem) => {
        this.#passcodeProblem = problem;
        this.#updateLink();
      },
    });
    this.status = { link: settings.upstream ? "offline" : "none", linkEnabled: true, outbox: 0, store: "ok" };
  }

  async #start(setup: Setup, linkEnabled: boolean, store?: Store): Promise<Runner> {
    const { inMemory, name } = this.settings;
    this.#store = store ?? (inMemory ? Store.inMemory() : await Store.open(name, this));
    this.core = new Core(setup, this.#store, crypto.getRandomValues(new Uint8Array(32)), this);
    this.wires = new Wires(this.core);
    this.#dialer = new Dialer(this.core, this.wires, this.passcodes);
    if (!linkEnabled) this.setLinkEnabled(false);
    this.core.turn();
    const fault = await Promise.race([this.#ready.promise, this.ended]);
    if (fault === undefined) return this;
    await this.closeStore(false);
    throw this.#otherLogin ?? new Error(fault);
  }

  /** Once this broker has stopped, starts another on its store. */
  async restart(settings: Settings, setup: Setup): Promise<Runner> {
    const { inMemory } = settings;
    // Closing a memory store would empty it.
    if (inMemory) this.#hangUp();
    else await this.closeStore(false);
    const next = new Runner(settings, this.#audience);
    return next.#start(setup, this.status.linkEnabled, inMemory ? this.#store : undefined);
  }

  /** Resolves when the broker has stopped: with the fault, if one stopped it. */
  get ended(): Promise<string | undefined> {
    return this.#stopped.promise;
  }

  setLinkEnabled(linkEnabled: boolean): void {
    if (!this.settings.upstream) return;
    if (!linkEnabled) this.#dialer.stop();
    this.core.setLinkEnabled(linkEnabled);
    this.#update({ linkEnabled });
    this.#updateLink();
  }

  /** Ends the pause between two attempts to connect. */
  dialNow(): void {
    if (this.status.linkEnabled) this.setLinkEnabled(true);
    this.core.turn();
  }

  shutDown(): void {
    this.core.shutDown();
    this.core.turn();
  }

  async closeStore(wipe: boolean): Promise<void> {
    this.#hangUp();
    await this.#store.close(wipe);
  }

  #hangUp(): void {
    this.#dialer.stop();
    this.passcodes.stop();
    this.wires.closeAll();
  }

  ready(): void {
    this.#ready.resolve();
  }

  otherLogin(owner: string | undefined, hasOutbox: boolean): void {
    this.#otherLogin = new OtherLogin(owner, hasOutbox);
  }

  stopped(fault?: string): void {
    this.running = false;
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
    void this.#dialer.dial(this.settings.upstream!.urls[address]);
  }

  passcodeWanted(): void {
    // If none comes, the core asks again.
    this.passcodes.get().then((passcode) => {
      if (passcode !== undefined) this.core.renewLink(passcode);
      this.core.turn();
    }, ignore);
  }

  linkChanged(linkErrorCode?: LinkErrorCode, linkError?: string): void {
    this.#linkError = { linkErrorCode, linkError };
    this.#updateLink();
  }

  synced(idLines: string): void {
    this.progressedAt = performance.now();
    const ids = idLines.split("\n").slice(0, -1);
    while (ids.length > 0) this.#audience.tell({ type: "synced", ids: ids.splice(0, SYNCED_A_TASK) });
  }

  progress(id: string, sent: number, total: number): void {
    this.progressedAt = performance.now();
    this.#audience.tell({ type: "progress", id, sent, total });
  }

  deadLettered(id: string, destination: string, reason: string): void {
    this.refusedMessages++;
    this.#audience.tell({ type: "deadletter", id, destination, reason });
  }

  mirrorRefused(destination: string, reason: string): void {
    this.#audience.tell({ type: "mirror-refused", destination, reason });
  }

  gap(reason: string): void {
    this.#audience.tell({ type: "gap", reason });
  }

  warning(text: string): void {
    this.#audience.tell({ type: "warning", text });
  }

  storeChanged(store: SharedStatus["store"]): void {
    this.#update({ store });
  }

  turnEnded(nextInMs = Infinity): void {
    if (!this.running) return;
    if (this.settings.upstream) this.#update({ outbox: this.core.outbox() });
    // A turn that comes too early is harmless, so the timer is only ever moved forward.
    const dueAt = performance.now() + nextInMs;
    if (dueAt >= this.#turnDueAt) return;
    this.#turnDueAt = dueAt;
    clearTimeout(this.#timer);
    const turn = () => {
      this.#turnDueAt = Infinity;
      if (this.running) this.core.turn();
    };
    if (nextInMs === 0) void nextTask().then(turn);
    else this.#timer = setTimeout(turn, Math.min(nextInMs, 3_600_000));
  }

  #updateLink(): void {
    const link = this.core.online() ? "online" : "offline";
    const isDialling = link === "offline" && this.status.linkEnabled;
    const { linkErrorCode, linkError } = (isDialling && this.#passcodeProblem) || this.#linkError;
    this.#update({ link, linkErrorCode, linkError });
  }

  #update(changes: Partial<SharedStatus>): void {
    if (Object.entries(changes).every(([key, value]) => this.status[key as keyof SharedStatus] === value)) return;
    const entries = Object.entries({ ...this.status, ...changes }).filter(([, value]) => value !== undefined);
    this.status = Object.fromEntries(entries) as SharedStatus;
    this.#audience.tell({ type: "status", status: this.status });
  }
}
