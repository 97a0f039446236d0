// What each feature costs on mixed traffic: `node bench/features.mjs [PART...]`. Linux only.
// The parts are transient, persistent, groups, wildcards and delayed. Each rate is a median of runs that take turns.
import { parseArgs } from "node:util";
import { MiB, peakMemory, range } from "../tests/server/helpers.mjs";
import { withBroker } from "./support/broker.mjs";
import { load, median } from "./support/load.mjs";
import { runParts } from "./support/parts.mjs";

const options = { runs: { type: "string", default: "3" }, duration: { type: "string", default: "1s" } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });

const HOUR_MS = 3_600_000;
const SPREAD = ["--destinations", 100];
const sending = (...headers) => headers.flatMap((header) => ["--send-header", header]);
const subscribing = (header) => ["--subscribe-header", header];
const SELECTING = [...sending("region:EU", "weight:12"), ...subscribing("selector:region = 'EU' AND weight > 9")];
const grouping = (groups) => [...sending("JMSXGroupID:g{n}"), "--variants", groups];

// In each table, the first load is the one that the others are compared with.
const FEATURES = {
  plain: ["/queue/plain"],
  "plain, on topics": ["/topic/plain"],
  "selector on a queue": ["/queue/selected", ...SELECTING],
  "selector on a topic": ["/topic/selected", ...SELECTING],
  "10 priorities": ["/queue/ranked", ...sending("priority:{n}"), "--variants", 10, "--any-order"],
  expiry: ["/queue/expiring", ...sending(`expiration:${HOUR_MS}`)],
  "10 groups in each queue": ["/queue/grouped", ...grouping(10)],
  "transactions of 100": ["/queue/batched", "--transaction", 100],
  "direct exchange": ["/exchange/amq.direct/key"],
  "topic exchange": ["/exchange/events/order.paid"],
  "queue arguments on each SEND": ["/queue/argued", ...sending(`x-message-ttl:${HOUR_MS}`)],
};

const CONFIG = `
[[policy]]
destination = "/queue/ranked.*"
max-priority = 9

[[exchange]]
name = "events"
type = "topic"
`;

const mixedLoad = (broker, ...args) => load(broker.tcpUrl, args, { mixed: true });

/** Prints the rate of each `[name, broker, arguments]`, and its ratio to the first one's. */
async function compare(title, loads) {
  const rates = loads.map(() => []);
  for (let run = 0; run < values.runs; run++) {
    for (const [index, [, broker, args]] of loads.entries()) {
      rates[index].push((await mixedLoad(broker, ...args, "--duration", values.duration)).per_second);
    }
  }
  console.log(title);
  for (const [index, [name]] of loads.entries()) {
    const [rate, plain] = [median(rates[index]), median(rates[0])];
    console.log(
      `  ${name.padEnd(32)}${Math.round(rate).toLocaleString("en").padStart(11)}/s  ${(rate / plain).toFixed(2)}x`,
    );
  }
}

const compareFeatures = (title, mode) =>
  withBroker({ config: CONFIG }, (broker) =>
    compare(
      title,
      Object.entries(FEATURES).map(([name, args]) => [name, broker, [...args, ...SPREAD, ...mode(args[0])]]),
    ),
  );

/** Patterns that share their first words with the published names, and have wildcards in each place. */
const nearMiss = (n) => [`prices.*.other${n}`, `prices.other${n}.>`, `*.tea.other${n}`, `prices.#.other${n}`][n % 4];

const parts = {
  transient: () => compareFeatures("Not persistent", () => []),

  // Only a durable subscription makes a topic or an exchange store anything.
  persistent: () =>
    compareFeatures("Persistent, with receipts and acks", (to) => [
      "--persistent",
      ...(to.startsWith("/queue/") ? [] : ["--durable"]),
    ]),

  groups: () =>
    withBroker({}, async (broker) => {
      for (const mode of [[], ["--persistent"]]) {
        const rivals = ["--consumers", 50, ...mode];
        await compare(`50 consumers of one queue, ${mode.length ? "" : "not "}persistent`, [
          ["plain", broker, ["/queue/plain", ...rivals]],
          ["1000 groups", broker, ["/queue/grouped", ...grouping(1000), ...rivals]],
        ]);
      }
    }),

  wildcards: () =>
    withBroker({}, (bare) =>
      withBroker({}, async (crowded) => {
        const client = await crowded.connect();
        await Promise.all(range(100_000).map((n) => client.subscribe(`/topic/${nearMiss(n)}`)));
        // With several names, a connection cannot just reuse the route of its last message.
        for (const names of [1, 100]) {
          const args = ["/topic/prices.tea", "--destinations", names];
          await compare(`Publishing to ${names} of a family of topics`, [
            ["alone", bare, args],
            ["100,000 other wildcards", crowded, args],
          ]);
        }
        await client.destroy();
      }),
    ),

  async delayed() {
    for (const mode of [["--persistent"], []]) {
      await withBroker({ config: '[limits]\nmemory = "64 MiB"' }, async (broker) => {
        const idle = peakMemory(broker.pid);
        const args = ["/queue/later", "--mode", "fill", "--count", 1e6, "--size", "100..300", ...mode];
        const { per_second } = await mixedLoad(broker, ...args, ...sending(`AMQ_SCHEDULED_DELAY:${HOUR_MS}`));
        const growth = (peakMemory(broker.pid) - idle) / MiB;
        console.log(
          `1,000,000 delayed messages, ${mode.length ? "" : "not "}persistent, 64 MiB limit: ` +
            `${growth.toFixed(0)} MiB more resident at the peak, ${Math.round(per_second).toLocaleString("en")}/s`,
        );
      });
    }
  },
};

await runParts(parts, positionals);
