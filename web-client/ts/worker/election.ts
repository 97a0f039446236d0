// A worker in a browser: waits for the broker's Web Lock, and serves all tabs while it has it.
import loadCore from "#core";
import { allOrTimeout, defer, describe, holdLock, ignore, lockReleased, randomId } from "../platform.js";
import { brokerKey, tabKey } from "../protocol.js";
import type { Acceptance, Announcement, Nomination, Port, ToHost, ToTab } from "../protocol.js";
import { Host } from "./host.js";

type TabPort = Port<ToTab | Acceptance, ToHost | Nomination>;

async function download(url: string): Promise<void> {
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`status ${response.status}`);
    await loadCore({ module_or_path: response });
  } catch (error) {
    throw Object.assign(new Error(`cannot load ${url}: ${describe(error)}`), { code: "unsupported" });
  }
}

export class Candidate {
  readonly #lifeLock = `mantou-worker:${randomId()}`;
  readonly #alive = holdLock(this.#lifeLock);
  /** The tabs whose own worker this is. */
  readonly #ports = new Map<string, TabPort>();
  #coreLoaded?: Promise<void>;
  #standing = false;
  #host?: Host;

  listen(port: TabPort): void {
    port.onmessage = ({ data }) => void (data.type === "nominate" && this.#accept(data, port));
  }

  /** After an uncaught error the core's state is unknown, so the worker must not go on. */
  crash(error: unknown): void {
    this.#host?.abandon({ code: "store-failed", message: `the broker crashed: ${describe(error)}` });
    close();
  }

  async #accept({ name, tab, wasmUrl }: Nomination, port: TabPort): Promise<void> {
    // Loaded before it is needed, since by then the network may be gone.
    this.#coreLoaded = this.#coreLoaded?.catch(() => download(wasmUrl)) ?? download(wasmUrl);
    this.#coreLoaded.catch(ignore);
    this.#ports.set(tab, port);
    void lockReleased(tabKey(name, tab)).then(() => this.#ports.delete(tab));
    await this.#alive;
    port.postMessage({ type: "accepted", lock: this.#lifeLock });
    this.#stand(name);
  }

  #stand(name: string): void {
    if (this.#standing) return;
    this.#standing = true;
    void navigator.locks.request(brokerKey(name), async () => {
      this.#standing = false;
      if (this.#ports.size > 0) await this.#serve(name);
      if (this.#ports.size > 0) this.#stand(name);
    });
  }

  async #serve(name: string): Promise<void> {
    const host = (this.#host = new Host());
    const term = new AbortController();
    const gone = (tab: string) => lockReleased(tabKey(name, tab), term.signal);
    const openChannel = (key: string) => {
      const channel = new BroadcastChannel(key);
      term.signal.addEventListener("abort", () => channel.close());
      return channel;
    };
    const tabs = new Map<string, { channel: BroadcastChannel; heard: Promise<void>; hear(): void }>();
    const meet = (tab: string) => {
      if (!tabs.has(tab)) {
        const { promise: heard, resolve: hear } = defer();
        tabs.set(tab, { channel: openChannel(tabKey(name, tab)), heard, hear });
        host.expect(tab);
        void gone(tab).then(() => {
          host.dismiss(tab);
          hear();
        });
      }
      return tabs.get(tab)!;
    };

    const lobby = openChannel(brokerKey(name));
    lobby.onmessage = ({ data }: MessageEvent<Announcement>) => {
      if (data.type !== "hello") return;
      const { channel, hear } = meet(data.tab);
      host.admit(data, (this.#ports.get(data.tab) as Port<ToTab, ToHost> | undefined) ?? channel);
      hear();
    };
    lobby.postMessage({ type: "elected", term: host.term } satisfies Announcement);

    // Nothing is delivered until every open tab has had the chance to claim the messages that it is handling.
    const { held = [] } = await navigator.locks.query();
    const prefix = tabKey(name, "");
    const open = held.flatMap(({ name = "" }) => (name.startsWith(prefix) ? [name.slice(prefix.length)] : []));
    await allOrTimeout(open.map((tab) => meet(tab).heard));
    const sentAway = await host.run(this.#coreLoaded!);
    // A tab that has not yet heard of its end would ask the next host to open the store again.
    await allOrTimeout(sentAway.map(gone));
    term.abort();
  }
}
