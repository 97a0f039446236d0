// Keys, watches and presence, in a page with a real server.
/* global broker, codeOf, collect, eventually, jobs, record, shows */
import assert from "node:assert/strict";
import { test } from "node:test";
import { startAdmin } from "../admin/support.mjs";
import { launchBrowser, numbers, startBroker, tempDir, until } from "../support/index.mjs";
import { PASSWORD, unrestricted, as, user } from "../support/users.mjs";
import { killBrowser, openBroker, openTab, serveSite, untilStatus, useBrowser } from "./harness.mjs";
import { FaultyProxy } from "./proxy.mjs";

const newSite = useBrowser();
const JOBS = "/topic/jobs.ann";
const share = ["/topic/jobs.>", "/topic/online"];
const key = (name, more) => ({ "mantou-key": name, ...more });

/** Opens the page's `broker`, and a watch as `jobs`. `shows(...)` waits for its entries, each as `key=text`. */
async function watchIn(page, upstream, destination = JOBS) {
  await openBroker(page, { upstream: { share, ...upstream } });
  return page.evaluate(async (destination) => {
    globalThis.jobs = await broker.watch(destination);
    const entries = () => jobs.messages.map((message) => `${message.key}=${message.text()}`);
    globalThis.shows = (...expected) => eventually(() => String(entries()) === String(expected));
    return entries();
  }, destination);
}

const retained = async (server, topic) => (await server.api("GET", `topics/${topic}/entries`)).items.length;

test("a watch opens with no network after a kill, with the unsent writes, and is the same in every tab", async (t) => {
  const server = await startBroker({ t });
  await (await server.connect()).sendAll(JOBS, ["x", "y", "z"], (index) => key(index));
  const [site, options] = [await serveSite({ t }), { t, profile: tempDir() }];
  let browser = await launchBrowser(options);
  let page = await openTab(browser, site);
  await watchIn(page, { url: server.wsUrl });
  assert.equal(await page.evaluate(() => jobs.synced.then(() => jobs.messages.length)), 3);
  await server.stop();
  const atOnce = await page.evaluate(async (topic) => {
    const before = jobs.messages;
    await broker.remove(topic, 1);
    await broker.publish(topic, "mine", { key: 0 });
    return [jobs.messages.map((message) => message.text()), before.length, before[2] === jobs.messages[0]];
  }, JOBS);
  assert.deepEqual(atOnce, [["z", "mine"], 3, true]);

  await killBrowser(browser);
  browser = await launchBrowser(options);
  page = await openTab(browser, site);
  const other = await openTab(browser, site);
  for (const tab of [page, other]) assert.deepEqual(await watchIn(tab, { url: server.wsUrl }), ["2=z", "0=mine"]);
  await server.start();
  await untilStatus(page, "outbox", 0);
  await (await server.connect()).send(JOBS, "theirs", key(3));
  for (const tab of [page, other]) await tab.evaluate(() => shows("2=z", "0=mine", "3=theirs"));
});

test("an hour of positions offline goes up as one, and every id is synced", async (t) => {
  const server = await startBroker({ t });
  const [page, client] = [await (await newSite(t)).openTab(), await server.connect()];
  const positions = await client.subscribe(JOBS);
  await watchIn(page, { url: server.wsUrl });
  const outcome = await page.evaluate(async (topic) => {
    await broker.setLinkEnabled(false);
    const synced = record(broker, "synced");
    const ids = [await broker.transaction((transaction) => transaction.publish(topic, "kept", { key: "van" }))];
    ids.push(...(await Promise.all(Array.from({ length: 3600 }, (_, at) => broker.publish(topic, at, { key: "van" })))));
    const { outbox } = await broker.status();
    await broker.setLinkEnabled(true);
    await eventually(() => synced.length >= ids.length);
    await shows("van=3599");
    return [outbox, String(synced.map(({ id }) => id)) === String(ids)];
  }, JOBS);
  assert.deepEqual([outcome, await positions.texts(2)], [[2, true], ["kept", "3599"]]);
});

test("a write that the server refuses is taken back, and a watch that it refuses says so", async (t) => {
  const server = await startBroker({ t, config: unrestricted("boss") + user("ann", { subscribe: [JOBS] }) });
  await (await server.connect(as("boss"))).send(JOBS, "open", key("a"));
  const page = await (await newSite(t)).openTab();
  await watchIn(page, { url: server.wsUrl, login: "ann", passcode: PASSWORD });
  const outcome = await page.evaluate(async (topic) => {
    await jobs.synced;
    const [letters, seen] = [record(broker, "deadletter"), [], record(broker, "error")];
    jobs.addEventListener("change", () => seen.push(jobs.messages[0].text()));
    const id = await broker.publish(topic, "done", { key: "a" });
    await eventually(() => letters.length > 0 && seen.length > 1);
    const others = await broker.watch("/topic/jobs.bob");
    return [seen, letters[0].id === id, await codeOf(others.synced), await codeOf(broker.watch("/queue/jobs"))];
  }, JOBS);
  assert.deepEqual(outcome, [["done", "open"], true, "forbidden", "invalid"]);
});

test("presence comes back with the link and with another host, and goes with its tab", async (t) => {
  const server = await startAdmin(t);
  const proxy = await FaultyProxy.start(t, server.wsPort);
  const site = await newSite(t, { sharedWorker: false });
  const tabs = [];
  for (const name of ["host", "stays", "leaves"]) {
    tabs.push(await site.openTab());
    await watchIn(tabs.at(-1), { url: proxy.url }, "/topic/online");
    await tabs.at(-1).evaluate((key) => broker.publish("/topic/online", "here", { key, presence: true }), name);
  }
  const [host, stays, leaves] = tabs;
  await stays.evaluate(() => shows("host=here", "stays=here", "leaves=here"));
  await leaves.close();
  await stays.evaluate(() => shows("host=here", "stays=here"));

  proxy.refusing = true;
  proxy.cut();
  await until(async () => (await retained(server, "online")) === 0);
  assert.equal((await untilStatus(stays, "link", "offline")).outbox, 0);
  proxy.refusing = false;
  await until(async () => (await retained(server, "online")) === 2);
  await host.close();
  await stays.evaluate(() => shows("stays=here"));
  await stays.evaluate(() => broker.remove("/topic/online", "stays").then(() => shows()));
  await until(async () => (await retained(server, "online")) === 0);
});

test("a subscription with `retained` has a shared topic's history once, its own messages too", async (t) => {
  const server = await startBroker({ t });
  const proxy = await FaultyProxy.start(t, server.wsPort);
  const [page, client] = [await (await newSite(t)).openTab(), await server.connect()];
  await client.send(JOBS, "old", key(1));
  await openBroker(page, { upstream: { url: proxy.url, share } });
  await page.evaluate((topic) => broker.publish(topic, "own", { key: 2 }), JOBS);
  await untilStatus(page, "outbox", 0);
  await page.evaluate(async (topic) => {
    globalThis.jobs = await collect(broker, topic, { retained: true });
    await jobs.take(2);
  }, JOBS);
  proxy.cut();
  const texts = await page.evaluate(async (topic) => {
    await broker.publish(topic, "live", { key: 3 });
    await broker.remove(topic, 1);
    await jobs.take(4);
    return jobs.messages.map((message) => (message.removed ? `-${message.key}` : message.text()));
  }, JOBS);
  assert.deepEqual(texts, ["old", "own", "live", "-1"]);
});

test("a large table comes once, and after that only what changes", async (t) => {
  const server = await startBroker({ t });
  const proxy = await FaultyProxy.start(t, server.wsPort);
  const [page, client] = [await (await newSite(t)).openTab(), await server.connect()];
  const bodies = numbers(100_000).map((number) => number.padEnd(200, "."));
  await client.sendAll(JOBS, bodies, (index) => key(index));
  await client.sendAll("/topic/jobs.bob", bodies.slice(0, 1000), (index) => key(index));
  await openBroker(page, { upstream: { url: proxy.url, share } });
  const timeWatch = (topic, isOnline) =>
    page.evaluate(
      async (topic, isOnline) => {
        const start = performance.now();
        globalThis.jobs = await broker.watch(topic);
        if (isOnline) await jobs.synced;
        return [jobs.messages.length, Math.round(performance.now() - start)];
      },
      topic,
      isOnline,
    );
  await timeWatch("/topic/jobs.bob", true);
  const [large, largeMs] = await timeWatch(JOBS, true);

  await page.evaluate(() => broker.setLinkEnabled(false));
  await client.send(JOBS, "changed", key(50_000));
  await client.send(JOBS, "", key(7, { "mantou-remove": true }));
  const before = proxy.carried.down;
  const changeMs = await page.evaluate(async () => {
    let longest = 0;
    jobs.addEventListener("change", () => {
      const start = performance.now();
      void jobs.messages;
      longest = Math.max(longest, performance.now() - start);
    });
    await broker.setLinkEnabled(true);
    await eventually(() => longest > 0 && jobs.messages.length === 99_999 && jobs.messages.at(-1).text() === "changed");
    return longest;
  });
  const crossed = proxy.carried.down - before;

  await server.stop();
  await page.reload();
  await openBroker(page, { upstream: { url: proxy.url, share } });
  const [small, smallMs] = await timeWatch("/topic/jobs.bob", false);
  t.diagnostic(`100,000 in ${largeMs} ms; a change in ${changeMs} ms and ${crossed} bytes; 1,000 offline in ${smallMs} ms`);
  assert.deepEqual([large, small], [100_000, 1000]);
  assert.ok(crossed < 4000, `${crossed} bytes crossed`);
});
