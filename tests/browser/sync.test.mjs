// A page and a real server, with the link between them.
/* global Broker, broker, codeOf, collect, drain, eventually, publishAll, range, record */
import assert from "node:assert/strict";
import { cpSync } from "node:fs";
import { test } from "node:test";
import { bodiesIn, freePort, launchBrowser, mantou, startBroker, tempDir } from "../support/index.mjs";
import { openBroker, openTab, serveSite, untilStatus, useBrowser } from "./harness.mjs";
import { ordeal } from "./ordeal.mjs";
import { range as numbers } from "./page/helpers.js";
import { FaultyProxy } from "./proxy.mjs";

const newSite = useBrowser();
const share = ["/queue/orders", "/queue/secret", "/topic/prices.>", "/topic/secret"];

async function linkedTab(t, url) {
  const page = await (await newSite(t)).openTab();
  await openBroker(page, { upstream: { url, share } });
  return page;
}

async function startGuardedBroker(t) {
  const hash = (await mantou(["hash-password"], { input: "tea" })).stdout.trim();
  const user = (name) => `[[user]]\nname = "${name}"\npassword = "${hash}"\n`;
  const permissions = 'send = ["/queue/orders"]\nsubscribe = ["/queue/orders"]\n';
  return startBroker({ t, config: user("ann") + permissions + user("bob") + permissions });
}

test("10,000 messages each way are stored once and in order, through cuts, reloads and kills", async (t) => {
  const { sent, up, down, misbehaved } = await ordeal(t, await startBroker({ t }));
  assert.deepEqual(up, sent);
  assert.deepEqual(down, sent);
  assert.ok(
    Object.values(misbehaved).every((count) => count > 0),
    JSON.stringify(misbehaved),
  );
});

for (const name of ["chromium", "firefox"]) {
  test(`a page publishes offline, reloads, and syncs both ways when the server is back (${name})`, async (t) => {
    const server = await startBroker({ t });
    await server.stop();
    const page = await openTab(await launchBrowser({ t, browser: name }), await serveSite({ t }));
    const options = { upstream: { url: [`ws://127.0.0.1:${await freePort()}/ws`, server.wsUrl], share } };
    await openBroker(page, options);
    const ids = await page.evaluate(() => publishAll(broker, "/queue/orders", range(100)));

    await page.reload();
    await openBroker(page, options);
    const offline = await page.evaluate(async () => {
      globalThis.synced = record(broker, "synced");
      globalThis.prices = await collect(broker, "/topic/prices.>", { durable: "prices" });
      await broker.publish("/topic/prices.tea", "local");
      const { link, outbox } = await broker.status();
      const listed = (await broker.outbox({ limit: 2 })).map((message) => [
        message.id,
        message.destination,
        message.text(),
      ]);
      return { link, outbox, listed, prices: await globalThis.prices.take(1), wipe: await codeOf(broker.wipe()) };
    });
    const listed = [0, 1].map((index) => [ids[index], "/queue/orders", String(index)]);
    assert.deepEqual(offline, { link: "offline", outbox: 101, listed, prices: ["local"], wipe: "outbox-not-empty" });

    await server.start();
    const client = await server.connect();
    assert.deepEqual(await (await client.subscribe("/queue/orders")).texts(100), numbers(100));
    await page.evaluate(() => globalThis.prices.mirrored);
    await untilStatus(page, "outbox", 0);
    await client.send("/topic/prices.bun", "remote");
    assert.deepEqual(await page.evaluate(() => globalThis.prices.take(2)), ["local", "remote"]);
    assert.deepEqual(await page.evaluate(() => globalThis.synced.slice(0, 100).map(({ id }) => id)), ids);
  });
}

test("setLinkEnabled cuts and restores the link, and status events follow", async (t) => {
  const server = await startBroker({ t });
  const page = await linkedTab(t, server.wsUrl);
  await untilStatus(page, "link", "online");
  const statuses = await page.evaluate(async () => {
    const statuses = record(broker, "status");
    await broker.setLinkEnabled(false);
    await broker.publish("/queue/orders", "x");
    await broker.publish("/queue/local", "x");
    await broker.setLinkEnabled(true);
    await eventually(() => statuses.at(-1).outbox === 0);
    return statuses.map(({ link, linkEnabled, outbox }) => `${link} ${linkEnabled} ${outbox}`);
  });
  assert.ok(statuses.includes("offline false 1"), statuses.join());
  assert.equal(statuses.at(-1), "online true 0");
});

test("a page borrows from a shared queue, and one that vanishes strands nothing", async (t) => {
  const server = await startBroker({ t });
  const client = await server.connect();
  await client.sendAll("/queue/orders", numbers(3));
  const page = await linkedTab(t, server.wsUrl);
  await page.evaluate(async () => {
    const orders = await collect(broker, "/queue/orders", { ack: "manual" });
    await orders.take(3);
    await orders.messages[0].ack();
    // Once this is through, so is the ack before it.
    await broker.publish("/topic/prices.tea", "x");
  });
  await untilStatus(page, "outbox", 0);
  await page.close();
  assert.deepEqual(await (await client.subscribe("/queue/orders")).texts(2), ["1", "2"]);
});

test("a plain subscription to a shared topic hears the server and leaves nothing there", async (t) => {
  const server = await startBroker({ t, env: { MANTOU_ADMIN_PASSWORD: "a long password" } });
  const page = await linkedTab(t, server.wsUrl);
  await page.evaluate(async () => (globalThis.prices = await collect(broker, "/topic/prices.tea")).mirrored);
  await page.evaluate(() => broker.publish("/topic/prices.tea", "own"));
  await untilStatus(page, "outbox", 0);
  await (await server.connect()).send("/topic/prices.tea", "remote");
  assert.deepEqual(await page.evaluate(() => globalThis.prices.take(2)), ["own", "remote"]);
  await page.close();
  const headers = { authorization: `Basic ${btoa("admin:a long password")}` };
  assert.deepEqual((await (await fetch(`${server.adminUrl}/api/subscriptions`, { headers })).json()).items, []);
});

test("a request to a shared queue gets its reply from the server's side", async (t) => {
  const server = await startBroker({ t });
  const client = await server.connect();
  const requests = await client.subscribe("/queue/orders");
  const page = await linkedTab(t, server.wsUrl);
  const reply = page.evaluate(async () => (await broker.request("/queue/orders", "price?")).text());
  const { headers } = await requests.next();
  await client.send(headers["reply-to"], "3 yuan", { "correlation-id": headers["correlation-id"] });
  assert.equal(await reply, "3 yuan");
});

test("a reply reaches an upstream's requester, also at an address outside of share", async (t) => {
  const server = await startBroker({ t });
  const client = await server.connect();
  const page = await linkedTab(t, server.wsUrl);
  await page.evaluate(() => broker.subscribe("/queue/orders", (message) => message.reply(`${message.text()}: 3 yuan`)));
  for (const address of ["/queue/answers", "/topic/answers"]) {
    const answers = await client.subscribe(address);
    await client.send("/queue/orders", "tea", { "reply-to": address, "correlation-id": "7" });
    const { text, headers } = await answers.next();
    assert.deepEqual([text, headers["correlation-id"]], ["tea: 3 yuan", "7"]);
  }
});

test("a File goes up whole, with progress events that end before synced", async (t) => {
  const server = await startBroker({ t });
  const page = await linkedTab(t, server.wsUrl);
  const bytes = Buffer.from(Uint8Array.from({ length: 3_000_000 }, (_, index) => index % 251));
  const { id, progress } = await page.evaluate(async (length) => {
    const progress = record(broker, "progress");
    const synced = new Promise((resolve) => broker.addEventListener("synced", () => resolve([...progress])));
    const bytes = Uint8Array.from({ length }, (_, index) => index % 251);
    const id = await broker.publish("/queue/orders", new File([bytes], "馒头.jpg", { type: "image/jpeg" }));
    return { id, progress: await synced };
  }, bytes.length);
  const sent = progress.map(({ sent }) => sent);
  assert.ok(sent.length > 1 && sent.every((count, index) => count > (sent[index - 1] ?? -1)), sent.join());
  assert.deepEqual(progress.at(-1), { id, sent: bytes.length, total: bytes.length });
  const { body, headers } = await (await (await server.connect()).subscribe("/queue/orders")).next();
  assert.deepEqual([body.equals(bytes), headers["content-type"], headers.filename], [true, "image/jpeg", "馒头.jpg"]);
});

test("each attempt has a fresh passcode, and what the server refuses becomes a dead letter", async (t) => {
  const server = await startGuardedBroker(t);
  const page = await (await newSite(t)).openTab();
  const found = await page.evaluate(
    async (url, share) => {
      const passcodes = [() => Promise.reject(new Error("no token")), () => "wrong"];
      const passcode = () => passcodes.shift()?.() ?? "tea";
      const broker = await Broker.open({ upstream: { url, login: "ann", passcode, share } });
      const [refused, synced] = [record(broker, "deadletter"), record(broker, "synced"), record(broker, "error")];
      const ids = [await broker.publish("/queue/secret", "no"), await broker.publish("/queue/orders", "yes")];
      await eventually(() => refused.length === 1 && synced.length === 1);
      const [letter] = await broker.deadLetters();
      await broker.retryDeadLetter(letter.id);
      await eventually(() => refused.length === 2);
      await broker.discardDeadLetter(letter.id);
      return {
        ids: [...refused, letter, ...synced].map(({ id }) => ids.indexOf(id)),
        letter: [letter.destination, letter.text(), letter.reason.includes("/queue/secret")],
        left: [await broker.deadLetters(), (await broker.status()).outbox],
        mirrored: await codeOf((await collect(broker, "/topic/secret")).mirrored),
      };
    },
    server.wsUrl,
    share,
  );
  assert.deepEqual(found, {
    ids: [0, 0, 0, 1],
    letter: ["/queue/secret", "no", true],
    left: [[], 0],
    mirrored: "forbidden",
  });
});

test("an outbox is sent only under the login that filled it, and no other wipes it", async (t) => {
  const server = await startGuardedBroker(t);
  const page = await (await newSite(t)).openTab();
  await page.evaluate(
    async (url, share) => {
      const open = (login, passcode) => Broker.open({ upstream: { url, login, passcode, share } });
      const ann = await open("ann", "wrong");
      await ann.publish("/queue/orders", "ann's");
      await ann.close();
      await (await open("bob", "tea")).wipe();
      await (await Broker.open()).wipe();
      await open("ann", "tea");
    },
    server.wsUrl,
    share,
  );
  const order = await (
    await (await server.connect({ login: "ann", passcode: "tea" })).subscribe("/queue/orders")
  ).next();
  assert.deepEqual([order.text, order.headers["user-id"]], ["ann's", "ann"]);
});

test("a server that has lost its store raises a gap", async (t) => {
  const server = await startBroker({ t, args: ["--store", "memory"] });
  const page = await linkedTab(t, server.wsUrl);
  await page.evaluate(async () => (await collect(broker, "/topic/prices.tea", { durable: "prices" })).mirrored);
  await page.evaluate(() => void (globalThis.gaps = record(broker, "gap")));
  await server.restart();
  assert.match(await page.evaluate(() => eventually(() => globalThis.gaps[0]?.reason)), /store/);
});

test("on a network that swallows packets, the link gives up by itself and takes its client id over", async (t) => {
  const server = await startBroker({ t });
  const proxy = await FaultyProxy.start(t, server.wsPort);
  const page = await linkedTab(t, proxy.url);
  await untilStatus(page, "link", "online");
  proxy.swallow();
  await page.evaluate(() => publishAll(broker, "/queue/orders", range(3)));
  await untilStatus(page, "outbox", 0);
  assert.deepEqual(await page.evaluate(() => drain(broker, "/queue/orders")), numbers(3));
});

test("a profile that is restored from a copy sends all that is new, and its old outbox once", async (t) => {
  const [server, site, original] = [await startBroker({ t }), await serveSite({ t }), tempDir()];
  const network = await FaultyProxy.start(t, server.wsPort);
  const order = async (profile, bodies) => {
    const browser = await launchBrowser({ t, profile });
    const page = await openTab(browser, site);
    await openBroker(page, { upstream: { url: network.url, share } });
    await page.evaluate((bodies) => publishAll(broker, "/queue/orders", bodies), bodies);
    if (!network.refusing) await untilStatus(page, "outbox", 0);
    await browser.close();
  };

  network.refusing = true;
  await order(original, ["old"]);
  network.refusing = false;
  for (const from of [0, 1000]) {
    const copy = tempDir();
    cpSync(original, copy, { recursive: true });
    await order(copy, numbers(1000, from));
  }
  assert.deepEqual(await bodiesIn(await server.connect(), "/queue/orders"), ["old", ...numbers(2000)]);
});
