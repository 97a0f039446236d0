// Runs the same loads on Mantou and its peers, one broker at a time: the broker on core 0, the load on core 1.
// Prints a Markdown table and writes a chart. Linux only; missing peers are installed with apt and micromamba.
//
//   node bench/peers.mjs [--size 128] [--brokers mantou,nats] [--loads fanout,idle]
//                                                         [--seconds 3] [--runs 3] [--chart target/peers.svg]
import { randomUUID } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { parseArgs } from "node:util";
import { BROKERS, install, withBroker } from "./peers/brokers.mjs";
import { chart, formatFigure } from "./peers/chart.mjs";
import { load, median } from "./support/load.mjs";

const [BROKER_CORE, LOAD_CORE] = [0, 1];
const IDLE_CONNECTIONS = 3000;
const MIN_BODY_BYTES = 16;
const DURABLE = "--persistent --durable --consumers 50 --window 1024";
const MIXED = "--destinations 100";
const MIXED_PERSISTENT = `${MIXED} --persistent --producers 8 --window 1024`;

/** The figure of a load is that of its last mode. Those that are not `mixed` repeat one message. */
const LOADS = {
  mixed: { mixed: true, args: MIXED },
  "mixed-ws": { mixed: true, ws: true, topic: true, args: "--destinations 1000" },
  "mixed-persistent": { mixed: true, args: MIXED_PERSISTENT },
  amqp: { mixed: true, amqp: true, args: MIXED },
  "amqp-persistent": { mixed: true, amqp: true, args: MIXED_PERSISTENT },
  "tcp-queue": { args: "--window 4096" },
  "ws-queue": { ws: true, args: "--window 4096" },
  fanout: { ws: true, topic: true, args: "--consumers 100 --window 256", unit: "deliveries/s" },
  "round-trip": { ws: true, args: "--window 1" },
  persistent: { args: "--persistent --window 1024" },
  "persistent-64": { args: "--persistent --producers 64 --window 64" },
  "durable-fill": { topic: true, modes: ["fill"], args: DURABLE },
  "durable-drain": { topic: true, modes: ["fill", "drain"], args: `${DURABLE} --count 10000`, unit: "deliveries/s" },
  idle: {
    ws: true,
    topic: true,
    modes: ["idle"],
    args: `--consumers ${IDLE_CONNECTIONS}`,
    unit: "KiB each, less is better",
  },
};

const defaults = {
  size: "128",
  brokers: Object.keys(BROKERS).join(),
  loads: Object.keys(LOADS).join(),
  seconds: "3",
  runs: "3",
  chart: "target/peers.svg",
};
const { values: options } = parseArgs({
  options: Object.fromEntries(
    Object.entries(defaults).map(([name, value]) => [name, { type: "string", default: value }]),
  ),
});

function chosen(flag, known) {
  const names = options[flag].split(",");
  if (names.every((name) => Object.hasOwn(known, name))) return names;
  console.error(`--${flag} takes some of ${Object.keys(known).join()}`);
  process.exit(2);
}

/** From half of `--size` to one and a half times it, so that a mixed load moves as many bytes of body. */
function sizeRange() {
  const spread = Math.min(options.size >> 1, options.size - MIN_BODY_BYTES);
  return `${options.size - spread}..${Number(options.size) + spread}`;
}

async function runOnce(name, broker, { mixed, ws, amqp, topic, modes = ["flow"], args }) {
  const destination = `/${topic ? "topic" : "queue"}/b${randomUUID().slice(0, 8)}`;
  const size = mixed ? sizeRange() : options.size;
  const common = [destination, "--size", size, "--duration", `${options.seconds}s`, ...args.split(" ")];
  // NATS carries the same traffic in its own protocol.
  const dialect = amqp && name !== "nats" ? ["--amqp"] : [];
  const url = dialect.length > 0 ? broker.amqpUrl : ws ? broker.wsUrl : broker.tcpUrl;
  let report;
  for (const mode of modes) {
    const all = [...common, "--mode", mode, ...dialect, ...(BROKERS[name].args ?? [])];
    report = await load(url, all, { mixed, core: LOAD_CORE });
  }
  return report.per_second;
}

/** One run only, since a second would reuse the memory that the first had freed. */
async function idleKib(name, broker) {
  const samples = [broker.residentKib()];
  const sampler = setInterval(() => samples.push(broker.residentKib()), 100);
  await runOnce(name, broker, LOADS.idle).finally(() => clearInterval(sampler));
  // The last second is left out, because the connections close in it.
  return (samples.at(-Math.min(11, samples.length >> 1)) - samples[0]) / IDLE_CONNECTIONS;
}

async function rate(name, broker, settings) {
  const warmAt = Date.now() + (BROKERS[name].warmUpMs ?? 0);
  do await runOnce(name, broker, settings);
  while (Date.now() < warmAt);
  const figures = [];
  while (figures.length < Number(options.runs)) figures.push(await runOnce(name, broker, settings));
  return median(figures);
}

async function compare(loadName, names) {
  const settings = LOADS[loadName];
  const figures = {};
  for (const name of names.filter((name) => !BROKERS[name].lacks?.some((need) => settings[need]))) {
    const measure = loadName === "idle" ? idleKib : rate;
    try {
      figures[name] = await withBroker(name, BROKER_CORE, (broker) => measure(name, broker, settings));
    } catch (error) {
      console.error(`${loadName} failed on ${name}: ${error.message}`);
      process.exitCode = 1;
    }
  }
  return { load: loadName, unit: settings.unit ?? "messages/s", figures };
}

const [names, loads] = [chosen("brokers", BROKERS), chosen("loads", LOADS)];
const peers = names.includes("mantou") ? names.filter((name) => name !== "mantou") : [];
const printRow = (first, cells) =>
  console.log(`| ${first.padEnd(40)} | ${cells.map((cell) => cell.padStart(17)).join(" | ")} |`);
names.forEach(install);

const titles = [...names.map((name) => BROKERS[name].title), ...peers.map((name) => `Mantou / ${BROKERS[name].title}`)];
printRow(`Load, ${options.size}-byte bodies`, titles);
printRow(
  "-".repeat(40),
  titles.map(() => `${"-".repeat(16)}:`),
);
const rows = [];
for (const name of loads) {
  const row = await compare(name, names);
  const { figures } = row;
  const cells = [...names.map((name) => figures[name]), ...peers.map((name) => figures.mantou / figures[name])];
  printRow(
    `${name} (${row.unit})`,
    cells.map((figure) => (Number.isFinite(figure) ? formatFigure(figure) : "")),
  );
  rows.push(row);
}
mkdirSync(dirname(options.chart), { recursive: true });
writeFileSync(options.chart, chart(`${options.size}-byte bodies, the broker on one core`, rows));
console.error(`Wrote ${options.chart}`);
