// Opens each fixture and reads it all. The release did this to write the expected files, and the tests do it again.
/* global broker, collect */
import { join } from "node:path";
import { tool } from "../stores/brokers.mjs";
import { mantouBin, tempDir } from "../support/index.mjs";
import { PASSWORD } from "../support/users.mjs";
import { observe, observeLink, observeReplay, readQueue } from "./contents.mjs";
import { openAs, relayTo, restoreDatabase } from "./pages.mjs";
import { startServer, succeed, unpack, unzip, upstreamAt } from "./servers.mjs";

export const hubOf = async (name) => join(await unpack("hubs"), name);

/** `place` names the store of the edge: `{ dataDir }` or `{ args }`. */
export async function openEdge(t, place, hubDataDir, beforeReading = async () => {}) {
  const hub = await startServer(t, { dataDir: hubDataDir });
  const edge = await startServer(t, { ...place, config: upstreamAt(hub.stompPort) });
  await beforeReading(edge);
  return { ...(await observe(edge)), link: await observeLink(edge, hub) };
}

export async function openPage(t, page, beforeReading = async () => {}, beforeOpening = async () => {}) {
  const hub = await startServer(t, { dataDir: await hubOf("indexeddb") });
  await restoreDatabase(page, JSON.parse(unzip("indexeddb.json.gz")));
  await beforeOpening();
  await openAs(page, "ann", hub.wsPort);
  await beforeReading(hub);
  const edge = await relayTo(t, page);
  const found = { link: await observeLink(edge, hub) };
  found.api = await page.evaluate(async () => ({
    deadLetters: (await broker.deadLetters()).map(({ destination, reason }) => [destination, reason]),
    kitchen: await (await collect(broker, "/topic/tickets", { durable: "kitchen" })).take(2),
  }));
  Object.assign(found, await observe(edge));

  await page.evaluate(() => broker.close());
  await openAs(page, "bob", hub.wsPort);
  const { text, headers } = await (await (await hub.connect()).subscribe("/queue/shared.orders")).next();
  return { ...found, otherLogin: [text, headers["user-id"]] };
}

export async function openExport(t) {
  const dataDir = join(tempDir(), "data");
  await tool(["import", "--data-dir", dataDir], { input: unzip("export.jsonl.gz") });
  const hub = await startServer(t);
  const edge = await startServer(t, { dataDir, config: upstreamAt(hub.stompPort) });
  const outbox = await readQueue(await hub.connect(), "/queue/shared.orders", await edge.connect());
  return { ...(await observe(edge)), outbox };
}

export async function openArchive(t) {
  const server = await startServer(t);
  const login = ["--url", server.tcpUrl, "--login", "ann", "--passcode", PASSWORD];
  await succeed(mantouBin, ["replay", await unpack("archive"), "-d", "/queue/orders", "-d", "/queue/sparse", ...login]);
  return observeReplay(server);
}
