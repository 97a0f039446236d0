// A tab's place among the users of one broker, and where the package's other two files are.
import type { Neighbours } from "./acks.js";
import type { Announcement } from "./protocol.js";

/** Finds the broker for an `Attachment`, and finds it again when it moves. */
export interface Seat extends Neighbours {
  onAnnouncement?: (announcement: Announcement) => void;
  /** A page is asleep while it is frozen, or hidden in the history. */
  onLifecycle?: (state: "awake" | "asleep" | "unloading") => void;
  join(): Promise<void>;
  leave(): void;
}

// Bundlers see these two expressions, copy the files and rewrite the addresses.
export const workerUrl = () => besideOriginal(new URL("./mantou-worker.js", import.meta.url));
export const wasmUrl = () => besideOriginal(new URL("./mantou.wasm", import.meta.url));

/** Before version 8, Vite's dev server moves this module to its cache and leaves the other files behind. */
function besideOriginal(url: URL): string {
  return url.href.replace("/node_modules/.vite/deps/", "/node_modules/mantou/web-client/dist/");
}
