// The PostgreSQL store: persistent loads beside ActiveMQ's KahaDB, the tables' size after a drain, and failover.
// The broker and its database share core 0, as ActiveMQ has it alone, and the load runs on core 1.
//
//   node bench/postgres.mjs
import { randomUUID } from "node:crypto";
import { isListening, startOn, startStandby } from "../tests/stores/brokers.mjs";
import { startPostgres } from "../tests/stores/postgres.mjs";
import { sleep, until } from "../tests/support/index.mjs";
import { install, withBroker } from "./peers/brokers.mjs";
import { load, median, pinned } from "./support/load.mjs";

const [BROKER_CORE, LOAD_CORE] = [0, 1];
const JVM_WARM_UP = "8s";
const BACKLOG = 1_000_000;
const LOADS = {
  persistent: ["--persistent", "--window", 1024],
  "persistent-64": ["--persistent", "--producers", 64, "--window", 64],
};
const wrapper = pinned(BROKER_CORE, []);
const figure = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

async function rates({ tcpUrl }, warmUp) {
  const once = async (args, duration) =>
    (await load(tcpUrl, [`/queue/${randomUUID()}`, "--duration", duration, ...args], { core: LOAD_CORE })).per_second;
  await once(LOADS.persistent, warmUp);
  const figures = {};
  for (const [name, args] of Object.entries(LOADS)) {
    figures[name] = median([await once(args, "1.5s"), await once(args, "1.5s"), await once(args, "1.5s")]);
  }
  return figures;
}

async function shrinking(broker, database) {
  const backlog = ["/queue/backlog", "--persistent", "--count", BACKLOG, "--mode"];
  await load(broker.tcpUrl, [...backlog, "fill"], { core: LOAD_CORE });
  const full = await database.tableBytes();
  await load(broker.tcpUrl, [...backlog, "drain"], { core: LOAD_CORE });
  await sleep(3000);
  const sizes = [full, await database.tableBytes()].map((bytes) => `${figure(bytes / 1e6)} MB`);
  console.log(`tables: ${sizes[0]} with ${figure(BACKLOG)} messages waiting, ${sizes[1]} 3 s after they are drained`);
}

/** Ends `master`, and resolves with the standby that took over. */
async function failover(master, url, signal) {
  const standby = await startStandby(undefined, url);
  const started = performance.now();
  const stopped = master.stop(signal);
  while (!(await isListening(standby.tcpUrl))) await sleep(5);
  await (await until(() => standby.connect())).send("/queue/failover", "served");
  console.log(`${signal}: the standby's first receipt after ${figure(performance.now() - started)} ms`);
  await stopped;
  return standby;
}

install("activemq");
const peer = await withBroker("activemq", BROKER_CORE, (broker) => rates(broker, JVM_WARM_UP));
const cluster = await startPostgres({ wrapper });
const database = await cluster.database();
const url = database.urlWith({ sslmode: "disable" });
let master = await startOn(undefined, url, { wrapper });
for (const [name, rate] of Object.entries(await rates(master, "1s"))) {
  const both = `${figure(rate)} messages/s on PostgreSQL, ${figure(peer[name])} on ActiveMQ`;
  console.log(`${name}: ${both}, ${figure(rate / peer[name])}x`);
}
await shrinking(master, database);
for (const signal of ["SIGKILL", "SIGTERM"]) master = await failover(master, url, signal);
await master.stop();
await cluster.stop();
