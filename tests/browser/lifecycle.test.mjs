// Closing and wiping a broker that has an upstream, and changing its options while it is open.
/* global Broker, broker, codeOf, collect, drain, eventually, publishAll, range, record, errors, prices */
import assert from "node:assert/strict";
import { test } from "node:test";
import { bodiesIn, startBroker, until } from "../support/index.mjs";
import { openBroker, untilStatus, useBrowser } from "./harness.mjs";
import { range as numbers } from "./page/helpers.js";
import { FaultyProxy } from "./proxy.mjs";

const newSite = useBrowser();
const share = ["/queue/orders", "/queue/results", "/topic/prices"];
const ADMIN_PASSWORD = "a long password";

/** A server, the network to it, and a tab whose broker is open with `options`. */
async function setUp(t, options, tabOptions) {
  const server = await startBroker({ t, env: { MANTOU_ADMIN_PASSWORD: ADMIN_PASSWORD } });
  const network = await FaultyProxy.start(t, server.wsPort);
  const site = await newSite(t, tabOptions);
  const page = await site.openTab();
  const upstream = { url: network.url, share };
  if (options) await openBroker(page, { upstream, ...options });
  return { server, client: await server.connect(), network, site, page, upstream };
}

function goOffline(network) {
  network.refusing = true;
  network.cut();
}

async function durablesOn(server) {
  const headers = { authorization: `Basic ${btoa(`admin:${ADMIN_PASSWORD}`)}` };
  return (await (await fetch(`${server.adminUrl}/api/subscriptions`, { headers })).json()).items;
}

test("close waits for the outbox of a memory store, even of two tabs that close together", async (t) => {
  const { client, page, upstream } = await setUp(t);
  await page.evaluate(async (upstream) => {
    const brokers = await Promise.all([1, 2].map(() => Broker.open({ store: "memory", upstream })));
    void publishAll(brokers[0], "/queue/orders", range(5));
    await Promise.all(brokers.map((broker) => broker.close()));
  }, upstream);
  assert.deepEqual(await bodiesIn(client, "/queue/orders"), numbers(5));
});

test("offline, that close rejects and loses nothing, unless it is forced", async (t) => {
  const { client, network, page, upstream } = await setUp(t, { store: "memory" });
  goOffline(network);
  const refusal = await page.evaluate(async () => {
    await broker.publish("/queue/orders", "kept");
    return broker.close().catch(({ code, message }) => [code, /force/.test(message)]);
  });
  assert.deepEqual(refusal, ["outbox-not-empty", true]);
  network.refusing = false;
  await page.evaluate(() => broker.publish("/queue/orders", "still open").then(() => broker.close()));

  goOffline(network);
  await openBroker(page, { store: "memory", upstream });
  const codes = await page.evaluate(async () => {
    await broker.publish("/queue/orders", "discarded");
    const closes = [broker.close(), broker.close({ force: true })];
    return [...(await Promise.all(closes.map(codeOf))), await codeOf(broker.status())];
  });
  assert.deepEqual(codes, ["no error", "no error", "closed"]);
  assert.deepEqual(await bodiesIn(client, "/queue/orders"), ["kept", "still open"]);
});

/** Borrows the one order, and answers and acks it in a transaction. The answer is large, so it takes a while. */
const answerOrder = (page) =>
  page.evaluate(async () => {
    const orders = await collect(broker, "/queue/orders", { ack: "manual" });
    await orders.take(1);
    await broker.transaction((transaction) => {
      transaction.publish("/queue/results", "x".repeat(2_000_000));
      transaction.ack(orders.messages[0]);
    });
  });

test("the ack of a borrowed message goes up only after what was published before it", async (t) => {
  const { client, network, page } = await setUp(t, { store: "memory" });
  await client.send("/queue/orders", "request");
  let passed = 0;
  network.onTraffic = (bytes) => (passed += bytes) > 500_000 && goOffline(network);
  await answerOrder(page);
  await until(() => network.refusing);
  await page.evaluate(() => broker.close({ force: true }));
  assert.deepEqual(await (await client.subscribe("/queue/orders")).texts(1), ["request"]);
  assert.deepEqual(await bodiesIn(client, "/queue/results"), []);
});

test("close waits for that ack too", async (t) => {
  const { client, page } = await setUp(t, { store: "memory" });
  await client.send("/queue/orders", "request");
  await answerOrder(page);
  await page.evaluate(() => broker.close());
  await client.send("/queue/orders", "next");
  assert.equal((await bodiesIn(client, "/queue/results")).length, 1);
  assert.deepEqual(await (await client.subscribe("/queue/orders")).texts(1), ["next"]);
});

test("wipe removes the durable subscriptions upstream, in use or not, also right after opening", async (t) => {
  const { server, page, upstream } = await setUp(t, {});
  await page.evaluate(async () => {
    for (const durable of ["idle", "busy"]) {
      await (await collect(broker, "/topic/prices", { durable, selector: `kind = '${durable}'` })).mirrored;
    }
    await broker.close();
  });
  assert.equal((await durablesOn(server)).length, 2);
  const databases = await page.evaluate(async (upstream) => {
    const [broker, other] = [await Broker.open({ upstream }), await Broker.open({ upstream })];
    record(other, "error");
    await collect(other, "/topic/prices", { durable: "busy", selector: "kind = 'busy'" });
    await broker.wipe();
    return (await indexedDB.databases()).filter(({ name }) => !name.includes("scratch"));
  }, upstream);
  assert.deepEqual([await durablesOn(server), databases], [[], []]);
});

test("wipe rejects while there are dead letters, and works offline", async (t) => {
  const { network, page } = await setUp(t, {});
  await page.evaluate(async () => (await collect(broker, "/topic/prices", { durable: "prices" })).mirrored);
  goOffline(network);
  const outcomes = await page.evaluate(async () => {
    await broker.subscribe("/queue/work", (message) => message.nack({ requeue: false }));
    await broker.publish("/queue/work", "refused");
    await eventually(async () => (await broker.deadLetters()).length === 1);
    const refusal = await codeOf(broker.wipe());
    return [refusal, (await broker.deadLetters()).length, await codeOf(broker.wipe({ force: true }))];
  });
  assert.deepEqual(outcomes, ["outbox-not-empty", 1, "no error"]);
});

for (const [store, sharedWorker] of [["indexeddb", true], ["indexeddb", false], ["memory", true]]) {
  const title = `${store}, ${sharedWorker ? "with" : "without"} SharedWorker`;
  test(`a newer tab's share wins, the old tab is told and goes on, and nothing is stranded (${title})`, async (t) => {
    const { client, site, page: old, upstream } = await setUp(t, { store }, { sharedWorker });
    await old.evaluate(async () => {
      globalThis.errors = record(broker, "error");
      globalThis.prices = await collect(broker, "/topic/prices", { durable: "prices" });
      globalThis.runs = [];
      const finished = new Promise((resolve) => (globalThis.finish = resolve));
      await broker.subscribe("/queue/work", (message) => (globalThis.runs.push(message.text()), finished));
      await broker.publish("/queue/work", "running");
      await broker.publish("/queue/refunds", "before");
      await prices.mirrored;
    });

    const newer = await site.openTab();
    await openBroker(newer, { store, upstream: { ...upstream, share: [...share, "/queue/refunds"] } });
    await newer.evaluate(async () => {
      globalThis.errors = record(broker, "error");
      globalThis.work = await collect(broker, "/queue/work");
      await broker.publish("/queue/refunds", "from the new tab");
    });
    await old.evaluate(() => (globalThis.finish(), broker.publish("/queue/refunds", "from the old tab")));
    const refunds = await client.subscribe("/queue/refunds");
    assert.deepEqual(await refunds.texts(3), ["before", "from the new tab", "from the old tab"]);
    await client.send("/topic/prices", "2.50");
    assert.deepEqual(
      await old.evaluate(async () => [await prices.take(1), errors.map(({ code }) => code), globalThis.runs]),
      [["2.50"], ["conflict"], ["running"]],
    );
    assert.deepEqual(await newer.evaluate(() => [errors, globalThis.work.texts]), [[], []]);

    await newer.close();
    await old.evaluate(() => broker.publish("/queue/refunds", "afterwards"));
    assert.deepEqual(await refunds.texts(1), ["afterwards"]);
  });
}

test("the newer options outlast the worker that took them up", async (t) => {
  const { client, site, page: host, upstream } = await setUp(t, {}, { sharedWorker: false });
  const [old, newer] = [await site.openTab(), await site.openTab()];
  await openBroker(old, { upstream });
  for (const tab of [host, old]) await tab.evaluate(() => void (globalThis.errors = record(broker, "error")));
  await openBroker(newer, { upstream: { ...upstream, share: ["/queue/>"] } });
  await old.evaluate(() => eventually(() => errors.length > 0));
  await Promise.all([newer.close(), host.close()]);
  await old.evaluate(() => broker.publish("/queue/refunds", "shared"));
  assert.deepEqual(await (await client.subscribe("/queue/refunds")).texts(1), ["shared"]);
});

test("a newer tab's bad options harm only that tab", async (t) => {
  const { page, upstream } = await setUp(t, {});
  await untilStatus(page, "link", "online");
  const found = await page.evaluate(async (upstream) => {
    const errors = record(broker, "error");
    await broker.publish("/queue/local", "not persistent", { persistent: false });
    const code = await codeOf(Broker.open({ upstream: { ...upstream, share: ["/nowhere/x"] } }));
    return [code, await drain(broker, "/queue/local"), errors];
  }, upstream);
  assert.deepEqual(found, ["invalid", ["not persistent"], []]);
});
