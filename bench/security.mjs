// What users and permissions cost: `node bench/security.mjs`. Linux only.
import { execFileSync } from "node:child_process";
import { startBroker } from "../tests/support/index.mjs";
import { as, PASSWORD, user } from "../tests/support/users.mjs";
import { load, median } from "./support/load.mjs";

const [BROKER_CORE, LOAD_CORE] = [0, 1];
const ROUNDS = 9;
const RECONNECTS = 5000;

// The pattern that allows the load comes last, after twenty that do not.
const patterns = [...Array.from({ length: 20 }, (_, team) => `/queue/team${team}.*.{user}`), "/queue/bench.>"];
const config = user("ann", { send: patterns, subscribe: patterns });

async function startPinned(config) {
  const broker = await startBroker({ config });
  execFileSync("taskset", ["-a", "-p", "-c", String(BROKER_CORE), String(broker.pid)]);
  return broker;
}

async function permissions() {
  const brokers = [await startPinned(""), await startPinned(config)];
  const rates = [[], []];
  const options = { core: LOAD_CORE, env: { MANTOU_LOGIN: "ann", MANTOU_PASSCODE: PASSWORD } };
  // In turns, so that a change in the machine's speed falls on both.
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, broker] of brokers.entries()) {
      rates[index].push((await load(broker.wsUrl, [`/queue/bench.${round}`, "--duration", "1s"], options)).per_second);
    }
  }
  await Promise.all(brokers.map((broker) => broker.kill9()));
  const [open, guarded] = rates.map((figures) => Math.round(median(figures)).toLocaleString("en"));
  const cost = 100 * (1 - median(rates[1].map((rate, round) => rate / rates[0][round])));
  console.log(`ws-queue: ${open}/s with no users, ${guarded}/s with permissions, a cost of ${cost.toFixed(1)}%`);
}

/** On a broker that has just started, and so has never seen the password. */
async function reconnects(atOnce) {
  const broker = await startPinned(config);
  const started = performance.now();
  const client = async () => {
    for (let done = 0; done < RECONNECTS / atOnce; done++) await (await broker.connect(as("ann"))).disconnect();
  };
  await Promise.all(Array.from({ length: atOnce }, client));
  const seconds = (performance.now() - started) / 1000;
  console.log(`${RECONNECTS} reconnects on one login, ${atOnce} at a time: ${seconds.toFixed(2)} s`);
  await broker.kill9();
}

await permissions();
await reconnects(1);
await reconnects(500);
