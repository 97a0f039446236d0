// What outlives a reload, and a kill of the whole browser.
/* global broker, collect, drain, publishAll, range, eventually, pause */
import assert from "node:assert/strict";
import { test } from "node:test";
import { launchBrowser, until } from "../support/index.mjs";
import { killBrowser, openBroker, openTab, serveSite, useBrowser } from "./harness.mjs";
import { range as numbers } from "./page/helpers.js";

const newSite = useBrowser();

async function reload(page) {
  await page.reload();
  await openBroker(page);
}

test("after kill -9 of the browser, what got a receipt is there and what was acked stays away", async (t) => {
  const site = await serveSite({ t });
  let profile;
  const launch = async () => {
    const browser = await launchBrowser({ t, profile });
    profile = browser.profile;
    const page = await openTab(browser, site);
    await openBroker(page);
    return { browser, page };
  };

  for (const [round, killAfter] of [300, 20_000].entries()) {
    const { browser, page } = await launch();
    const known = { published: 0, acked: 0 };
    await page.exposeFunction("report", (counts) => Object.assign(known, counts));
    await page.evaluate(async (queue) => {
      const counts = { published: 0, acked: 0 };
      await broker.publish("/queue/fleeting", "x", { persistent: false });
      // Leaves the odd ones unsettled.
      const ackEven = (message) =>
        void (message.text() % 2 || message.ack().then(() => (counts.acked = +message.text() + 1)));
      await broker.subscribe(queue, ackEven, { ack: "manual", prefetch: 100 });
      void (async () => {
        for (;;) {
          await publishAll(broker, queue, range(50, counts.published));
          counts.published += 50;
          void globalThis.report(counts);
        }
      })();
    }, `/queue/${round}`);
    await until(() => known.published >= killAfter && known.acked > 0);
    await killBrowser(browser);

    const after = await launch();
    const left = (await after.page.evaluate((queue) => drain(broker, queue), `/queue/${round}`)).map(Number);
    assert.ok(
      left.every((number, index) => index === 0 || number > left[index - 1]),
      "in order, and once",
    );
    assert.deepEqual(
      left.filter((number) => number % 2 === 0 && number < known.acked),
      [],
    );
    const present = new Set(left);
    const mustBeThere = numbers(known.published)
      .map(Number)
      .filter((number) => number % 2 === 1 || number > 200);
    assert.deepEqual(
      mustBeThere.filter((number) => !present.has(number)),
      [],
    );
    assert.deepEqual(await after.page.evaluate(() => drain(broker, "/queue/fleeting")), []);
    await after.browser.close();
  }
});

test("a reload keeps queues and durable subscriptions, and drops what is not persistent", async (t) => {
  const page = await (await newSite(t)).openTab();
  await openBroker(page);
  await page.evaluate(async () => {
    await (await collect(broker, "/topic/prices.>", { durable: "prices" })).close();
    await publishAll(broker, "/topic/prices.tea", range(100));
    await broker.publish("/queue/q", "fleeting", { persistent: false });
    await broker.publish("/queue/q", "kept");
  });
  await reload(page);
  const found = await page.evaluate(async () => {
    const prices = await collect(broker, "/topic/prices.>", { durable: "prices" });
    return [await prices.take(100), await drain(broker, "/queue/q")];
  });
  assert.deepEqual(found, [numbers(100), ["kept"]]);
});

test("priority, delay, expiry, selectors, retained messages and de-duplication hold across a reload", async (t) => {
  const page = await (await newSite(t)).openTab();
  await openBroker(page);
  const sentAt = Date.now();
  await page.evaluate(async () => {
    const publish = (destination, body, headers) => broker.publish(destination, body, { headers });
    for (const priority of [1, 9, 5]) await publish("/queue/priority", priority, { priority, "x-max-priority": 9 });
    await publish("/queue/delay", "late", { AMQ_SCHEDULED_DELAY: 1500 });
    await publish("/queue/expiry", "stale", { expiration: 1 });
    await (await collect(broker, "/topic/buns", { durable: "big", selector: "size > 2" })).close();
    for (const size of [1, 3, 2, 4]) await publish("/topic/buns", size, { size });
    await publish("/topic/price", "last", { "ActiveMQ.Retain": true });
    await publish("/queue/once", "first", { "producer-id": "till", "producer-seq": 1 });
    await pause(5);
  });
  await reload(page);
  const found = await page.evaluate(async () => {
    const take = async (count, ...args) => (await collect(broker, ...args)).take(count);
    await broker.publish("/queue/once", "again", { headers: { "producer-id": "till", "producer-seq": 1 } });
    return {
      delay: await take(1, "/queue/delay"),
      delayedUntil: Date.now(),
      priority: await take(3, "/queue/priority"),
      expiry: await drain(broker, "/queue/expiry"),
      selector: await take(2, "/topic/buns", { durable: "big", selector: "size > 2" }),
      retained: await take(1, "/topic/price", { headers: { "activemq.retroactive": true } }),
      once: await drain(broker, "/queue/once"),
    };
  });
  const { delayedUntil, ...texts } = found;
  assert.ok(delayedUntil >= sentAt + 1500);
  assert.deepEqual(texts, {
    delay: ["late"],
    priority: ["9", "5", "1"],
    expiry: [],
    selector: ["3", "4"],
    retained: ["last"],
    once: ["first"],
  });
});

test("@stomp/stompjs works over broker.socket(), with durable subscriptions scoped by client id", async (t) => {
  const page = await (await newSite(t)).openTab();
  await openBroker(page);
  const found = await page.evaluate(async () => {
    const { Client } = await import("/stompjs/index.js");
    const connect = (id) =>
      new Promise((resolve) => {
        const client = new Client({
          webSocketFactory: () => broker.socket(),
          connectHeaders: { "client-id": id },
          reconnectDelay: 0,
        });
        client.onConnect = () => resolve(client);
        client.onStompError = (frame) => resolve(frame.headers.code);
        client.activate();
      });
    const subscribe = (client) =>
      new Promise((resolve) => {
        const bodies = [];
        client.watchForReceipt("subscribed", () => resolve(bodies));
        const headers = { "activemq.subscriptionName": "news", receipt: "subscribed" };
        client.subscribe("/topic/news", (message) => bodies.push([...message.binaryBody]), headers);
      });

    const [ann, bob] = [await connect("ann"), await connect("bob")];
    const [live] = [await subscribe(ann), await subscribe(bob)];
    const secondAnn = await connect("ann");
    await bob.deactivate();
    ann.publish({ destination: "/topic/news", binaryBody: new Uint8Array([255, 0, 10]) });
    await eventually(() => live.length === 1);
    await broker.publish("/topic/news", "é");
    const missed = await subscribe(await connect("bob"));
    await eventually(() => live.length === 2 && missed.length === 2);
    return { secondAnn, live, missed };
  });
  const bodies = [
    [255, 0, 10],
    [0xc3, 0xa9],
  ];
  assert.deepEqual(found, { secondAnn: "in-use", live: bodies, missed: bodies });
});
