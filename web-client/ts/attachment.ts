// A tab's tie to whichever worker runs its broker: connections, calls and news.
import { MantouError } from "./errors.js";
import { defer, describe, type Deferred } from "./platform.js";
import type { Command, Failure, News, Port, SharedStatus, ToHost, ToTab } from "./protocol.js";
import type { Connection } from "./session.js";
import type { Upstream } from "./types.js";

/** A broker starts again after a fault. Another within this time shows that it is of no use. */
const RELAPSE_MS = 10_000;

/** The tab's end of a connection to the core. */
export interface Peer {
  receive(piece: Uint8Array): void;
  closed(): void;
}

/** Tells `Broker.open` to try the next store. */
export class OtherLoginError extends MantouError {}

export const toError = ({ code, message, otherLogin }: Failure) =>
  new (otherLogin ? OtherLoginError : MantouError)(code, message);

export class Attachment {
  /** The latest status, from the first welcome on. */
  status?: SharedStatus;
  onNews?: (news: News) => void;
  /** A host has begun to serve this tab. */
  onAttached?: () => void;
  /** No host ever will again. */
  onEnded?: (error: MantouError) => void;

  readonly #passcode: Upstream["passcode"];
  readonly #peers = new Map<number, Peer>();
  readonly #calls = new Map<number, Deferred<void> & { command: Command }>();
  #port?: Port<ToHost, ToTab>;
  #waiting: (() => void)[] = [];
  // Numbers are never reused, so what is still under way from an earlier host finds nobody.
  #lastNumber = 0;
  #lastFaultAt = -Infinity;
  #endedBy?: MantouError;

  constructor(passcode: Upstream["passcode"]) {
    this.#passcode = passcode;
  }

  attach(port: Port<ToHost, ToTab>, status: SharedStatus): void {
    this.detach();
    this.#port = port;
    this.receive({ type: "status", status });
    for (const [call, { command }] of this.#calls) this.post({ type: "call", call, command });
    this.onAttached?.();
    for (const action of this.#waiting.splice(0)) action();
  }

  /** The host is gone, and its connections with it. Calls wait for the next one. */
  detach(): void {
    this.#port = undefined;
    const peers = [...this.#peers.values()];
    this.#peers.clear();
    for (const peer of peers) peer.closed();
  }

  end(error: MantouError): void {
    if (this.#endedBy) return;
    this.#endedBy = error;
    this.onEnded?.(error);
    this.detach();
    for (const call of this.#calls.values()) call.reject(error);
    this.#calls.clear();
    for (const action of this.#waiting.splice(0)) action();
  }

  /** Runs `action` once there is a host, or once there never will be. */
  whenSettled(action: () => void): void {
    if (this.#port || this.#endedBy) action();
    else this.#waiting.push(action);
  }

  attached(): Promise<void> {
    return new Promise((resolve, reject) =>
      this.whenSettled(() => (this.#endedBy ? reject(this.#endedBy) : resolve())),
    );
  }

  post(message: ToHost): void {
    this.#port?.postMessage(message);
  }

  /** Opens a connection, if there is a host. A `socket` has each output confirmed, which settles auto acks. */
  connect(peer: Peer, socket = false): Connection | undefined {
    if (!this.#port) return undefined;
    const connection = ++this.#lastNumber;
    this.#peers.set(connection, peer);
    this.post({ type: "connect", connection, socket });
    return {
      send: (bytes) => this.#port?.postMessage({ type: "input", connection, bytes }, { transfer: [bytes.buffer] }),
      close: () => {
        if (this.#peers.delete(connection)) this.post({ type: "disconnect", connection });
      },
    };
  }

  call(command: Command): Promise<void> {
    if (this.#endedBy) return Promise.reject(this.#endedBy);
    const call = ++this.#lastNumber;
    const answer = defer();
    this.#calls.set(call, { ...answer, command });
    this.post({ type: "call", call, command });
    return answer.promise;
  }

  receive(message: Exclude<ToTab, { type: "welcome" }>): void {
    if (this.#endedBy) return;
    switch (message.type) {
      case "output":
        if (message.confirm) this.post({ type: "taken", connection: message.connection });
        for (const piece of message.pieces) this.#peers.get(message.connection)?.receive(piece);
        return;
      case "closed": {
        const peer = this.#peers.get(message.connection);
        this.#peers.delete(message.connection);
        return peer?.closed();
      }
      case "answer": {
        const call = this.#calls.get(message.call);
        this.#calls.delete(message.call);
        return message.failure ? call?.reject(toError(message.failure)) : call?.resolve();
      }
      case "passcode":
        return void this.#givePasscode(message.attempt);
      case "ended":
        return this.end(toError(message.failure));
      case "fault":
        if (performance.now() - this.#lastFaultAt < RELAPSE_MS) return this.end(toError(message.failure));
        this.#lastFaultAt = performance.now();
        return this.onNews?.(message);
      default:
        if (message.type === "status") this.status = message.status;
        this.onNews?.(message);
    }
  }

  async #givePasscode(attempt: number): Promise<void> {
    const source = this.#passcode;
    try {
      const passcode = typeof source === "function" ? await source() : source;
      if (passcode !== undefined && typeof passcode !== "string") throw new TypeError("it is not a string");
      this.post({ type: "passcode", attempt, passcode });
    } catch (error) {
      this.post({ type: "passcode", attempt, error: describe(error) });
    }
  }
}
