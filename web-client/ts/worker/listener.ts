import type { SharedStatus } from "../protocol.js";
import type { LinkErrorCode } from "../types.js";

/** What the core tells its host during a turn. The other side is `src/listener.rs`. */
export interface Listener {
  /** Recovery is over. */
  ready(): void;
  /** The store belongs to `owner`, and may have set aside an outbox of the link's login. `stopped` follows. */
  otherLogin(owner: string | undefined, hasOutbox: boolean): void;
  /** The broker has stopped: as it was asked to, or by a fault. */
  stopped(fault?: string): void;
  /** The connection has output, or wants input again. */
  wake(connection: bigint): void;
  /** Write the connection's last output, and close it. */
  close(connection: bigint): void;
  /** The connection has missed a heart-beat. */
  probe(connection: bigint): void;
  /** Connect to the upstream's address with this index. */
  dial(address: number): void;
  /** The link has come up or gone down, or the reason why it is down or why its outbox waits has changed. */
  linkChanged(errorCode?: LinkErrorCode, error?: string): void;
  /** The link's token expires soon. Answer with `Core.renewLink`. */
  passcodeWanted(): void;
  /** The upstream has this many bytes of a message that goes in pieces. */
  progress(id: string, sent: number, total: number): void;
  /** The upstream has these messages: each id ends with a line feed. */
  synced(idLines: string): void;
  deadLettered(id: string, destination: string, reason: string): void;
  mirrorRefused(destination: string, reason: string): void;
  gap(reason: string): void;
  /** The store's health has changed. */
  storeChanged(health: SharedStatus["store"]): void;
  /** Something that a server would log, such as a discard or a doubtful selector. */
  warning(text: string): void;
  /** The next turn is due in this many milliseconds, unless input comes first. */
  turnEnded(nextInMs?: number): void;
}
