// All that release 0.1.0 stored opens whole: clients get from today's broker what they got from that one.
/* global broker */
import assert from "node:assert/strict";
import { test } from "node:test";
import { useBrowser } from "../browser/harness.mjs";
import { tool } from "../stores/brokers.mjs";
import { startPostgres } from "../stores/postgres.mjs";
import { hubOf, openArchive, openEdge, openExport, openPage } from "./openings.mjs";
import { openAs } from "./pages.mjs";
import { expected, restore, unpack } from "./servers.mjs";

const newSite = useBrowser();

/** Makes the broker read back what today's release has written over the old store. */
async function writeAndCrash(server) {
  await (await server.connect()).send("/queue/today", "x".repeat(100_000));
  await server.kill9();
  await server.start();
}

test("its files", async (t) => {
  const dataDir = await unpack("files");
  assert.match(await tool(["check", "--data-dir", dataDir]), /is sound/);
  assert.deepEqual(await openEdge(t, { dataDir }, await hubOf("files")), expected("files"));
});

test("its files, after today's broker has written to them and crashed", async (t) => {
  const found = await openEdge(t, { dataDir: await unpack("files") }, await hubOf("files"), writeAndCrash);
  assert.deepEqual(found, expected("files"));
});

test("its PostgreSQL database", async (t) => {
  const cluster = await startPostgres();
  t.after(() => cluster.stop());
  const args = ["--store", (await restore(cluster)).url];
  assert.match(await tool(["check", ...args]), /is sound/);
  assert.deepEqual(await openEdge(t, { args }, await hubOf("postgres"), (edge) => edge.restart()), expected("postgres"));
});

test("its IndexedDB database, with the outboxes of two logins", async (t) => {
  const page = await (await newSite(t)).openTab();
  const writeAndReload = async (hub) => {
    await page.evaluate(() => broker.publish("/queue/today", "x".repeat(600_000)));
    await page.reload();
    await openAs(page, "ann", hub.wsPort);
  };
  assert.deepEqual(await openPage(t, page, writeAndReload), expected("indexeddb"));
});

test("its export", async (t) => {
  assert.deepEqual(await openExport(t), expected("export"));
});

test("its archive", async (t) => {
  assert.deepEqual(await openArchive(t), expected("archive"));
});
