// One Java program against Mantou and ActiveMQ: `node bench/jms.mjs [SECONDS]`. Linux only, with two cores or more.
// Each load warms up for that long, 4 by default, and is then measured for as long.
import { join } from "node:path";
import { compile } from "../tests/jms/java.mjs";
import { repoRoot, run } from "../tests/support/index.mjs";
import { install, withBroker } from "./peers/brokers.mjs";
import { pinned } from "./support/load.mjs";

const [BROKER_CORE, LOAD_CORE] = [0, 1];
const LONGEST_RUN_MS = 30 * 60_000;
const seconds = process.argv[2] ?? "4";
const classPath = await compile(join(repoRoot, "bench/jms"));

/** @param {"mantou" | "activemq"} name */
function measure(name) {
  install(name);
  return withBroker(name, BROKER_CORE, async ({ openwireUrl, pid }) => {
    const [program, ...args] = pinned(LOAD_CORE, ["java", "-cp", classPath, "Loads", openwireUrl, String(pid), seconds]);
    const { code, stdout, stderr } = await run(program, args, { timeout: LONGEST_RUN_MS });
    if (code !== 0) throw new Error(`the loads failed on ${name}: ${stderr}`);
    const lines = stdout.trim().split("\n").map((line) => line.split("\t"));
    return lines.map(([title, rate, cpuMicros]) => ({ title, rate: Number(rate), cpuMicros: Number(cpuMicros) }));
  });
}

const [ours, theirs] = [await measure("mantou"), await measure("activemq")];
console.log("| Load | Mantou, a second | ActiveMQ | Ratio | Mantou's CPU, µs each | ActiveMQ's | Ratio |");
console.log("|---|--:|--:|--:|--:|--:|--:|");
for (const [index, mantou] of ours.entries()) {
  const activemq = theirs[index];
  const rates = [mantou, activemq].map(({ rate }) => Math.round(rate).toLocaleString("en"));
  const costs = [mantou, activemq].map(({ cpuMicros }) => cpuMicros.toFixed(1));
  const [faster, cheaper] = [mantou.rate / activemq.rate, mantou.cpuMicros / activemq.cpuMicros];
  console.log(`| ${[mantou.title, ...rates, faster.toFixed(1), ...costs, cheaper.toFixed(2)].join(" | ")} |`);
}
