// What a plugin adds to each message on the server: `node bench/plugins.mjs`, after `make plugins`. Linux only.
// Messages go to a topic that nobody reads, so that little else is timed.
import { readdirSync, readFileSync } from "node:fs";
import { example, startWith } from "../tests/plugins/support.mjs";
import { encodeFrame } from "../tests/support/index.mjs";
import { median } from "./support/load.mjs";

const MESSAGES = 100_000;
const ROUNDS = 31;
const BODY = JSON.stringify({ bun: "pork", region: "eu", card: "4111", note: "x".repeat(74) });

/** The processor time that a process has had, which other load on the machine disturbs less than the clock's. */
function cpuNanoseconds(pid) {
  const ofThread = (thread) => parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8"));
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + ofThread(thread), 0);
}

function load(name, { broker, client }, destination) {
  const frame = encodeFrame("SEND", { destination, persistent: "false", "content-type": "application/json" }, BODY);
  const frames = Buffer.concat(Array(MESSAGES).fill(frame));
  const samples = [];
  async function sample() {
    const before = cpuNanoseconds(broker.pid);
    client.write(frames);
    await client.send(destination, BODY, { persistent: "false" });
    if (client.error) throw client.error;
    samples.push((cpuNanoseconds(broker.pid) - before) / MESSAGES);
  }
  return { name, sample, samples };
}

const settings = { route_by_field: { field: "region", routes: { eu: "/topic/orders.eu" } } };
const names = ["accept_all", "require_json", "redact_fields", "route_by_field"];
const plugin = (name, i) => ({ path: example(name), destinations: [`/topic/orders.${i}.>`], settings: settings[name] ?? {} });
const [plain, plugged] = [await startWith(undefined, []), await startWith(undefined, names.map(plugin))];

const loads = [
  load("no plugin configured", plain, "/topic/orders.9.new"),
  load("plugins on other destinations", plugged, "/topic/orders.9.new"),
  ...names.map((name, i) => load(name, plugged, `/topic/orders.${i}.new`)),
];
for (let round = 0; round < ROUNDS; round++) {
  for (const { sample } of loads) await sample();
}
await Promise.all([plain.broker.stop(), plugged.broker.stop()]);

console.log(`Nanoseconds of the server's processor time for a message of ${BODY.length} bytes, median of ${ROUNDS} rounds`);
const totals = loads.map(({ samples }) => Math.round(median(samples)));
const rows = loads.map(({ name }, index) => [name, { total: totals[index], added: totals[index] - totals[0] }]);
console.table(Object.fromEntries(rows));
