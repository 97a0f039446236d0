// IndexedDB when it is large, full, closed, stuck, evicted or missing.
/* global Broker, broker, codeOf, drain, eventually, noise, publishAll, range, record */
import assert from "node:assert/strict";
import { test } from "node:test";
import { startBroker, until } from "../support/index.mjs";
import { devTools, openBroker, useBrowser } from "./harness.mjs";

const newSite = useBrowser({ args: ["--host-resolver-rules=MAP shop.test 127.0.0.1"] });

/** A tab with a worker of its own, in which a test can make IndexedDB misbehave. */
async function openWithWorker(t) {
  const page = await (await newSite(t, { sharedWorker: false })).openTab();
  await openBroker(page);
  return { page, worker: await until(() => page.workers()[0]) };
}

const usage = (page) => page.evaluate(async () => (await navigator.storage.estimate()).usage);

test("a backlog of 200,000 opens without being read whole, and IndexedDB shrinks as it drains", async (t) => {
  const { page } = await openWithWorker(t);
  await page.evaluate(async () => {
    for (let sent = 0; sent < 200_000; sent += 10_000) {
      const bodies = range(10_000, sent).map((index) => Object.assign(new Uint32Array(noise(128).buffer), [index]));
      await publishAll(broker, "/queue/backlog", bodies);
    }
    await broker.close();
  });
  const full = await usage(page);
  assert.ok(full > 200_000 * 128);

  await page.reload();
  await openBroker(page);
  const worker = await until(() => page.workers()[0]);
  const { backingStorageSize } = await worker.client.send("Runtime.getHeapUsage");
  assert.ok(backingStorageSize < full / 4, `the worker holds ${backingStorageSize} bytes of ${full}`);

  const inOrder = await page.evaluate(async () => {
    let [seen, inOrder] = [0, 0];
    await broker.subscribe(
      "/queue/backlog",
      ({ body }) => void (inOrder += new Uint32Array(body.buffer)[0] === seen++),
    );
    return eventually(() => seen === 200_000 && inOrder);
  });
  assert.equal(inOrder, 200_000);
  await until(async () => (await usage(page)) < full / 4);
});

test("on a full quota a publish rejects with that cause, nothing refused appears, and draining works", async (t) => {
  const site = await newSite(t);
  const page = await site.openTab();
  await devTools(page, "Storage.overrideQuotaForOrigin", { origin: site.url, quotaSize: 6 << 20 });
  await openBroker(page);
  const { accepted, refusal, store } = await page.evaluate(async () => {
    const accepted = [];
    let refusal;
    for (let sent = 0; !refusal; sent += 20) {
      const publish = (index) =>
        broker.publish("/queue/q", noise(8000), { headers: { index } }).then(
          () => accepted.push(index),
          (error) => (refusal = error),
        );
      await Promise.all(range(20, sent).map(publish));
    }
    return {
      accepted,
      refusal: [refusal.code, refusal.retryable, refusal.message],
      store: (await broker.status()).store,
    };
  });
  assert.deepEqual([refusal[0], refusal[1], store], ["store-refused", true, "full"]);
  assert.match(refusal[2], /quota/);

  await page.reload();
  await openBroker(page);
  const drained = await page.evaluate(async (count) => {
    const indexes = [];
    await broker.subscribe("/queue/q", (message) => message.ack().then(() => indexes.push(message.headers.index)));
    return eventually(() => indexes.length >= count && indexes);
  }, accepted.length);
  assert.deepEqual(drained, accepted);

  await page.reload();
  await openBroker(page);
  await page.evaluate(() => eventually(async () => (await codeOf(broker.publish("/queue/q", "room"))) === "no error"));
  assert.deepEqual(await page.evaluate(() => drain(broker, "/queue/q")), ["room"]);
});

/** Publishes "before", and then runs `sabotage` in the broker's worker. */
async function openAndSabotage(t, sabotage) {
  const { page, worker } = await openWithWorker(t);
  await page.evaluate(() => broker.publish("/queue/q", "before"));
  await worker.evaluate(sabotage);
  return page;
}

async function drainAfterReload(page) {
  await page.reload();
  await openBroker(page);
  return page.evaluate(() => drain(broker, "/queue/q"));
}

test("a database that is closed under the broker is opened again", async (t) => {
  const page = await openAndSabotage(t, () => {
    const { transaction } = IDBDatabase.prototype;
    IDBDatabase.prototype.transaction = function (...args) {
      IDBDatabase.prototype.transaction = transaction;
      this.close();
      return transaction.apply(this, args);
    };
  });
  await page.evaluate(() => broker.publish("/queue/q", "after"));
  assert.deepEqual(await drainAfterReload(page), ["before", "after"]);
});

test("a transaction that lands but never says so is found, and not written twice", async (t) => {
  const page = await openAndSabotage(t, () => {
    const { commit } = IDBTransaction.prototype;
    IDBTransaction.prototype.commit = function () {
      IDBTransaction.prototype.commit = commit;
      this.oncomplete = null;
      commit.call(this);
    };
  });
  const health = await page.evaluate(async () => {
    const statuses = record(broker, "status");
    await broker.publish("/queue/q", "silent");
    return statuses.map(({ store }) => store);
  });
  assert.deepEqual(health, ["degraded", "ok"]);
  assert.deepEqual(await drainAfterReload(page), ["before", "silent"]);
});

test("a transaction of many records that the browser aborts is written again", async (t) => {
  const page = await openAndSabotage(t, () => {
    const { commit } = IDBTransaction.prototype;
    IDBTransaction.prototype.commit = function () {
      IDBTransaction.prototype.commit = commit;
      this.abort();
    };
  });
  const large = "bun ".repeat(75_000);
  await page.evaluate((large) => broker.publish("/queue/q", large), large);
  assert.deepEqual(await drainAfterReload(page), ["before", large]);
});

test("a quota error in reconnecting does not refuse a message whose transaction has landed", async (t) => {
  const page = await openAndSabotage(t, () => {
    const [{ commit }, { transaction }] = [IDBTransaction.prototype, IDBDatabase.prototype];
    IDBTransaction.prototype.commit = function () {
      IDBTransaction.prototype.commit = commit;
      IDBDatabase.prototype.transaction = () => {
        IDBDatabase.prototype.transaction = transaction;
        throw new DOMException("no room", "QuotaExceededError");
      };
      commit.call(this);
      throw new DOMException("the connection was lost", "UnknownError");
    };
  });
  await page.evaluate(() => broker.publish("/queue/q", "landed"));
  assert.deepEqual(await drainAfterReload(page), ["before", "landed"]);
});

test("while the database is stuck, the status says so and there are no receipts", async (t) => {
  const page = await (await newSite(t)).openTab();
  await openBroker(page);
  const found = await page.evaluate(async () => {
    const opening = indexedDB.open("mantou");
    await new Promise((resolve) => (opening.onsuccess = resolve));
    const store = opening.result.transaction("mantou", "readwrite").objectStore("mantou");
    let [stuck, receipted] = [true, false];
    const hog = () => stuck && (store.get("").onsuccess = hog);
    hog();
    const published = broker.publish("/queue/q", "patient").then(() => (receipted = true));
    await eventually(async () => (await broker.status()).store === "degraded");
    const receiptedWhileStuck = receipted;
    stuck = false;
    await published;
    return [receiptedWhileStuck, await drain(broker, "/queue/q"), (await broker.status()).store];
  });
  assert.deepEqual(found, [false, ["patient"], "ok"]);
});

test("after storage is evicted, new messages are not taken for duplicates upstream", async (t) => {
  const server = await startBroker({ t });
  const orders = await (await server.connect()).subscribe("/queue/orders");
  const site = await newSite(t);
  const page = await site.openTab();
  await openBroker(page, { upstream: { url: server.wsUrl, login: "ann", share: ["/queue/orders"] } });
  await page.evaluate(() => publishAll(broker, "/queue/orders", ["1", "2"]));
  assert.deepEqual(await orders.texts(2), ["1", "2"]);
  await page.evaluate(() => eventually(async () => (await broker.status()).outbox === 0));

  await page.evaluate(() => void (globalThis.errors = record(broker, "error")));
  await devTools(page, "Storage.clearDataForOrigin", { origin: site.url, storageTypes: "indexeddb" });
  await page.evaluate(() => publishAll(broker, "/queue/orders", ["3", "4"]));
  assert.deepEqual(await orders.texts(2), ["3", "4"]);
  assert.match(await page.evaluate(() => globalThis.errors[0].message), /database was deleted/);
});

test("open rejects and says why, and never falls back to memory", async (t) => {
  const site = await newSite(t);
  const page = await site.openTab();
  const refusal = (options) =>
    page.evaluate(
      (options) =>
        Broker.open(options).then(
          () => "opened",
          (error) => `${error.code}: ${error.message}`,
        ),
      options,
    );

  await page.evaluate(() => new Promise((resolve) => (indexedDB.open("the app's own").onsuccess = resolve)));
  assert.match(await refusal({ name: "the app's own" }), /^store-failed: .*belongs to something else/);
  assert.match(await refusal({ upstream: { url: "/ws", share: ["/nowhere/x"] } }), /^invalid: .*nowhere/);
  await page.evaluate(() => delete globalThis.indexedDB);
  assert.match(await refusal(), /^unsupported: .*no IndexedDB/);
  await page.goto(`http://shop.test:${site.port}/`);
  assert.match(await refusal(), /^unsupported: .*secure context.*HTTPS/);
});

test("it asks for persistent storage and reports the answer", async (t) => {
  const site = await newSite(t);
  const page = await site.openTab();
  await site.browser.defaultBrowserContext().overridePermissions(site.url, ["persistent-storage"]);
  await openBroker(page);
  await page.evaluate(() => eventually(async () => (await broker.status()).persisted));
  assert.equal(await page.evaluate(() => navigator.storage.persisted()), true);
});
