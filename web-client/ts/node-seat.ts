// In Node there is no worker: the worker's module runs in this thread, with the memory store.
import type { Attachment } from "./attachment.js";
import { MantouError } from "./errors.js";
import { ignore } from "./platform.js";
import { PROTOCOL_VERSION } from "./protocol.js";
import type { Announcement, Port, Settings, ToHost, ToTab } from "./protocol.js";
import { wasmUrl, type Seat } from "./seat.js";
import { serveInThisThread } from "./worker/main.js";

/** The little of Node's `process` that is used here. */
interface NodeProcess {
  getBuiltinModule?(name: "node:fs"): { readFileSync(url: URL): Uint8Array<ArrayBuffer> };
}

const { process } = globalThis as { process?: NodeProcess };

/** An Electron page has Node's modules too, but it is a browser. */
export const isNode = () =>
  process?.getBuiltinModule !== undefined && !globalThis.navigator?.userAgent.includes("Chrome");

export const readFile = (url: string) => process!.getBuiltinModule!("node:fs").readFileSync(new URL(url));

export function requireNodeSupport({ inMemory, upstream }: Settings): void {
  if (!inMemory) throw new MantouError("unsupported", 'Node has no IndexedDB; use store: "memory"');
  if (upstream && !globalThis.WebSocket) {
    throw new MantouError("unsupported", "an upstream needs a global WebSocket: Node 22, or --experimental-websocket");
  }
}

export class NodeSeat implements Seat {
  onAnnouncement: Seat["onAnnouncement"];

  readonly #settings: Settings;
  readonly #tab: string;
  readonly #attachment: Attachment;
  leave = ignore;

  constructor(settings: Settings, tab: string, attachment: Attachment) {
    this.#settings = settings;
    this.#tab = tab;
    this.#attachment = attachment;
  }

  async join(): Promise<void> {
    const { port1, port2 } = new MessageChannel();
    const port: Port<ToHost, ToTab> = port1;
    port.onmessage = ({ data }) => {
      if (data.type === "welcome") this.#attachment.attach(port, data.status);
      else this.#attachment.receive(data);
    };
    this.leave = () => port1.close();
    const hello = {
      type: "hello",
      version: PROTOCOL_VERSION,
      tab: this.#tab,
      visit: 1,
      settings: this.#settings,
    } as const;
    serveInThisThread(hello, port2, wasmUrl(), readFile);
  }

  announce(announcement: Announcement): void {
    this.onAnnouncement?.(announcement);
  }

  gone(): Promise<void> {
    return new Promise(ignore);
  }
}
