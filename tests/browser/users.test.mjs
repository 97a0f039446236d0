// Users who share a browser, and the passcodes that they log in with.
/* global Broker, broker, collect, drain, eventually, freshToken, pause, record, jobs, news */
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { bodiesIn, browse, until } from "../support/index.mjs";
import { openBroker, untilStatus, useBrowser } from "./harness.mjs";
import { FaultyProxy } from "./proxy.mjs";
import { startTokenServer, tokenOf } from "./tokens.mjs";

const newSite = useBrowser();
const share = ["/queue/orders", "/topic/jobs", "/topic/news"];

const close = (page) => page.evaluate(() => broker.close());
const publish = (page, destination, text) => page.evaluate((...args) => broker.publish(...args), destination, text);
const ordersOn = async ({ client }) =>
  (await browse(client, "/queue/orders")).map(({ text, headers }) => `${text} as ${headers["user-id"]}`);

/** All that a page's user can find in the store. */
const contents = (page) =>
  page.evaluate(async () => ({
    outbox: (await broker.outbox()).map((message) => message.text()),
    dead: (await broker.deadLetters()).map((message) => message.text()),
    drafts: await drain(broker, "/queue/drafts"),
  }));

/** Opens a broker whose `passcode()` gives whatever the page's global `token` is then. */
const openWithToken = (page, upstream, token) =>
  page.evaluate(
    async (upstream, token) => {
      const passcode = () => globalThis.token;
      globalThis.token = token;
      globalThis.broker = await Broker.open({ upstream: { ...upstream, passcode } });
    },
    upstream,
    token,
  );

test("two users take turns, online and offline: neither reads, sends or loses anything of the other's", async (t) => {
  const server = await startTokenServer(t);
  const network = await FaultyProxy.start(t, server.wsPort);
  const page = await (await newSite(t)).openTab();
  const logIn = (login) => openBroker(page, { upstream: { url: network.url, login, passcode: tokenOf(login), share } });
  const followJobs = (ack) =>
    page.evaluate(async (ack) => {
      globalThis.jobs = await collect(broker, "/topic/jobs", { durable: "jobs", ack });
      await jobs.mirrored;
    }, ack);
  const takeJobs = (count) => page.evaluate((count) => jobs.take(count), count);

  await logIn("ann");
  await followJobs("manual");
  await server.client.send("/topic/jobs", "stored for Ann");
  await takeJobs(1);
  network.refusing = true;
  network.cut();
  await page.evaluate(async () => {
    await broker.publish("/queue/orders", "Ann's order");
    await broker.publish("/queue/drafts", "Ann's draft");
    await broker.publish("/queue/work", "Ann's dead letter");
    const work = await collect(broker, "/queue/work", { ack: "manual" });
    await work.take(1);
    await work.messages[0].nack({ requeue: false });
  });
  await close(page);

  await logIn("bob");
  assert.deepEqual(await contents(page), { outbox: [], dead: [], drafts: [] });
  await publish(page, "/queue/orders", "Bob's order");
  network.refusing = false;
  await followJobs("auto");
  await server.client.send("/topic/jobs", "while Ann is out");
  assert.deepEqual(await takeJobs(1), ["while Ann is out"]);
  await untilStatus(page, "outbox", 0);
  assert.deepEqual(await ordersOn(server), ["Bob's order as bob"]);
  await page.evaluate(() => broker.wipe());

  network.refusing = true;
  await page.reload();
  await logIn("ann");
  const hers = { outbox: ["Ann's order"], dead: ["Ann's dead letter"], drafts: ["Ann's draft"] };
  assert.deepEqual(await contents(page), hers);
  network.refusing = false;
  await followJobs("auto");
  assert.deepEqual(await takeJobs(2), ["stored for Ann", "while Ann is out"]);
  await untilStatus(page, "outbox", 0);
  assert.deepEqual(await ordersOn(server), ["Bob's order as bob", "Ann's order as ann"]);
});

for (const store of ["indexeddb", "memory"]) {
  test(`two logins and none are open at once, each with a broker of its own (${store})`, async (t) => {
    const server = await startTokenServer(t);
    const site = await newSite(t);
    const tabs = new Map();
    for (const login of [undefined, "ann", "bob"]) {
      const tab = await site.openTab();
      const upstream = login && { url: server.wsUrl, login, passcode: tokenOf(login), share };
      await openBroker(tab, { store, upstream });
      await publish(tab, "/queue/drafts", `of ${login}`);
      tabs.set(login, tab);
    }
    await tabs.get("ann").evaluate(async () => (globalThis.news = await collect(broker, "/topic/news")).mirrored);
    await publish(tabs.get("bob"), "/topic/news", "from Bob");
    assert.equal(await tabs.get("ann").evaluate(() => eventually(() => news.messages[0]?.headers["user-id"])), "bob");
    for (const [login, tab] of tabs) assert.deepEqual((await contents(tab)).drafts, [`of ${login}`]);
  });
}

for (const login of ["ann", undefined]) {
  for (const wasOnline of [true, false]) {
    const title = `${login ? "with" : "without"} a login, ${wasOnline ? "after" : "before"} her first sync`;
    test(`Ann's offline order waits for her when passcode() gives Bob's token (${title})`, async (t) => {
      const server = await startTokenServer(t);
      const network = await FaultyProxy.start(t, server.wsPort);
      const page = await (await newSite(t)).openTab();
      const upstream = { url: network.url, login, share };
      network.refusing = !wasOnline;
      await openWithToken(page, upstream, tokenOf("ann"));
      if (wasOnline) await untilStatus(page, "link", "online");
      network.refusing = true;
      network.cut();
      await untilStatus(page, "linkErrorCode", "unreachable");
      await publish(page, "/queue/orders", "tea");
      await close(page);

      network.refusing = false;
      await openWithToken(page, upstream, tokenOf("bob"));
      const { link, linkError, outbox } = await untilStatus(page, "linkErrorCode", "wrong-user");
      assert.deepEqual([link, outbox], ["offline", 1]);
      assert.match(linkError, /bob/);
      assert.deepEqual(await ordersOn(server), []);

      await page.evaluate((token) => void (globalThis.token = token), tokenOf("ann"));
      assert.equal((await untilStatus(page, "outbox", 0)).linkErrorCode, undefined);
      assert.deepEqual(await ordersOn(server), ["tea as ann"]);
    });
  }
}

// These mostly wait, so they run together.
describe("passcode()", { concurrency: true }, () => {
  /** Opens a broker whose `passcode()` gives `token` once the page calls `answer()`, and counts its `calls`. */
  const openAndStall = (page, url, token) =>
    page.evaluate(
      async (upstream, token) => {
        const answered = new Promise((resolve) => (globalThis.answer = () => resolve(token)));
        const passcode = () => (globalThis.calls++, answered);
        globalThis.calls = 0;
        globalThis.broker = await Broker.open({ upstream: { ...upstream, passcode } });
        await eventually(() => globalThis.calls > 0);
      },
      { url, share },
      token,
    );

  test("renews a token before it expires, so a plain subscription misses nothing", async (t) => {
    const server = await startTokenServer(t);
    const page = await (await newSite(t)).openTab();
    let tokens = 0;
    await page.exposeFunction("freshToken", () => (tokens++, tokenOf("ann", 6)));
    await page.evaluate(async (upstream) => {
      globalThis.broker = await Broker.open({ upstream: { ...upstream, passcode: () => freshToken() } });
      await (globalThis.news = await collect(broker, "/topic/news")).mirrored;
      globalThis.statuses = record(broker, "status");
    }, { url: server.wsUrl, share });
    const [sent, firstTokenLapsedAt] = [[], Date.now() + 7000];
    await until(async () => {
      await server.client.send("/topic/news", String(sent.push(String(sent.length)) - 1));
      return tokens >= 3 && Date.now() > firstTokenLapsedAt;
    });
    assert.deepEqual(await page.evaluate((count) => news.take(count), sent.length), sent);
    assert.deepEqual(await page.evaluate(() => globalThis.statuses.filter(({ link }) => link !== "online")), []);
  });

  test("may take 12 s", async (t) => {
    const server = await startTokenServer(t);
    const page = await (await newSite(t)).openTab();
    await openAndStall(page, server.wsUrl, tokenOf("ann"));
    await page.evaluate(() => pause(12_000).then(globalThis.answer));
    await untilStatus(page, "link", "online");
    assert.equal(await page.evaluate(() => globalThis.calls), 1);
  });

  const ENDS = { "closes the broker": close, "is closed": (page) => page.close() };
  for (const [name, end] of Object.entries(ENDS)) {
    test(`is asked of another tab, with no failure between, when its own ${name}`, async (t) => {
      const server = await startTokenServer(t);
      const site = await newSite(t);
      const [stays, leaves] = [await site.openTab(), await site.openTab()];
      await openWithToken(stays, { url: server.wsUrl, share }, tokenOf("ann"));
      await stays.evaluate(() => broker.setLinkEnabled(false));
      const stalled = openAndStall(leaves, server.wsUrl, tokenOf("ann"));
      await leaves.evaluate(() => eventually(() => globalThis.broker).then(() => broker.setLinkEnabled(true)));
      await stalled;
      await stays.evaluate(() => void (globalThis.statuses = record(broker, "status")));
      await end(leaves);
      await untilStatus(stays, "link", "online");
      const codes = await stays.evaluate(() => globalThis.statuses.map(({ linkErrorCode }) => linkErrorCode));
      assert.ok(!codes.includes("no-passcode") && !codes.includes("unreachable"), codes.join());
    });
  }

  test("that throws, or gives a bad token, shows in the status", async (t) => {
    const server = await startTokenServer(t);
    const page = await (await newSite(t)).openTab();
    await openWithToken(page, { url: server.wsUrl, share }, 7);
    assert.match((await untilStatus(page, "linkErrorCode", "no-passcode")).linkError, /passcode function failed/);
    await page.evaluate(() => void (globalThis.token = "no token"));
    await untilStatus(page, "linkErrorCode", "unauthorized");
  });
});

test("the status says why the outbox waits while the upstream is at a quota", async (t) => {
  const server = await startTokenServer(t, { "user-storage": "64 KiB" });
  const page = await (await newSite(t)).openTab();
  await openWithToken(page, { url: server.wsUrl, share }, tokenOf("ann"));
  const { link, linkError, linkErrorCode } = await page.evaluate(async () => {
    for (let count = 0; count < 20; count++) await broker.publish("/queue/orders", "x".repeat(10_000));
    return eventually(() => broker.status().then((status) => status.linkError && status));
  });
  assert.deepEqual([link, linkErrorCode], ["online", "limit"]);
  assert.match(linkError, /limit of 65536 stored bytes/);
  await (await server.client.subscribe("/queue/orders")).take(20);
  const { linkError: afterwards } = await untilStatus(page, "outbox", 0);
  assert.deepEqual([afterwards, await bodiesIn(server.client, "/queue/orders")], [undefined, []]);
});
