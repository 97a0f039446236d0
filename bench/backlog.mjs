// A backlog far larger than memory: `node bench/backlog.mjs [PART...]`. Linux only.
// The parts are memory, restart, subscribers, queues and sparse. `--scale 0.1` runs a tenth of each size.
import { parseArgs } from "node:util";
import { folderBytes, MiB, numbered, peakMemory, range } from "../tests/server/helpers.mjs";
import { sleep, until } from "../tests/support/index.mjs";
import { withBroker } from "./support/broker.mjs";
import { load } from "./support/load.mjs";
import { runParts, timed } from "./support/parts.mjs";

const { values, positionals } = parseArgs({ options: { scale: { type: "string" } }, allowPositionals: true });
const scaled = (count) => Math.round(count * Number(values.scale ?? 1));
const mebibytes = (bytes) => `${(bytes / MiB).toFixed(0)} MiB`;
const rate = ({ per_second }) => `${Math.round(per_second).toLocaleString("en")}/s`;
const withMemory = (size) => ({ config: `[limits]\nmemory = "${size}"` });
const journalBytes = (broker) => folderBytes(broker.dataDir, /^\d/);

function pass(broker, mode, count, persistent, destination = "/queue/backlog") {
  const keeping = persistent ? ["--persistent"] : [];
  return load(broker.tcpUrl, [destination, "--mode", mode, "--count", count, "--size", 200, ...keeping]);
}

const fillAndDrain = (memory, count, persistent) =>
  withBroker(withMemory(memory), async (broker) => ({
    fill: await pass(broker, "fill", count, persistent),
    drain: await pass(broker, "drain", count, persistent),
    peak: peakMemory(broker.pid),
  }));

const parts = {
  async memory() {
    for (const persistent of [true, false]) {
      const inMemory = await fillAndDrain("2 GiB", scaled(1e6), persistent);
      for (const count of [scaled(1e6), scaled(1e7)]) {
        const { fill, drain, peak } = await fillAndDrain("64 MiB", count, persistent);
        const ratio = (drain.per_second / inMemory.drain.per_second).toFixed(2);
        console.log(
          `${count} messages, persistent:${persistent}, 64 MiB limit: peak ${mebibytes(peak)}, ` +
            `fill ${rate(fill)}, drain ${rate(drain)}, ${ratio}x the drain from memory`,
        );
      }
    }
  },

  restart: () =>
    withBroker(withMemory("64 MiB"), async (broker) => {
      await pass(broker, "fill", scaled(1e7), true);
      await broker.kill9();
      const milliseconds = await timed(async () => {
        await broker.start();
        await (await (await broker.connect()).subscribe("/queue/backlog", { ack: "client" })).next();
      });
      console.log(`first of ${scaled(1e7)} messages after kill -9: ${milliseconds.toFixed(0)} ms from the start`);
    }),

  async subscribers() {
    const publish = (subscribers) =>
      withBroker({}, async (broker) => {
        const client = await broker.connect({ "client-id": "away" });
        const subscribe = (name) => client.subscribe("/topic/news", { "durable-subscription-name": name });
        await Promise.all(range(subscribers).map(subscribe));
        await client.disconnect();
        const sent = await pass(broker, "fill", scaled(2e6), true, "/topic/news");
        return { seconds: sent.seconds, bytes: journalBytes(broker) };
      });
    const [one, many] = [await publish(1), await publish(10_000)];
    const ratio = (key) => (many[key] / one[key]).toFixed(2);
    console.log(`10,000 offline subscribers against one: ${ratio("seconds")}x the time, ${ratio("bytes")}x the disk`);
  },

  queues: () =>
    withBroker({}, async (broker) => {
      const names = range(scaled(1e5)).map((number) => `/queue/q${number}`);
      const bodies = numbered(names.length, 200);
      const fill = await timed(async () => {
        await (await broker.connect()).sendAll("", bodies, (index) => ({ destination: names[index] }));
      });
      await broker.kill9();
      const restart = await timed(() => broker.start());
      const client = await broker.connect();
      const drain = await timed(() => Promise.all(names.map(async (name) => (await client.subscribe(name)).next())));
      console.log(
        `${names.length} queues: filled in ${fill.toFixed(0)} ms, restarted in ${restart.toFixed(0)} ms, ` +
          `drained in ${drain.toFixed(0)} ms, peak ${mebibytes(peakMemory(broker.pid))}`,
      );
    }),

  sparse: () =>
    withBroker({}, async (broker) => {
      const [size, rounds] = [1000, scaled(500)];
      const client = await broker.connect();
      for (const body of numbered(rounds, size)) {
        await client.send("/queue/unread", body);
        await load(broker.tcpUrl, ["/queue/busy", "--count", 9999, "--size", size, "--persistent"]);
      }
      const atOnce = folderBytes(broker.dataDir);
      await until(async () => journalBytes(broker) === (await sleep(1000).then(() => journalBytes(broker))));
      console.log(
        `after ${mebibytes(rounds * 10_000 * size)} with one message in 10,000 unread: ` +
          `${mebibytes(atOnce)} on disk at once, ${mebibytes(folderBytes(broker.dataDir))} when settled`,
      );
    }),
};

await runParts(parts, positionals);
