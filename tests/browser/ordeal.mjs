// Messages up to a queue and down to a durable subscription, while everything that can fail does.
/* global broker, collect, drain, eventually, publishAll, range */
import { launchBrowser, until } from "../support/index.mjs";
import { killBrowser, openBroker, openTab, serveSite } from "./harness.mjs";
import { range as numbers } from "./page/helpers.js";
import { misbehave, FaultyProxy } from "./proxy.mjs";

const COUNT = 10_000;
const [UP, DOWN] = ["/queue/orders", "/topic/prices"];

/**
 * `server` has `wsPort`, `connect()`, `kill9()` and `start()`. Resolves with what each end has stored, beside what
 * was `sent`, and with how often the proxy misbehaved.
 */
export async function ordeal(t, server, { credentials, meanBytes = 600_000 } = {}) {
  const site = await serveSite({ t });
  const proxy = await FaultyProxy.start(t, server.wsPort);
  let browser = await launchBrowser({ t });
  let page = await openTab(browser, site);
  const open = () => openBroker(page, { upstream: { url: proxy.url, share: [UP, DOWN], ...credentials } });
  await open();
  await page.evaluate(async (topic) => {
    const subscription = await collect(broker, topic, { durable: "prices" });
    await subscription.mirrored;
    await subscription.close();
  }, DOWN);

  const reload = () => page.reload().then(open);
  const restartServer = () => server.kill9().then(() => server.start());
  const restartBrowser = async () => {
    await killBrowser(browser);
    browser = await launchBrowser({ t, profile: browser.profile });
    page = await openTab(browser, site);
    await open();
  };
  const mishaps = [reload, restartServer, restartBrowser, reload, restartBrowser, restartServer, reload, reload];
  const misbehaved = misbehave(proxy, { seed: 7, meanBytes });
  const share = COUNT / mishaps.length;
  for (const [round, mishap] of mishaps.entries()) {
    const producer = await server.connect();
    await producer.sendAll(DOWN, numbers(share, round * share), { persistent: true });
    await producer.disconnect();
    await page.evaluate((queue, ...span) => publishAll(broker, queue, range(...span)), UP, share, round * share);
    await page.evaluate(() => eventually(async () => (await broker.status()).link === "online"));
    await mishap();
  }

  await until(() => page.evaluate(async () => (await broker.status()).outbox === 0), "an empty outbox", 120_000);
  const client = await server.connect();
  await client.send(DOWN, "last", { persistent: true });
  const down = await page.evaluate(async (topic) => {
    const subscription = await collect(broker, topic, { durable: "prices" });
    await eventually(() => subscription.texts.includes("last"));
    await subscription.close();
    return [...subscription.texts, ...(await drain(broker, topic, { durable: "prices" }))].filter(
      (text) => text !== "last",
    );
  }, DOWN);

  await client.send(UP, "last", { persistent: true });
  const orders = await client.subscribe(UP);
  const up = [];
  for (let text; (text = (await orders.next()).text) !== "last";) up.push(text);
  await client.destroy();
  return { sent: numbers(COUNT), up, down, misbehaved };
}
