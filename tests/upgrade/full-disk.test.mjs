// The first start on a store of release 0.1.0 has no room for its snapshot, and then crashes. Nothing is lost.
/* global broker, codeOf */
import assert from "node:assert/strict";
import { cpSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { devTools, useBrowser } from "../browser/harness.mjs";
import { MiB, smallDisk } from "../server/helpers.mjs";
import { startPostgres } from "../stores/postgres.mjs";
import { hubOf, openEdge, openPage } from "./openings.mjs";
import { openAs } from "./pages.mjs";
import { expected, restore, unpack } from "./servers.mjs";

const newSite = useBrowser();

/** Shows that the server is up and cannot write, kills it, calls `makeRoom`, and starts it again. */
const crashWhileFull = (makeRoom) => async (server) => {
  await assert.rejects((await server.connect()).send("/queue/today", "refused"), { code: "store-refused" });
  await server.kill9();
  await makeRoom();
  await server.start();
};

test("its files", async (t) => {
  const { folder, wrapper, outside } = await smallDisk("16m", t);
  cpSync(await unpack("files"), outside, { recursive: true });
  const journals = () => readdirSync(outside).filter((name) => name.endsWith(".journal"));
  const before = journals();
  assert.throws(() => writeFileSync(join(outside, "other"), Buffer.alloc(16 * MiB)), { code: "ENOSPC" });
  const makeRoom = () => {
    assert.deepEqual(journals().slice(0, before.length), before);
    rmSync(join(outside, "other"));
  };
  const found = await openEdge(t, { dataDir: folder, wrapper }, await hubOf("files"), crashWhileFull(makeRoom));
  assert.deepEqual(found, expected("files"));
});

test("its PostgreSQL database", async (t) => {
  const cluster = await startPostgres();
  t.after(() => cluster.stop());
  const database = await restore(cluster);
  await database.sql(`
    CREATE FUNCTION full_disk() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
    CREATE EVENT TRIGGER fill ON ddl_command_start WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS')
      EXECUTE FUNCTION full_disk()`);
  const makeRoom = () => database.sql("DROP FUNCTION full_disk CASCADE");
  const found = await openEdge(t, { args: ["--store", database.url] }, await hubOf("postgres"), crashWhileFull(makeRoom));
  assert.deepEqual(found, expected("postgres"));
});

test("its IndexedDB database", async (t) => {
  const site = await newSite(t);
  const page = await site.openTab();
  const setQuota = (quotaSize) => devTools(page, "Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize });
  const reloadWhileFull = async (hub) => {
    assert.equal(await page.evaluate(() => codeOf(broker.publish("/queue/today", "refused"))), "store-refused");
    await page.reload();
    await setQuota(1 << 30);
    await openAs(page, "ann", hub.wsPort);
  };
  assert.deepEqual(await openPage(t, page, reloadWhileFull, () => setQuota(1)), expected("indexeddb"));
});
