// Times what clients do beside plain sending, each at one size and at ten times that: `node bench/scale.mjs [PART...]`.
// The parts are start, large, churn, many and commands. Node is the client but for large messages, so its work counts.
import { range } from "../tests/server/helpers.mjs";
import { mantou } from "../tests/support/index.mjs";
import { withBroker } from "./support/broker.mjs";
import { load } from "./support/load.mjs";
import { runParts, timed } from "./support/parts.mjs";

const AT_ONCE = 50;
const config = "[limits]\nsubscriptions = 100000";
const whole = (figure) => Math.round(figure).toLocaleString("en");

/** `prepare` gets a new broker, a client of it and a count, and resolves with the work to time. */
async function grow(title, count, prepare) {
  const times = [];
  for (const size of [count, 10 * count]) {
    const measure = async (broker) => timed(await prepare({ broker, client: await broker.connect(), count: size }));
    times.push(await withBroker({ config }, measure));
  }
  const figures = [whole(count), `${whole(times[0])} ms`, `${whole(times[1])} ms`, (times[1] / times[0]).toFixed(1)];
  console.log(`| ${title} | ${figures.join(" | ")} |`);
}

/** Sends a frame for each index, and waits until the broker has taken them all. */
function each(client, count, command, headersOf) {
  for (const index of range(count - 1)) client.frame(command, headersOf(index));
  return client.request(command, headersOf(count - 1));
}

/** Subscribes many times, and then unsubscribes from the oldest on. */
const subscriptions =
  (headersOf) =>
  ({ client, count }) =>
  async () => {
    await each(client, count, "SUBSCRIBE", (id) => ({ id, ...headersOf(id) }));
    await each(client, count, "UNSUBSCRIBE", (id) => ({ id, ...headersOf(id) }));
  };

const connections =
  (connect) =>
  ({ broker, count }) =>
  () =>
    Promise.all(
      range(AT_ONCE).map(async () => {
        for (let made = 0; made < count / AT_ONCE; made++) await (await connect(broker)).disconnect();
      }),
    );

/** Takes a queue's messages, and then gives a verdict on each, from the newest back. */
const verdicts =
  (command) =>
  async ({ client, count }) => {
    await client.sendAll("/queue/a", range(count).map(String));
    const messages = await (
      await client.subscribe("/queue/a", { ack: "client-individual", "prefetch-count": 0 })
    ).take(count);
    return () => each(client, count, command, (index) => ({ id: messages.at(-1 - index).headers.ack }));
  };

const fill = (broker, count) => load(broker.tcpUrl, ["/queue/a", "--mode", "fill", "--persistent", "--count", count]);

async function command(broker, args, input) {
  const { code, stderr } = await mantou([...args, "--url", broker.tcpUrl], { input });
  if (code !== 0) throw new Error(stderr);
}

const parts = {
  start: () =>
    grow("From `kill -9` to the first message of a backlog", 300_000, async ({ broker, count }) => {
      await fill(broker, count);
      await broker.kill9();
      return async () => {
        await broker.start();
        await (await (await broker.connect()).subscribe("/queue/a", { ack: "client", "prefetch-count": 1 })).next();
      };
    }),

  async churn() {
    await grow(
      "Connect and disconnect, TCP",
      1000,
      connections((broker) => broker.connect()),
    );
    await grow(
      "Connect and disconnect, WebSocket",
      1000,
      connections((broker) => broker.connectWs()),
    );
    await grow(
      "Subscribe and unsubscribe, one topic",
      5000,
      subscriptions(() => ({ destination: "/topic/a" })),
    );
    await grow(
      "The same, one queue",
      5000,
      subscriptions(() => ({ destination: "/queue/a" })),
    );
    await grow(
      "The same, a wildcard each",
      5000,
      subscriptions((id) => ({ destination: `/topic/${id}.*` })),
    );
    await grow(
      "The same, a selector each",
      5000,
      subscriptions((id) => ({ destination: "/topic/a", selector: `n = ${id}` })),
    );
    await grow(
      "The same, durable",
      5000,
      subscriptions(() => ({ destination: "/topic/a", durable: true })),
    );
  },

  async many() {
    await grow("A message to each of many queues, and its delivery", 5000, ({ client, count }) => async () => {
      const subscription = await client.subscribe("/queue/>");
      await each(client, count, "SEND", (index) => ({ destination: `/queue/${index}` }));
      await subscription.take(count);
    });
    await grow("Retained topics, and a subscriber to all", 5000, ({ client, count }) => async () => {
      await client.sendAll("", range(count).map(String), (index) => ({
        destination: `/topic/${index}`,
        "ActiveMQ.Retain": true,
      }));
      await (await client.subscribe("/topic/>", { "activemq.retroactive": true })).take(count);
    });
    await grow("Sends in one transaction", 10_000, ({ client, count }) => async () => {
      await client.request("BEGIN", { transaction: "t" });
      await each(client, count, "SEND", () => ({ destination: "/queue/a", transaction: "t" }));
      await client.request("COMMIT", { transaction: "t" });
    });
    await grow("Acks in reverse", 5000, verdicts("ACK"));
    await grow("NACKs in reverse", 5000, verdicts("NACK"));
  },

  async commands() {
    await grow("`mantou send`, lines from a pipe", 100_000, ({ broker, count }) => {
      const lines = `${"x".repeat(128)}\n`.repeat(count);
      return () => command(broker, ["send", "/queue/a"], lines);
    });
    await grow("`mantou subscribe`", 100_000, async ({ broker, count }) => {
      await fill(broker, count);
      return () => command(broker, ["subscribe", "/queue/a", "--count", String(count)]);
    });
  },

  async large() {
    console.log("\n| MB a second | TCP | WebSocket | TCP, persistent | WebSocket, persistent |");
    for (const mebibytes of [1, 16]) {
      const cells = [];
      for (const keeping of [[], ["--persistent"]]) {
        for (const url of ["tcpUrl", "wsUrl"]) {
          const args = ["--size", `${mebibytes} MiB`, "--window", 4, "--duration", "2s", ...keeping];
          const { per_second } = await withBroker({}, (broker) => load(broker[url], args));
          cells.push(whole((per_second * mebibytes * 2 ** 20) / 1e6));
        }
      }
      console.log(`| ${mebibytes} MiB | ${cells.join(" | ")} |`);
    }
  },
};

console.log("| Work | Count | Time | At ten times | Ratio |");
await runParts(parts, process.argv.slice(2));
