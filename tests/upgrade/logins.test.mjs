// The release's database was Ann's last, and has an outbox of Bob's. Whoever opens it first, each gets only their own.
/* global broker, drain */
import assert from "node:assert/strict";
import { test } from "node:test";
import { openBroker, useBrowser } from "../browser/harness.mjs";
import { freePort } from "../support/index.mjs";
import { openAs, restoreDatabase } from "./pages.mjs";
import { expected, unzip } from "./servers.mjs";

const newSite = useBrowser();
const nowhere = await freePort();

const ANN = { outbox: 4, dead: expected("indexeddb").api.deadLetters.length, left: ["to both"] };
const NOTHING = { outbox: 0, dead: 0, left: [] };
const BOB = { ...NOTHING, outbox: 1 };

async function releasedSite(t) {
  const site = await newSite(t);
  const page = await site.openTab();
  await restoreDatabase(page, JSON.parse(unzip("indexeddb.json.gz")));
  return { site, page };
}

const open = (page, login) => (login ? openAs(page, login, nowhere) : openBroker(page, { name: "shop" }));

const contents = (page) =>
  page.evaluate(async () => ({
    outbox: (await broker.outbox()).length,
    dead: (await broker.deadLetters()).length,
    left: await drain(broker, "/queue/left"),
  }));

async function databases(page) {
  const all = await page.evaluate(() => indexedDB.databases());
  return all.filter(({ name }) => !name.includes("scratch"));
}

for (const order of [["bob", undefined, "carl", "ann"], [undefined, "ann", "bob"]]) {
  test(`opened in turn by ${order.map((login) => login ?? "no login").join(", ")}`, async (t) => {
    const { page } = await releasedSite(t);
    for (const login of order) {
      await open(page, login);
      assert.deepEqual(await contents(page), { ann: ANN, bob: BOB }[login] ?? NOTHING, login);
      await page.evaluate(() => broker.wipe({ force: true }));
    }
    assert.deepEqual(await databases(page), []);
  });
}

test("opened by all at once", async (t) => {
  const { site } = await releasedSite(t);
  const logins = ["bob", "ann", undefined, "bob"];
  const tabs = [];
  while (tabs.length < logins.length) tabs.push(await site.openTab());
  await Promise.all(tabs.map((tab, index) => open(tab, logins[index])));
  const found = [];
  for (const tab of tabs) found.push(await contents(tab));
  assert.deepEqual(found, [BOB, ANN, NOTHING, BOB]);
});

test("an outbox that cannot be moved at first is moved later", async (t) => {
  const { page } = await releasedSite(t);
  await page.evaluate(() => {
    const store = encodeURIComponent(`shop (Mantou's store for "bob")`);
    const released = new Promise((resolve) => (globalThis.release = resolve));
    return new Promise((held) => navigator.locks.request(`mantou:${store}`, () => (held(), released)));
  });
  await open(page, "ann");
  assert.deepEqual(await contents(page), ANN);
  await page.evaluate(async () => {
    globalThis.ann = broker;
    globalThis.release();
  });
  await open(page, "bob");
  await page.evaluate(async () => {
    await broker.publish("/queue/shared.orders", "new");
    await Promise.all([broker.close(), globalThis.ann.close()]);
  });
  await open(page, "bob");
  const texts = await page.evaluate(async () => (await broker.outbox()).map((message) => message.text()));
  assert.deepEqual(texts.sort(), ["Bob's order", "new"]);
});
