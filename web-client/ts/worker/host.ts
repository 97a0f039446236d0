// Serves tabs for one term: from opening the store until the last of them has left.
import { describe, randomId } from "../platform.js";
import { PROTOCOL_VERSION, TAB_DURABLE_PREFIX } from "../protocol.js";
import type { Command, Failure, Hello, News, Port, Settings, ToHost, ToTab } from "../protocol.js";
import { Guest } from "./guest.js";
import { Runner } from "./runner.js";

/** How long the last acks of a tab that has gone may take to arrive. */
const LAST_WORDS_MS = 100;

const WIPED: Failure = { code: "closed", message: "another tab wiped the broker" };

function findConflict(hello: Hello, running: Settings): string | undefined {
  if (hello.version !== PROTOCOL_VERSION) return "another release of Mantou";
  const differs = (key: keyof Settings) => JSON.stringify(hello.settings[key]) !== JSON.stringify(running[key]);
  if (differs("inMemory")) return "another store";
  if (differs("upstream")) return `another upstream: ${JSON.stringify(running.upstream) ?? "none"}`;
  if (differs("plugins")) return `other plugins: ${JSON.stringify(running.plugins)}`;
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
  #settings?: Settings;
  #runner?: Runner;
  /** The call that stops the broker, answered once the store is closed. */
  #lastCall?: { guest: Guest; call: number; wipe: boolean };

  expect(tab: string): void {
    this.#expected.add(tab);
  }

  admit(hello: Hello, port: Port<ToTab, ToHost>): void {
    if (this.stopping) return;
    const earlier = this.#guests.get(hello.tab);
    if (earlier) this.#disconnect(earlier);
    const guest = new Guest(hello, port);
    this.#guests.set(hello.tab, guest);
    if (this.#runner) this.#welcome(guest, this.#runner);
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
    // Tabs that the last host served have the say over a newcomer.
    const first = hellos.find(({ status }) => status) ?? hellos[0];
    if (!first) return [];
    this.#settings = first.settings;
    try {
      await coreLoaded;
      const audience = {
        tell: (news: News) => this.#tellAll(news),
        askForPasscode: (n: number) => this.#askForPasscode(n),
      };
      this.#runner = await Runner.start(first.settings, first.status?.linkEnabled ?? true, audience);
    } catch (error) {
      const { code = error instanceof TypeError ? "invalid" : "store-failed" } = error as Partial<Failure>;
      this.abandon({ code, message: describe(error) });
      return this.#sentAway;
    }
    for (const guest of this.#guests.values()) this.#welcome(guest, this.#runner);
    this.#tidy();
    await this.#finish(this.#runner, await this.#runner.ended);
    return this.#sentAway;
  }

  /** Ends the broker for every tab. */
  abandon(failure: Failure): void {
    this.stopping = true;
    for (const guest of this.#guests.values()) this.#sendAway(guest, failure);
  }

  async #finish(runner: Runner, fault: string | undefined): Promise<void> {
    this.stopping = true;
    this.#runner = undefined;
    const { guest, call, wipe = false } = this.#lastCall ?? {};
    if (wipe) for (const other of this.#guests.values()) if (other !== guest) this.#sendAway(other, WIPED);
    const failure = await runner.closeStore(wipe).then(
      () => undefined,
      (error: unknown): Failure => ({ code: "store-failed", message: describe(error) }),
    );
    if (guest && !failure) this.#sentAway.push(guest.hello.tab);
    guest?.tell({ type: "answer", call: call!, failure });
    // The tabs that are left elect a host again, which starts from whatever the store still has.
    if (fault) this.#tellAll({ type: "fault", failure: { code: "store-failed", message: fault } });
  }

  #welcome(guest: Guest, runner: Runner): void {
    const conflict = findConflict(guest.hello, this.#settings!);
    if (conflict) {
      const message = `the broker "${this.#settings!.name}" is already open with ${conflict}; close it in all tabs first`;
      return this.#sendAway(guest, { code: "conflict", message });
    }
    guest.port.onmessage = ({ data }) => {
      if (this.#runner !== runner) return;
      this.#handle(guest, data, runner);
      runner.core.turn();
    };
    guest.tell({ type: "welcome", visit: guest.hello.visit, term: this.term, status: runner.status });
  }

  #handle(guest: Guest, message: ToHost, runner: Runner): void {
    const { core, wires } = runner;
    const connection = "connection" in message ? guest.connections.get(message.connection) : undefined;
    switch (message.type) {
      case "connect": {
        const made = core.connect();
        guest.connections.set(message.connection, made);
        return wires.add(made, guest.endpoint(message.connection, message.socket));
      }
      case "input":
        return void (connection && wires.input(connection, message.bytes));
      case "taken":
        return void (connection && wires.written(connection));
      case "disconnect":
        guest.connections.delete(message.connection);
        return void (connection && wires.end(connection));
      case "call":
        return this.#answer(guest, message.call, message.command, runner);
      case "passcode":
        return runner.dialer.takePasscode(message.attempt, message.passcode, message.error);
      case "claims":
        return this.#tellAll(message);
      case "network-online":
        return void (runner.status.linkEnabled && runner.setLinkEnabled(true));
      case "awake":
        guest.awake = message.awake;
        if (guest.departed) this.#remove(guest.hello.tab);
    }
  }

  #answer(guest: Guest, call: number, command: Command, runner: Runner): void {
    // The next host answers it, unless this is the end for the caller.
    if (this.#lastCall) return;
    const outbox = command.type === "wipe" ? runner.core.unsentMessages() : 0;
    if (command.type === "wipe" && outbox > 0 && !command.force) {
      const message = `the outbox has ${outbox} message(s) that the upstream lacks; wait, or wipe with force: true`;
      return guest.tell({ type: "answer", call, failure: { code: "outbox-not-empty", message } });
    }
    if (command.type === "wipe" || (command.type === "leave" && this.#guests.size === 1)) {
      this.#lastCall = { guest, call, wipe: command.type === "wipe" };
      this.stopping = true;
    }
    if (command.type === "leave") this.#remove(guest.hello.tab);
    if (this.#lastCall) return runner.core.shutDown();
    if (command.type === "enable-link") runner.setLinkEnabled(command.enabled);
    runner.core.turn();
    guest.tell({ type: "answer", call });
  }

  #disconnect(guest: Guest): void {
    for (const connection of guest.connections.values()) this.#runner?.wires.end(connection);
    guest.connections.clear();
  }

  #remove(tab: string): void {
    const guest = this.#guests.get(tab);
    if (guest) this.#disconnect(guest);
    this.#guests.delete(tab);
    this.#expected.delete(tab);
    this.#tidy();
  }

  /** Removes what tabs that are gone have left behind, and stops the broker after the last. */
  #tidy(): void {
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
    for (const guest of this.#guests.values()) guest.tell(news);
  }

  /** Asks the newest tab that is awake. */
  #askForPasscode(attempt: number): void {
    [...this.#guests.values()]
      .findLast(({ awake, departed }) => awake && !departed)
      ?.tell({ type: "passcode", attempt });
  }
}
