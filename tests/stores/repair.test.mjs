// `mantou store check` and `repair`.
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { mantou, numbers, startBroker, tempDir } from "../support/index.mjs";
import { drainTexts, startOn, tool } from "./brokers.mjs";
import { startPostgres } from "./postgres.mjs";

const config = '[limits]\nsegment = "64 KiB"';
const DURABLE = { "durable-subscription-name": "news" };
const bodies = numbers(400).map((number) => `<order ${number}>`.padEnd(500));
const waiting = bodies.slice(10);
const original = tempDir();
let originalId;

// Several segments of /queue/orders, of which the first ten are acked, and at the end one message for a subscription.
before(async () => {
  const broker = await startBroker({ config, dataDir: original });
  const client = await broker.connect({ "client-id": "ann" });
  originalId = client.connected["store-id"];
  await (await client.subscribe("/topic/news", DURABLE)).unsubscribe();
  for (let from = 0; from < bodies.length; from += 20) await client.sendAll("/queue/orders", bodies.slice(from, from + 20));
  const orders = await client.subscribe("/queue/orders", { ack: "client" });
  await client.ack((await orders.take(10))[9]);
  await client.send("/topic/news", "<headline>");
  await client.disconnect();
  await broker.stop();
});

/** A copy of the store, with ways to harm it. */
function copy() {
  const dataDir = tempDir();
  cpSync(original, dataDir, { recursive: true, filter: (path) => !path.endsWith("ballast") });
  const named = (suffix) => readdirSync(dataDir).filter((name) => name.endsWith(suffix)).sort().map((name) => join(dataDir, name));
  const holding = (text) => named(".journal").findLast((path) => readFileSync(path).includes(text));
  /** Calls `change` with the bytes of the last journal that has `text`, and where that is. Returns the file's name. */
  function harm(text, change = (bytes, at) => (bytes[at] ^= 1)) {
    const path = holding(text);
    const bytes = readFileSync(path);
    change(bytes, bytes.indexOf(text));
    writeFileSync(path, bytes);
    return path.slice(dataDir.length + 1);
  }
  return { dataDir, named, holding, harm, place: ["--data-dir", dataDir] };
}

/** Checks, repairs and starts a damaged store. The check must foretell the repair. */
async function repair(t, { dataDir, place }) {
  const check = await mantou(["store", "check", ...place]);
  assert.equal(check.code, 1, check.stdout);
  assert.match(check.stderr, /is damaged; `mantou store repair`/);
  const report = await tool(["repair", ...place]);
  assert.ok(report.startsWith(check.stdout), report);
  await tool(["check", ...place]);
  const broker = await startBroker({ t, config, dataDir });
  assert.notEqual((await broker.connect()).connected["store-id"], originalId);
  return { report, broker, orders: await drainTexts(broker, "/queue/orders") };
}

const lostCount = (report) => Number(/Lost: (\d+) messages? of \/queue\/orders/.exec(report)?.[1] ?? 0);

test("a sound store passes, also while its broker runs, and a repair leaves it alone", async (t) => {
  const { dataDir, place } = copy();
  assert.match(await tool(["check", ...place]), /391 messages can be delivered/);
  assert.match(await tool(["repair", ...place]), /nothing was changed/);
  const broker = await startBroker({ t, dataDir });
  assert.equal((await broker.connect()).connected["store-id"], originalId);
  assert.match(await tool(["check", ...place]), /is sound/);
  assert.match((await mantou(["store", "repair", ...place])).stderr, /in use/);
});

test("a flipped bit costs one message, and the damaged file is kept", async (t) => {
  const store = copy();
  const name = store.harm("<order 50>");
  const damaged = readFileSync(join(store.dataDir, name));
  assert.match((await mantou(["store", "export", ...store.place])).stderr, new RegExp(`${name} is damaged`));
  const { report, orders } = await repair(t, store);
  assert.match(report, new RegExp(`Damaged: ${name}, 5\\d\\d bytes from byte \\d+\nLost: 1 message of /queue/orders, sent between`));
  assert.deepEqual(orders, waiting.filter((body) => body !== bodies[50]));
  assert.ok(readFileSync(join(/kept in (.*)\.\n/.exec(report)[1], name)).equals(damaged));
});

test("damage to an acked message loses nothing", async (t) => {
  const store = copy();
  store.harm("<order 3>");
  const { report, orders } = await repair(t, store);
  assert.match(report, /No waiting message is lost/);
  assert.deepEqual(orders, waiting);
});

test("the loss of the very last message is counted against its subscription", async (t) => {
  const store = copy();
  store.harm("<headline>");
  const { report, orders } = await repair(t, store);
  assert.match(report, /Lost: 1 message of subscription news of client ann to \/topic\/news/);
  assert.doesNotMatch(report, /Unknown/);
  assert.deepEqual(orders, waiting);
});

const harms = {
  "a zeroed block": ({ harm }) => harm("<order 150>", (bytes, at) => bytes.fill(0, at, at + 4096)),
  "a cut segment": ({ holding }) => truncateSync(holding("<order 150>"), statSync(holding("<order 150>")).size >> 1),
  "a missing segment": ({ holding }) => rmSync(holding("<order 150>")),
};
for (const [name, harm] of Object.entries(harms)) {
  test(`after ${name}, the report counts exactly what is gone`, async (t) => {
    const store = copy();
    harm(store);
    const { report, orders } = await repair(t, store);
    assert.ok(lostCount(report) > 1, report);
    assert.equal(orders.length + lostCount(report), waiting.length, report);
    assert.deepEqual(orders, waiting.filter((body) => orders.includes(body)));
  });
}

test("a damaged snapshot is made up for by an older one", async (t) => {
  const store = copy();
  store.harm(originalId, (bytes, at) => bytes.fill(0xff, at - 20, at + 120));
  const { report, broker, orders } = await repair(t, store);
  assert.match(report, /Unknown: .* may also have held/);
  assert.deepEqual(orders.slice(-300), waiting.slice(-300));
  const news = await (await broker.connect({ "client-id": "ann" })).subscribe("/topic/news", DURABLE);
  assert.equal((await news.next()).text, "<headline>");
});

test("without the newest journal, what the older ones hold is kept", async (t) => {
  const store = copy();
  const newest = readFileSync(store.named(".journal").at(-1));
  rmSync(store.named(".journal").at(-1));
  const { report, orders } = await repair(t, store);
  assert.match(report, /Missing: \d+\.journal/);
  assert.deepEqual(orders, bodies.filter((body) => !newest.includes(body)));
});

test("messages whose queue is lost are rescued", async (t) => {
  const dataDir = tempDir();
  const broker = await startBroker({ t, dataDir });
  const client = await broker.connect();
  for (const body of ["one", "two"]) await client.send("/queue/orders", body);
  await broker.stop();
  const path = join(dataDir, readdirSync(dataDir).find((name) => name.endsWith(".journal")));
  // This spares the messages, in which the name follows a length that ends with a zero byte.
  writeFileSync(path, readFileSync(path, "latin1").replaceAll(/(?<!\0)orders/g, "ORDERS"), "latin1");
  const { report, orders } = await repair(t, { dataDir, place: ["--data-dir", dataDir] });
  assert.match(report, /Rescued: 2 messages .* into \/queue\/orders/);
  assert.deepEqual(orders, ["one", "two"]);
});

test("a bad checkpoint is mentioned, and is no damage", async () => {
  const { named, place } = copy();
  writeFileSync(named(".checkpoint")[0], "junk");
  assert.match(await tool(["check", ...place]), /checkpoint .* is unreadable/);
});

test("a newer format, or a folder with no store, is refused by name", async () => {
  const store = copy();
  store.harm("<headline>", (bytes) => bytes.writeUInt32LE(99, 8));
  for (const verb of ["check", "repair", "export"]) {
    assert.match((await mantou(["store", verb, ...store.place])).stderr, /format version 99, which is newer/);
    assert.equal((await mantou(["store", verb, "--data-dir", join(store.dataDir, "absent")])).code, 1);
  }
});

test("a store in PostgreSQL is repaired too", async (t) => {
  const cluster = await startPostgres();
  t.after(() => cluster.stop());
  const { url, sql } = await cluster.database();
  const broker = await startOn(t, url);
  const client = await broker.connect();
  for (const body of ["first", "second", "third"]) await client.send("/queue/orders", body);
  await broker.stop();
  const table = `mantou_file_${await sql("SELECT id FROM mantou_files WHERE name ~ 'journal' ORDER BY name DESC LIMIT 1")}`;
  await sql(`UPDATE ${table} SET bytes = overlay(bytes PLACING 'X' FROM position('second' IN bytes)) WHERE position('second' IN bytes) > 0`);

  const place = ["--store", url, "--data-dir", broker.dataDir];
  assert.equal((await mantou(["store", "check", ...place])).code, 1);
  assert.equal(lostCount(await tool(["repair", ...place])), 1);
  await broker.start();
  assert.deepEqual(await drainTexts(broker, "/queue/orders"), ["first", "third"]);
});
