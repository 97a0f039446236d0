// A TCP proxy to a loopback port, for a network that misbehaves.
import { once } from "node:events";
import { createConnection, createServer } from "node:net";

/** Numbers from 0 up to 1 that a seed fixes. */
function seeded(seed) {
  return () => (seed = (seed * 48271) % 2147483647) / 2147483647;
}

export class FaultyProxy {
  /** While set, new connections are reset. */
  refusing = false;
  /** Called with the size of each chunk, before it is passed on. */
  onTraffic = () => {};
  #pairs = new Set();

  static async start(t, port) {
    const proxy = new FaultyProxy();
    const server = createServer((client) => proxy.#accept(client, port));
    await once(server.listen(0, "127.0.0.1"), "listening");
    proxy.url = `ws://127.0.0.1:${server.address().port}/ws`;
    t.after(() => {
      server.close();
      proxy.cut();
    });
    return proxy;
  }

  /** Resets every connection. */
  cut() {
    for (const { sockets } of this.#pairs) for (const socket of sockets) socket.destroy();
    this.#pairs.clear();
  }

  /** From now on, today's connections drop all bytes, and neither end learns when the other closes. */
  swallow() {
    for (const pair of this.#pairs) pair.swallowing = true;
  }

  #accept(client, port) {
    if (this.refusing) return void client.destroy();
    const server = createConnection(port, "127.0.0.1");
    const pair = { sockets: [client, server], swallowing: false };
    this.#pairs.add(pair);
    for (const [from, to] of [pair.sockets, pair.sockets.toReversed()]) {
      from.setNoDelay().on("error", () => {});
      from.on("close", () => pair.swallowing || to.destroy());
      from.on("data", (chunk) => {
        if (!pair.swallowing) this.onTraffic(chunk.length);
        if (!pair.swallowing) to.write(chunk);
      });
    }
  }
}

/** After each random stretch of traffic, cuts, refuses or swallows for a moment. Returns how often it did each. */
export function misbehave(proxy, { seed, meanBytes }) {
  const random = seeded(seed);
  const counts = { cut: 0, refuse: 0, swallow: 0 };
  const kinds = Object.keys(counts);
  let [untilNext, turn] = [meanBytes, 0];
  proxy.onTraffic = (bytes) => {
    if ((untilNext -= bytes) > 0) return;
    untilNext = (0.5 + random()) * meanBytes;
    const kind = kinds[turn++ % kinds.length];
    counts[kind]++;
    proxy.refusing = kind === "refuse";
    if (kind === "swallow") proxy.swallow();
    else proxy.cut();
    if (kind === "cut") return;
    setTimeout(() => {
      proxy.refusing = false;
      if (kind === "swallow") proxy.cut();
    }, 300 * random());
  };
  return counts;
}
