// Serves tabs for one term: from opening the store until the last of them has left.
import { allOrTimeout, defer, describe, ignore, randomId } from "../platform.js";
import { sameOptions, TAB_DURABLE_PREFIX } from "../protocol.js";
import type { Command, Failure, Hello, News, Port, ToHost, ToTab } from "../protocol.js";
import { belongsToOtherLogin, findConflict, sameLogin } from "./conflicts.js";
import { drainOutbox, objectionToWipe, removeDurables, waitForOutbox } from "./ending.js";
import { Guest } from "./guest.js";
import { handOverFrom, handOverOutboxes } from "./handover.js";
import { OtherLogin, Runner, toSetup } from "./runner.js";

/** How long the last acks of a tab that has gone may take to arrive. */
const LAST_WORDS_MS = 100;

const WIPED: Failure = { code: "closed", message: "another tab wiped the broker" };

function toFailure(error: unknown): Failure {
  const { code = error instanceof TypeError ? "invalid" : "store-failed" } = error as Partial<Failure>;
  return { code, message: describe(error) };
}

export class Host {
  readonly term = randomId();
  /** Set once it takes no more tabs. Those that come later are for the next host. */
  stopping = false;

  readonly #guests = new Map<string, Guest>();
  /** Tabs that are open, but may be frozen and so not have said hello. */
  readonly #expected = new Set<string>();
  /** Tabs that have been told that it is over for them. */
  readonly #sentAway: string[] = [];
  /** Absent before the broker has started, while it restarts, and after its end. */
  #runner?: Runner;
  /** Resolves with a new tab that has other options than the running broker. */
  #newerOptions = defer<Guest>();
  /** What tabs have said during a restart. */
  #held?: [Guest, ToHost][];
  #askedForPasscode?: Guest;
  /** The call that stops the broker, answered once the store is closed. */
  #lastCall?: { guest: Guest; call: number; wipe: boolean };

  expect(tab: string): void {
    this.#expected.add(tab);
  }

  admit(hello: Hello, port: Port<ToTab, ToHost>): void {
    if (this.stopping) return;
    this.#guests.get(hello.tab)?.disconnect(this.#runner?.wires);
    this.#guests.set(hello.tab, new Guest(hello, port));
    if (this.#runner) this.#welcomeAll(this.#runner);
  }

  /** The tab has closed or crashed. */
  dismiss(tab: string): void {
    const guest = this.#guests.get(tab);
    if (!guest?.awake || !this.#runner) return this.#remove(tab);
    guest.departed = true;
    if ([...this.#guests.values()].every(({ departed }) => departed)) this.stopping = true;
    setTimeout(() => this.#remove(tab), LAST_WORDS_MS);
  }

  /** Runs the broker, once `coreLoaded` has resolved. Resolves with the tabs that will not ask for another host. */
  async run(coreLoaded: Promise<unknown>): Promise<string[]> {
    const hellos = [...this.#guests.values()].map(({ hello }) => hello);
    // The options of a tab that the last host served are known to work.
    const first = hellos.find(({ status }) => status) ?? hellos[0];
    if (!first) return [];
    const fail = (error: unknown) => void this.abandon(toFailure(error));
    let runner = await coreLoaded.then(() => this.#start(first)).catch(fail);
    while (runner) {
      this.#serve(runner);
      const newer = await Promise.race([this.#newerOptions.promise, runner.ended.then(ignore)]);
      runner = newer ? await this.#restart(runner, newer).catch(fail) : void (await this.#finish(runner));
    }
    return this.#sentAway;
  }

  /** Ends the broker for every tab. */
  abandon(failure: Failure): void {
    this.stopping = true;
    for (const guest of this.#guests.values()) this.#sendAway(guest, failure);
  }

  /** Resolves with nothing if the store is another login's. */
  async #start({ settings, status }: Hello): Promise<Runner | undefined> {
    const audience = {
      tell: (news: News) => this.#tellAll(news),
      askForPasscode: (attempt: number) => this.#askForPasscode(attempt),
    };
    try {
      const runner = await Runner.start(settings, status?.linkEnabled ?? true, audience);
      // The owner is served even if this fails, as for want of room. The others' messages then stay where they are.
      await handOverOutboxes(runner).catch(ignore);
      return runner;
    } catch (error) {
      if (!(error instanceof OtherLogin)) throw error;
      if (error.hasOutbox) await handOverFrom(settings, error.owner);
      this.stopping = true;
      const refused = [...this.#guests.values()].filter(({ hello }) => sameLogin(hello.settings, settings));
      for (const guest of refused) this.#sendAway(guest, belongsToOtherLogin(settings.name));
    }
  }

  #serve(runner: Runner): void {
    const held = this.#held ?? [];
    [this.#runner, this.#held, this.#newerOptions] = [runner, undefined, defer()];
    this.#tellAll({ type: "status", status: runner.status });
    this.#welcomeAll(runner);
    for (const [guest, message] of held) this.#hear(guest, message);
    this.#cleanUpAfterTabs();
  }

  /** Starts the broker again with a new tab's options. To the other tabs, their connections have merely ended. */
  async #restart(runner: Runner, newer: Guest): Promise<Runner> {
    const { settings } = newer.hello;
    const setup = await toSetup(settings).catch((error: unknown) => this.#sendAway(newer, toFailure(error)));
    if (!setup || this.stopping) return runner;
    const connected = [...this.#guests.values()].filter((guest) => guest.connections.size > 0);
    const reconnected = connected.map((guest) => (guest.reconnected = defer()).promise);
    [this.#runner, this.#held] = [undefined, []];
    this.#tellAll({ type: "options", settings });
    runner.shutDown();
    await runner.ended;
    const next = await runner.restart(settings, setup);
    // A tab claims the messages that it is handling before it connects again. Until then nothing is delivered.
    await allOrTimeout(reconnected);
    return next;
  }

  async #finish(runner: Runner): Promise<void> {
    const fault = await runner.ended;
    this.stopping = true;
    this.#runner = undefined;
    const { guest, call, wipe = false } = this.#lastCall ?? {};
    const failure = await runner.closeStore(wipe).then(
      () => undefined,
      (error: unknown): Failure => ({ code: "store-failed", message: describe(error) }),
    );
    if (guest && !failure) this.#sentAway.push(guest.hello.tab);
    guest?.tell({ type: "answer", call: call!, failure });
    // The tabs that are left elect a host again, which starts from whatever the store still has.
    if (fault) this.#tellAll({ type: "fault", failure: { code: "store-failed", message: fault } });
  }

  #welcomeAll(runner: Runner): void {
    for (const guest of this.#guests.values()) if (!guest.welcomed && !this.stopping) this.#welcome(guest, runner);
    this.#checkPasscodeSource();
  }

  #welcome(guest: Guest, { settings, status }: Runner): void {
    const conflict = findConflict(guest.hello, settings);
    if (conflict) return this.#sendAway(guest, conflict);
    const differs = !sameOptions(guest.hello.settings, settings);
    if (differs && !guest.hello.status && !guest.hello.defers) return this.#newerOptions.resolve(guest);
    guest.welcomed = true;
    guest.port.onmessage = ({ data }) => this.#hear(guest, data);
    guest.tell({ type: "welcome", visit: guest.hello.visit, term: this.term, status });
    if (differs) guest.tell({ type: "options", settings });
  }

  #hear(guest: Guest, message: ToHost): void {
    if (message.type === "claims") return this.#tellAll(message);
    if (message.type === "connect") guest.reconnected?.resolve();
    const runner = this.#runner;
    if (!runner) return void this.#held?.push([guest, message]);
    if (this.#guests.get(guest.hello.tab) !== guest) return;
    switch (message.type) {
      case "call":
        // The next host answers it, unless this is the end for the caller.
        if (!this.#lastCall) void this.#answer(guest, message.call, message.command, runner);
        break;
      case "passcode":
        runner.passcodes.take(message.attempt, message.passcode, message.error);
        break;
      case "network-online":
        return runner.dialNow();
      case "awake":
        guest.awake = message.awake;
        if (guest.departed) this.#remove(guest.hello.tab);
        else this.#checkPasscodeSource();
        break;
      default:
        if (!this.#lastCall) guest.relay(message, runner);
    }
    runner.core.turn();
  }

  async #answer(guest: Guest, call: number, command: Command, runner: Runner): Promise<void> {
    if (command.type === "wipe") return this.#wipe(guest, call, command.force, runner);
    if (command.type === "leave") return this.#leave(guest, call, command.force ?? false, runner);
    if (command.type === "flush") return this.#flush(guest, call, runner);
    if (command.type === "enable-link") runner.setLinkEnabled(command.enabled);
    runner.core.turn();
    guest.tell({ type: "answer", call });
  }

  async #flush(guest: Guest, call: number, runner: Runner): Promise<void> {
    const stall = await waitForOutbox(runner, () => runner.running);
    const message = `the upstream lacks ${runner.status.outbox} message(s): ${stall}`;
    guest.tell({ type: "answer", call, failure: stall ? { code: "outbox-not-empty", message } : undefined });
  }

  async #wipe(guest: Guest, call: number, force: boolean, runner: Runner): Promise<void> {
    const failure = force ? undefined : objectionToWipe(runner);
    if (failure) return guest.tell({ type: "answer", call, failure });
    this.#lastCall = { guest, call, wipe: true };
    this.stopping = true;
    for (const other of this.#guests.values()) {
      if (other !== guest) this.#sendAway(other, WIPED);
      for (const connection of other.connections.values()) runner.wires.close(connection);
    }
    this.#checkPasscodeSource();
    await removeDurables(runner);
    runner.shutDown();
  }

  async #leave(guest: Guest, call: number, force: boolean, runner: Runner): Promise<void> {
    const isLast = () => [...this.#guests.values()].every((other) => other === guest || other.departed);
    if (runner.settings.inMemory && !force && isLast()) {
      const failure = await drainOutbox(runner, () => runner.running && !this.#lastCall && isLast());
      if (failure) return guest.tell({ type: "answer", call, failure });
      if (this.#lastCall) return;
    }
    if (this.#guests.size === 1) this.#lastCall = { guest, call, wipe: false };
    this.#remove(guest.hello.tab);
    if (!this.#lastCall) guest.tell({ type: "answer", call });
  }

  #remove(tab: string): void {
    this.#guests.get(tab)?.disconnect(this.#runner?.wires);
    this.#guests.delete(tab);
    this.#expected.delete(tab);
    this.#checkPasscodeSource();
    this.#cleanUpAfterTabs();
  }

  /** Removes what tabs that are gone have left behind, and stops the broker after the last. */
  #cleanUpAfterTabs(): void {
    const core = this.#runner?.core;
    const prefixes = [...this.#guests.keys(), ...this.#expected].map((tab) => TAB_DURABLE_PREFIX + tab);
    core?.removeDurables(TAB_DURABLE_PREFIX, prefixes);
    if (core && this.#guests.size === 0) {
      this.stopping = true;
      core.shutDown();
    }
    core?.turn();
  }

  #sendAway(guest: Guest, failure: Failure): void {
    this.#guests.delete(guest.hello.tab);
    this.#sentAway.push(guest.hello.tab);
    guest.tell({ type: "ended", failure });
  }

  #tellAll(news: News): void {
    for (const guest of this.#guests.values()) if (guest.welcomed) guest.tell(news);
  }

  /** The newest tab that can answer. */
  #passcodeSource(): Guest | undefined {
    return [...this.#guests.values()].findLast(({ welcomed, awake, departed }) => welcomed && awake && !departed);
  }

  #askForPasscode(attempt: number): void {
    this.#askedForPasscode = this.#passcodeSource();
    this.#askedForPasscode?.tell({ type: "passcode", attempt });
  }

  /** An open question passes to another tab when the one that was asked has gone or is frozen, or a newer one comes. */
  #checkPasscodeSource(): void {
    if (this.#passcodeSource() !== this.#askedForPasscode) this.#runner?.passcodes.askAgain();
  }
}
