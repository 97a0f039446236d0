// The entry of `mantou/client`: the broker's methods, done by a server, with no wasm and no store.
import type { MantouError } from "./errors.js";
import { Messaging } from "./messaging.js";
import { requireKnownKeys, toServer } from "./options.js";
import { ignore, randomId } from "./platform.js";
import { Remote, type ClientStatus, type ConnectOptions } from "./remote.js";
import type { Announcement } from "./protocol.js";
import type { CloseOptions } from "./types.js";

export { MantouError, type ErrorCode } from "./errors.js";
export type * from "./types.js";
export type { Client, ClientStatus, ConnectOptions };

/** How long `close` waits for a server that cannot be reached. */
const CLOSE_PATIENCE_MS = 3000;

/** The events of a client. Each has its data in `detail`. */
export interface ClientEventMap {
  /** The status has changed. */
  status: CustomEvent<ClientStatus>;
  /** Something failed that no call was waiting for, such as a handler. It is logged unless it is cancelled. */
  error: CustomEvent<MantouError>;
}

/** A connection to a Mantou server that outlives cuts and restarts. */
class Client extends Messaging<ClientEventMap> {
  readonly #remote: Remote;

  constructor(id: string, remote: Remote) {
    // It has no other tabs, so only it hears what it claims.
    const announce = (announcement: Announcement) => this.client.acks.hear(announcement);
    super(id, remote, { announce, gone: () => new Promise(ignore) });
    this.#remote = remote;
    remote.onStatus = (status) => this.emit("status", status);
    remote.onGivenUp = (error) => {
      this.#end(error);
      this.client.report(error);
    };
    remote.session = this.client.session;
  }

  /** How the connection stands. The `status` event tells of each change. */
  async status(): Promise<ClientStatus> {
    return this.#remote.status;
  }

  /**
   * Closes the subscriptions, waits for the receipts of all that was published, and disconnects. With `force`, or if
   * the server cannot be reached for 3 s, the publishes that have no receipt reject instead.
   */
  close({ force = false }: CloseOptions = {}): Promise<void> {
    if (force) this.#end();
    return (this.closing ??= this.#close());
  }

  async #close(): Promise<void> {
    const { session } = this.client;
    const endIfOffline = () => this.#remote.status.link === "offline" && this.#end();
    const timer = setInterval(endIfOffline, CLOSE_PATIENCE_MS);
    if (session.pending().length === 0) endIfOffline();
    await this.windDown();
    await session.send({ command: "DISCONNECT", headers: "" }).catch(ignore);
    clearInterval(timer);
    this.#end();
  }

  #end(error = this.closedError()): void {
    this.client.session.end(error);
    this.#remote.stop(error);
  }
}

/** Connects to a Mantou server. It rejects if no address can be reached or the login is refused. */
export async function connect(options: ConnectOptions): Promise<Client> {
  requireKnownKeys(options, ["url", "login", "passcode", "virtualHost"], "connect");
  const id = randomId();
  const remote = new Remote(id, toServer(options, ""), options.passcode);
  const client = new Client(id, remote);
  await remote.start();
  return client;
}
