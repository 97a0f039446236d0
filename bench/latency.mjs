// Latency at half the top rate while the broker has other work: `node bench/latency.mjs [PART...]`. Linux only, with
// two cores or more. The parts are quiet, checkpoint, compaction, purge and arrivals. `--persistent` times persistent
// messages, and `--rate N` offers another rate.
import { once } from "node:events";
import { request } from "node:http";
import { parseArgs } from "node:util";
import { folderBytes, MiB, range } from "../tests/server/helpers.mjs";
import { sleep } from "../tests/support/index.mjs";
import { withBroker } from "./support/broker.mjs";
import { load, pinned } from "./support/load.mjs";
import { runParts } from "./support/parts.mjs";

const options = { persistent: { type: "boolean" }, rate: { type: "string" } };
const { values, positionals } = parseArgs({ options, allowPositionals: true });
const keeping = values.persistent ? ["--persistent"] : [];
const PASSWORD = "only for this benchmark";
const onItsOwnCore = { wrapper: pinned(0, []), env: { MANTOU_ADMIN_PASSWORD: PASSWORD } };
const perSecond = (rate) => `${Math.round(rate).toLocaleString("en")}/s`;
const drive = (url, ...args) => load(url, args, { core: 1 });
const fill = (broker, ...args) => drive(broker.tcpUrl, ...args, "--mode", "fill", "--persistent");
// A second generator gets what the broker leaves of its core. Beside the first, it would pass for latency.
const driveBeside = (url, ...args) => load(url, args, { core: 0, wrapper: ["chrt", "--idle", "0"] });

let rate = values.rate;

/** Prints the latency of a flow during which `disturb` runs. That resolves with a note on what happened. */
function measure(name, { config, prepare, disturb, duration = "4s" }) {
  return withBroker({ ...onItsOwnCore, config }, async (broker) => {
    rate ??= Math.round((await drive(broker.tcpUrl, ...keeping)).per_second / 2);
    await prepare?.(broker);
    const flow = drive(broker.tcpUrl, ...keeping, "--rate", rate, "--duration", duration);
    const [{ latency_ms, per_second }, note] = await Promise.all([flow, sleep(300).then(() => disturb?.(broker))]);
    const figures = ["p50", "p99", "p999", "max"].map((key) => `${key} ${latency_ms[key].toFixed(2)}`).join(", ");
    console.log(`${name.padEnd(10)} at ${perSecond(per_second)}: ${figures} ms${note ? ` (${note})` : ""}`);
  });
}

/** Purges queues, and says how the store has shrunk by the time that the flow is about to end. */
async function purge(broker, queues) {
  const stored = () => `${Math.round(folderBytes(broker.dataDir, /journal$/) / MiB)} MiB of journal`;
  const before = stored();
  // Not with `fetch`, whose first use keeps Node's compiler busy on the broker's core for a tenth of a second.
  for (const queue of queues) {
    const url = `${broker.adminUrl}/api/queues/${encodeURIComponent(queue)}/purge`;
    const [response] = await once(request(url, { method: "POST", auth: `admin:${PASSWORD}` }).end(), "response");
    if (response.resume().statusCode !== 200) throw new Error(`the purge of ${queue} got ${response.statusCode}`);
  }
  await sleep(3000);
  return `from ${before} to ${stored()} and ${Math.round(folderBytes(broker.dataDir, /compacted$/) / MiB)} compacted`;
}

const parts = {
  quiet: () => measure("quiet", {}),

  checkpoint: () =>
    measure("checkpoint", {
      config: `[limits]\nsegment = "4 MiB"`,
      prepare: (broker) => fill(broker, "/queue/many", "--destinations", 1000, "--count", 100_000),
      async disturb(broker) {
        const large = ["--size", "64 KiB", "--rate", 200, "--duration", "3s"];
        await driveBeside(broker.tcpUrl, "/queue/large", "--mode", "fill", "--persistent", ...large);
        return "1,000 queues, and a new segment three times a second or more";
      },
    }),

  compaction: () =>
    measure("compaction", {
      prepare: (broker) => fill(broker, "/queue/mixed", "--destinations", 10, "--count", 2_000_000),
      disturb: (broker) =>
        purge(
          broker,
          range(9).map((number) => `/queue/mixed.${number}`),
        ),
    }),

  purge: () =>
    measure("purge", {
      prepare: (broker) => fill(broker, "/queue/backlog", "--count", 3_000_000),
      disturb: (broker) => purge(broker, ["/queue/backlog"]),
    }),

  arrivals: () =>
    measure("arrivals", {
      duration: "16s",
      async disturb(broker) {
        const start = performance.now();
        await driveBeside(broker.wsUrl, "/topic/crowd", "--mode", "idle", "--consumers", 15_000, "--duration", "1ms");
        return `15,000 WebSockets came and went in ${((performance.now() - start) / 1000).toFixed(1)} s`;
      },
    }),
};

await runParts(parts, positionals);
