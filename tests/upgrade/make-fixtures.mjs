// Writes tests/fixtures/release-0.1.0 with that release's binary and package. It needs `faketime`.
//
//   MANTOU_BIN=RELEASE/target/release/mantou RELEASED_DIST=RELEASE/web-client/dist node tests/upgrade/make-fixtures.mjs
/* global broker, collect, publishAll */
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { gzipSync } from "node:zlib";
import { openTab, serveSite } from "../browser/harness.mjs";
import { tool } from "../stores/brokers.mjs";
import { startPostgres } from "../stores/postgres.mjs";
import { browse, freePort, launchBrowser, startProxy, tempDir, until } from "../support/index.mjs";
import { fill, fillIdle, fillLink, FUTURE, PAST } from "./contents.mjs";
import { openArchive, openEdge, openExport, openPage } from "./openings.mjs";
import { dumpDatabase, openAs, relayTo } from "./pages.mjs";
import { fixture, restore, SEGMENT_BYTES, startServer, succeed, unpack, upstreamAt } from "./servers.mjs";

const PAGE_SEGMENT_BYTES = 1 << 20;
const hubs = tempDir();
let cluster;

before(async () => {
  mkdirSync(fixture(""), { recursive: true });
  cluster = await startPostgres();
});
after(() => cluster.stop());

const zip = (name, text) => writeFileSync(fixture(name), gzipSync(text, { level: 9 }));
const expect = (name, found) => writeFileSync(fixture(`${name}.expected.json`), `${JSON.stringify(found, null, 1)}\n`);
const pack = (name, folder) =>
  succeed("tar", ["-czf", fixture(`${name}.tar.gz`), "--exclude=ballast", "--exclude=lock", "-C", folder, "."]);

/** The variables that start a server's wall clock at `date`. */
async function clockAt(date) {
  const library = await succeed("faketime", ["now", "printenv", "LD_PRELOAD"]);
  const seconds = Math.round((date - Date.now()) / 1000);
  return { LD_PRELOAD: library.trim(), FAKETIME: seconds < 0 ? `${seconds}` : `+${seconds}`, DONT_FAKE_MONOTONIC: "1" };
}

/** Starts a hub, behind a network as `fillLink` takes it. */
async function startHub(t, name, portName) {
  const hub = await startServer(t, { dataDir: join(hubs, name), env: await clockAt(FUTURE) });
  const proxy = await startProxy(t, hub[portName]);
  const network = {
    loseReplies: () => (proxy.intercept = (bytes, client, server) => void server.unpipe()),
    goDown() {
      proxy.intercept = (bytes, client) => Boolean(client.destroy());
      proxy.cutAll();
    },
  };
  return { hub, network, port: proxy.port };
}

/** Resolves with the server, still running. */
async function fillServer(t, name, place, config = "") {
  const { hub, network, port } = await startHub(t, name, "stompPort");
  const edge = await startServer(t, { ...place, config: config + upstreamAt(port), env: await clockAt(FUTURE) });
  const viewer = await edge.connect();
  edge.outboxLength = async () => (await browse(viewer, "/queue/mantou.outbox.hub")).length;
  await fillIdle(edge);
  await fillLink(edge, hub, network);
  await Promise.all([hub.stop(), edge.stop()]);
  const later = await startServer(t, { ...place, config: config + upstreamAt(port), env: await clockAt(PAST) });
  await fill(later, SEGMENT_BYTES);
  return later;
}

/** Opens a tab on the released package. `reloadAt(date)` sets the clock of its next worker. */
async function openReleasedTab(t) {
  const dist = tempDir();
  cpSync(process.env.RELEASED_DIST, dist, { recursive: true });
  const workerFile = join(dist, "mantou-worker.js");
  const worker = readFileSync(workerFile, "utf8");
  const site = await serveSite({ t, headers: { "cache-control": "no-store" } }, { "/dist/": dist });
  const page = await openTab(await launchBrowser({ t }), site, { sharedWorker: false });
  async function reloadAt(date) {
    writeFileSync(workerFile, `{ const { now } = Date; Date.now = () => now() + ${date - Date.now()}; }\n${worker}`);
    await page.removeExposedFunction("fromBroker").catch(() => {});
    await page.reload();
  }
  return { page, reloadAt };
}

test("files, with their export and archive", async (t) => {
  const [dataDir, archive] = [tempDir(), tempDir()];
  const server = await fillServer(t, "files", { dataDir }, `archive = ${JSON.stringify(archive)}\n`);
  await until(() => readdirSync(archive).length >= 5, "the sparse segments to be archived");
  await server.kill9();
  zip("export.jsonl.gz", await tool(["export", "--data-dir", dataDir]));
  await pack("files", dataDir);
  await pack("archive", archive);
});

test("PostgreSQL", async (t) => {
  const { url, name } = await cluster.database();
  await (await fillServer(t, "postgres", { args: ["--store", url] })).stop();
  const dump = await succeed("pg_dump", ["-h", "127.0.0.1", "-p", `${cluster.port}`, "-U", "postgres", "--no-owner", name]);
  // Only the newest psql knows these two commands.
  zip("postgres.sql.gz", dump.replace(/^\\(un)?restrict .*\n/gm, ""));
});

test("IndexedDB", async (t) => {
  const { hub, network, port } = await startHub(t, "indexeddb", "wsPort");
  const { page, reloadAt } = await openReleasedTab(t);
  await reloadAt(FUTURE);
  await openAs(page, "bob", await freePort());
  await page.evaluate(() => broker.publish("/queue/shared.orders", "Bob's order").then(() => broker.close()));

  await openAs(page, "ann", port);
  const edge = { ...(await relayTo(t, page)), outboxLength: () => page.evaluate(async () => (await broker.status()).outbox) };
  await fillIdle(edge);
  await fillLink(edge, hub, network);
  await hub.stop();

  await reloadAt(PAST);
  await openAs(page, "ann", port);
  await page.evaluate(async () => {
    await (await collect(broker, "/topic/tickets", { durable: "kitchen" })).close();
    await publishAll(broker, "/topic/tickets", [{ bun: "taro" }, "pork"]);
  });
  await fill(await relayTo(t, page), PAGE_SEGMENT_BYTES);
  await reloadAt(PAST);
  zip("indexeddb.json.gz", JSON.stringify(await dumpDatabase(page)));
  await pack("hubs", hubs);
});

test("what the release finds in each", async (t) => {
  const released = await unpack("hubs");
  expect("files", await openEdge(t, { dataDir: await unpack("files") }, join(released, "files")));
  expect("postgres", await openEdge(t, { args: ["--store", (await restore(cluster)).url] }, join(released, "postgres")));
  expect("indexeddb", await openPage(t, (await openReleasedTab(t)).page));
  expect("export", await openExport(t));
  expect("archive", await openArchive(t));
});
