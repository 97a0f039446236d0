// `mantou replay`.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { mantou, numbers, startBroker, tempDir, until } from "../support/index.mjs";
import { drain, drainTexts, tool } from "./brokers.mjs";

const archive = tempDir();
const BINARY = Buffer.of(0, 255, 10);
let broker, middle;

before(async () => {
  broker = await startBroker({ config: `archive = ${JSON.stringify(archive)}\n[limits]\nsegment = "64 KiB"` });
  const client = await broker.connect();
  await client.sendAll("/queue/shop.orders", ["early", BINARY], { colour: "a:b", expires: Date.now() + 3_600_000 });
  const receipted = Date.now();
  middle = await until(() => Date.now() > receipted + 1 && Date.now());
  await until(() => Date.now() > middle + 1);
  await client.send("/queue/shop.orders", "late");
  await client.send("/queue/shop.returns", "delayed", { AMQ_SCHEDULED_DELAY: 1 });
  await (await client.subscribe("/queue/shop.*")).take(4);
  await client.subscribe("/queue/filler");
  const isArchived = (text) => readdirSync(archive).some((name) => readFileSync(join(archive, name)).includes(text));
  await client.send("/queue/filler", "<last>");
  await until(() => client.sendAll("/queue/filler", numbers(20).map((n) => n.padEnd(4000))).then(() => isArchived("<last>")));
  await client.disconnect();
});
after(() => broker.stop());

async function replay(...args) {
  const { code, stdout, stderr } = await mantou(["replay", "--url", broker.tcpUrl, ...args]);
  assert.equal(code, 0, stderr);
  return stdout;
}

test("consumed messages come again, by destination, in order and whole", async () => {
  assert.match(await replay("--config", broker.configFile, "-d", "/queue/shop.*"), /Replayed 4 messages/);
  const orders = await drain(broker, "/queue/shop.orders");
  assert.deepEqual(orders.map(({ body }) => body), ["early", BINARY, "late"].map((body) => Buffer.from(body)));
  assert.equal(orders[0].headers.colour, "a:b");
  assert.ok(Number(orders[0].headers["original-timestamp"]) < middle);
  assert.deepEqual(await drainTexts(broker, "/queue/shop.returns"), ["delayed"]);
});

test("a time range picks messages, and --into sends them elsewhere", async () => {
  const orders = [archive, "-d", "/queue/shop.orders", "--into", "/queue/audit"];
  await replay(...orders, "--since", new Date(middle).toISOString());
  assert.deepEqual(await drainTexts(broker, "/queue/audit"), ["late"]);
  assert.match(await replay(...orders, "--since", "2001-02-03", "--until", String(middle), "--dry-run"), /Would replay 2 messages/);
  assert.deepEqual(await drainTexts(broker, "/queue/audit"), []);
});

test("a mistake or a damaged segment is named", async () => {
  const failure = async (...args) => (await mantou(["replay", "--dry-run", ...args])).stderr;
  assert.match(await failure(archive, "--since", "yesterday"), /invalid value 'yesterday'/);
  assert.match(await failure(archive, "--since", "2020-01-02", "--until", "2020-01-01"), /--until must be after/);
  const folder = tempDir();
  assert.match(await failure(folder), /holds no journal segments/);
  const name = readdirSync(archive).find((name) => readFileSync(join(archive, name)).includes("early"));
  writeFileSync(join(folder, name), readFileSync(join(archive, name), "latin1").replace("early", "EARLY"), "latin1");
  assert.match(await failure(folder), new RegExp(`${name} is damaged at byte`));
});

test("a queue with a comma in its name is not taken for a list of two", async (t) => {
  const dataDir = join(tempDir(), "data");
  const message = { destination: "/queue/one,two", delay: { due_at_ms: 1 }, body: "odd" };
  const lines = [{ mantou_export: { version: 1 } }, { message }, { end: {} }];
  await tool(["import", "--data-dir", dataDir], { input: lines.map((line) => JSON.stringify(line)).join("\n") });
  await startBroker({ t, dataDir });
  await until(async () => /Would replay 1 message/.test(await replay(dataDir, "--dry-run")), "the message to be due");
  const { code, stderr } = await mantou(["replay", dataDir, "--url", broker.tcpUrl]);
  assert.equal(code, 1);
  assert.match(stderr, /STOMP cannot name \/queue\/one,two; .*--into/);
  await replay(dataDir, "--into", "/queue/whole");
  assert.deepEqual([await drainTexts(broker, "/queue/whole"), await drainTexts(broker, "/queue/one")], [["odd"], []]);
});
