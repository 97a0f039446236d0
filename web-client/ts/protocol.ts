// What tabs and the worker that runs their broker say to each other. Messages themselves travel as STOMP bytes.
import type { ErrorCode } from "./errors.js";
import type { Status } from "./types.js";

/** Tabs of two releases can meet. This is raised when a shape in this file changes, but not for an addition. */
export const PROTOCOL_VERSION = 1;

/** The options that all tabs of one broker have in common. */
export interface Settings {
  /** Of the store, which for a login is longer than the name that the page gave. */
  name: string;
  inMemory: boolean;
  upstream?: { urls: string[]; login?: string; virtualHost: string; share: string[] };
  plugins: PluginSettings[];
}

export interface PluginSettings {
  url: string;
  destinations: string[];
  settings?: Record<string, unknown>;
  /** The file. Each tab brings it, since the network may be gone when the broker moves. As JSON it is empty. */
  wasm?: ArrayBuffer;
}

export const sameOptions = (a: Settings, b: Settings) =>
  JSON.stringify([a.upstream, a.plugins]) === JSON.stringify([b.upstream, b.plugins]);

/** The part of the status that is the same in every tab. */
export type SharedStatus = Omit<Status, "persisted">;

/** A tab asks to be served. It asks anew, with the next `visit`, whenever another worker takes over. */
export interface Hello {
  type: "hello";
  version: number;
  tab: string;
  visit: number;
  settings: Settings;
  /** What the tab last knew, if it was served before. */
  status?: SharedStatus;
  /** Set if it takes the options of a broker that is running, since its own may be an older release's. */
  defers?: boolean;
}

/** The messages that a tab's handlers have or had, for which no ack is stored. */
export type Claims = { type: "claims"; tab: string; running: string[]; finished: string[] };

/** Said on the channel that all tabs and workers of one name listen to. */
export type Announcement =
  Hello | { type: "elected"; term: string } | Claims | { type: "verdict"; key: string; finished: boolean };

export type Command =
  | { type: "status" }
  | { type: "enable-link"; enabled: boolean }
  | { type: "flush" }
  | { type: "wipe"; force: boolean }
  | { type: "leave"; force?: boolean };

export interface Failure {
  code: ErrorCode;
  message: string;
  /** Set if the tab has tried a store that is not its login's. */
  otherLogin?: true;
}

/** What a tab does on its connections to the core. */
export type Traffic =
  | { type: "connect"; connection: number; socket: boolean }
  | { type: "input"; connection: number; bytes: Uint8Array }
  | { type: "taken"; connection: number }
  | { type: "disconnect"; connection: number };

export type ToHost =
  | Claims
  | Traffic
  | { type: "call"; call: number; command: Command }
  | { type: "passcode"; attempt: number; passcode?: string; error?: string }
  | { type: "network-online" }
  | { type: "awake"; awake: boolean };

export type News =
  | Claims
  | { type: "status"; status: SharedStatus }
  | { type: "synced"; ids: string[] }
  | { type: "progress"; id: string; sent: number; total: number }
  | { type: "options"; settings: Settings }
  | { type: "deadletter"; id: string; destination: string; reason: string }
  | { type: "mirror-refused"; destination: string; reason: string }
  | { type: "gap"; reason: string }
  | { type: "warning"; text: string }
  | { type: "fault"; failure: Failure };

export type ToTab =
  | News
  | { type: "welcome"; visit: number; term: string; status: SharedStatus }
  | { type: "ended"; failure: Failure }
  | { type: "output"; connection: number; pieces: Uint8Array[]; confirm: boolean }
  | { type: "closed"; connection: number }
  | { type: "answer"; call: number; failure?: Failure }
  | { type: "passcode"; attempt: number };

/** A tab asks its own worker to run the broker if no other does, and is told the lock that this worker holds for life. */
export type Nomination = { type: "nominate"; name: string; tab: string; wasmUrl: string };
export type Acceptance = { type: "accepted"; lock: string };

/** A `MessagePort`, `BroadcastChannel` or `Worker`. */
export interface Port<Out, In> {
  postMessage(message: Out, options?: StructuredSerializeOptions): void;
  onmessage: ((event: MessageEvent<In>) => void) | null;
}

/** Names the lock of the running broker, and the channel of announcements. */
export const brokerKey = (name: string) => `mantou:${encodeURIComponent(name)}`;

/** Names the lock that a tab holds for life, and its channel to a worker that is not its own. */
export const tabKey = (name: string, tab: string) => `${brokerKey(name)}:${tab}`;

/** Starts the names of the durable subscriptions that last only as long as their tab: `PREFIX + tab + "~" + id`. */
export const TAB_DURABLE_PREFIX = "~tab~";
