// Several brokers on one database.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { startAdmin } from "../admin/support.mjs";
import { startProxy, until } from "../support/index.mjs";
import { drainTexts, health, isListening, serving, startOn, startStandby } from "./brokers.mjs";
import { startPostgres } from "./postgres.mjs";

let cluster;
before(async () => (cluster = await startPostgres()));
after(() => cluster.stop());

async function assertStandsBy(broker) {
  assert.deepEqual(
    [await health(broker), await isListening(broker.tcpUrl), await isListening(broker.wsUrl)],
    [503, false, false],
  );
}

test("a standby keeps its STOMP ports closed, and SIGTERM hands over without waiting for the lease", async (t) => {
  const url = (await cluster.database()).urlWith({ lease: "1h" });
  const master = await startOn(t, url);
  const standby = await startAdmin(t, { args: ["--store", url], wait: false });
  await until(() => health(standby));
  await assertStandsBy(standby);
  assert.equal((await standby.api("GET", "overview")).role, "standby");
  await (await master.connect()).send("/queue/q", "handed over");

  assert.deepEqual(await master.stop(), { code: 0, signal: null });
  assert.deepEqual(await drainTexts(await serving(standby), "/queue/q"), ["handed over"]);
  assert.equal((await standby.api("GET", "overview")).role, "active");
});

test("a standby stops on SIGTERM", async (t) => {
  const { url } = await cluster.database();
  await startOn(t, url);
  assert.deepEqual(await (await startStandby(t, url)).stop(), { code: 0, signal: null });
});

test("of brokers that start together on an empty database, one serves", async (t) => {
  const { url } = await cluster.database();
  const brokers = await Promise.all([1, 2, 3].map(() => startOn(t, url, { wait: false })));
  const master = await serving(...brokers);
  for (const standby of brokers.filter((broker) => broker !== master)) {
    await until(() => standby.logs.includes("another broker holds the lease"));
    await assertStandsBy(standby);
  }
});

test("a master that is paused past its lease issues no receipt and writes nothing", async (t) => {
  const database = await cluster.database();
  const proxy = await startProxy(t, cluster.port);
  const paused = await startOn(t, database.urlWith({ port: proxy.port, lease: "3s" }));
  const standby = await startStandby(t, database.url);
  const [client, light] = [await paused.connect(), await paused.connectWs()];
  await client.send("/queue/q", "before");

  // It stops with a commit on its way, whose answer it will find when it wakes.
  proxy.intercept = (bytes) => bytes.includes("committed") && !paused.process.kill("SIGSTOP");
  const receipts = [client.send("/queue/q", "committed")];
  await serving(standby);
  let resumedWrites = "";
  proxy.intercept = (bytes) => void (resumedWrites += bytes.includes("stale") ? bytes : "");
  receipts.push(client.send("/queue/q", "stale"), light.send("/topic/t", "stale", { persistent: false }));
  paused.process.kill("SIGCONT");

  assert.deepEqual((await Promise.allSettled(receipts)).map(({ status }) => status), Array(3).fill("rejected"));
  await until(() => paused.logs.includes("another broker holds the lease"));
  await assertStandsBy(paused);
  assert.equal(resumedWrites, "");
  await standby.stop();
  assert.deepEqual(await drainTexts(await serving(paused), "/queue/q"), ["before", "committed"]);
});

test("the epoch fences a master that still believes in its lease", async (t) => {
  const database = await cluster.database();
  const url = database.urlWith({ lease: "1h" });
  const deposed = await startOn(t, url);
  const client = await deposed.connect();
  await client.send("/queue/q", "before");
  const standby = await startStandby(t, url);
  // As if the database's clock had jumped.
  await database.sql("UPDATE mantou_lease SET expires_at = now()");
  await serving(standby);

  await assert.rejects(client.send("/queue/q", "stale"));
  await until(() => deposed.logs.includes("another broker holds the lease"));
  await standby.stop();
  assert.deepEqual(await drainTexts(await serving(deposed), "/queue/q"), ["before"]);
});

test("a master that cannot renew stands by, and serves again when the database is back", async (t) => {
  const proxy = await startProxy(t, cluster.port);
  const broker = await startOn(t, (await cluster.database()).urlWith({ port: proxy.port, lease: "2s" }));
  const client = await broker.connect();
  await client.send("/queue/q", "kept");

  proxy.intercept = () => true;
  await client.closed;
  await until(async () => (await health(broker)) === 503);
  await assertStandsBy(broker);
  proxy.intercept = () => false;
  proxy.cutAll();
  assert.deepEqual(await drainTexts(await serving(broker), "/queue/q"), ["kept"]);
  assert.doesNotMatch(broker.logs, /hunter2/);
});
