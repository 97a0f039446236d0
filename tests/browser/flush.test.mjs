// `Broker.flush`, in a service worker.
import assert from "node:assert/strict";
import { test } from "node:test";
import { bodiesIn, numbers, startBroker } from "../support/index.mjs";
import { openBroker, untilStatus, useBrowser } from "./harness.mjs";
import { FaultyProxy } from "./proxy.mjs";

const newSite = useBrowser();

/** A tab whose outbox has 50 messages, and whose server cannot be reached. */
async function withOutbox(t) {
  const server = await startBroker({ t });
  const proxy = Object.assign(await FaultyProxy.start(t, server.wsPort), { refusing: true });
  const options = { upstream: { url: proxy.url, login: "ann", share: ["/queue/orders"] } };
  const site = await newSite(t);
  const page = await site.openTab();
  await openBroker(page, options);
  await page.evaluate(async () => {
    await navigator.serviceWorker.register("flusher.js", { type: "module" });
    await navigator.serviceWorker.ready;
    await globalThis.publishAll(globalThis.broker, "/queue/orders", globalThis.range(50));
  });
  return { proxy, options, site, page, client: await server.connect() };
}

const flush = (page, options) =>
  page.evaluate(async (options) => {
    (await navigator.serviceWorker.ready).active.postMessage(options);
    return new Promise((resolve) => (navigator.serviceWorker.onmessage = ({ data }) => resolve(data)));
  }, options);

test("Background Sync sends the outbox with no tab open, once", async (t) => {
  const { proxy, options, site, page, client } = await withOutbox(t);
  await page.evaluate(() => globalThis.broker.close());
  await page.close();
  const tools = await (await site.browser.pages())[0].createCDPSession();
  const registered = new Promise((resolve) => tools.on("ServiceWorker.workerRegistrationUpdated", resolve));
  await tools.send("ServiceWorker.enable");
  const { registrationId } = (await registered).registrations.find(({ scopeURL }) => scopeURL.startsWith(site.url));
  proxy.refusing = false;
  const orders = await client.subscribe("/queue/orders");
  const sync = { origin: site.url, registrationId, tag: JSON.stringify(options), lastChance: false };
  await tools.send("ServiceWorker.dispatchSyncEvent", sync);
  assert.deepEqual(await orders.texts(50), numbers(50));

  const next = await site.openTab();
  await openBroker(next, options);
  // The service worker may still be running the broker, and a browser ends it without warning.
  await tools.send("ServiceWorker.stopAllWorkers");
  await next.evaluate(() => globalThis.broker.publish("/queue/orders", "next"));
  assert.deepEqual(await orders.texts(1), ["next"]);
});

test("it rejects while the server is away, keeps the outbox, and works the next time", async (t) => {
  const { proxy, options, page, client } = await withOutbox(t);
  await page.evaluate(() => globalThis.broker.close());
  assert.match(await flush(page, options), /^outbox-not-empty: the upstream lacks 50 message\(s\): cannot connect/);
  assert.match(await flush(page, {}), /^invalid/);
  proxy.refusing = false;
  assert.equal(await flush(page, options), "flushed");
  assert.deepEqual(await bodiesIn(client, "/queue/orders"), numbers(50));
});

test("beside an open tab it uses that tab's broker, and leaves its options alone", async (t) => {
  const { proxy, options, page, client } = await withOutbox(t);
  await page.evaluate(() => void (globalThis.errors = globalThis.record(globalThis.broker, "error")));
  proxy.refusing = false;
  assert.equal(await flush(page, { upstream: { ...options.upstream, share: ["/queue/older"] } }), "flushed");
  await page.evaluate(() => globalThis.broker.publish("/queue/orders", "50"));
  await untilStatus(page, "outbox", 0);
  assert.deepEqual(await bodiesIn(client, "/queue/orders"), numbers(51));
  assert.deepEqual(await page.evaluate(() => globalThis.errors), []);
});
