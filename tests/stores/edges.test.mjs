// Servers as edges of a hub, through `[[upstream]]`.
import assert from "node:assert/strict";
import { cpSync, rmSync } from "node:fs";
import { test } from "node:test";
import { freePort, numbers, startBroker, startProxy, tempDir, until } from "../support/index.mjs";
import { hash, user } from "../support/users.mjs";
import { drainTexts } from "./brokers.mjs";

const upstream = (url, more = "") =>
  `[[upstream]]\nname = "hub"\nurl = ${JSON.stringify(url)}\nshare = ["/topic/news.>", "/queue/orders"]\n${more}`;
const timesOnline = (edge) => edge.logs.split("the link is online").length - 1;

async function startEdge(t, url, more) {
  const edge = await startBroker({ t, config: upstream(url, more) });
  await until(() => timesOnline(edge) > 0, "the link");
  return edge;
}

/** Subscribes, and resolves once the hub has the subscription too. */
async function subscribe(broker, destination, headers = {}, connectHeaders = {}) {
  const client = await broker.connect(connectHeaders);
  const subscription = await client.subscribe(destination, { ...headers, "mirror-receipt": "mirrored" });
  assert.equal((await client.next()).headers["receipt-id"], "mirrored");
  return subscription;
}

test("with a hub and two edges, each subscriber gets each message once, through a hub restart", async (t) => {
  const hub = await startBroker({ t });
  const [east, west] = [await startEdge(t, hub.tcpUrl), await startEdge(t, hub.wsUrl)];
  const durable = { "durable-subscription-name": "news" };
  const subscribers = [];
  for (const edge of [east, west]) {
    for (const name of ["ann", "bob"]) subscribers.push(await subscribe(edge, "/topic/news.tea", durable, { "client-id": name }));
  }
  await (await subscribe(hub, "/topic/news.tea", durable, { "client-id": "cat" })).client.disconnect();

  const publishers = { east: await east.connect(), west: await west.connect() };
  const publish = (from) =>
    Promise.all(Object.entries(publishers).map(([name, client]) => client.sendAll("/topic/news.tea", numbers(200, from), { name })));
  await publish(0);
  await hub.kill9();
  await publish(200);
  await hub.start();
  await publish(400);

  subscribers.push(await subscribe(hub, "/topic/news.tea", durable, { "client-id": "cat" }));
  for (const subscriber of subscribers) {
    const messages = await subscriber.take(1200);
    for (const name of Object.keys(publishers)) {
      assert.deepEqual(messages.filter(({ headers }) => headers.name === name).map(({ text }) => text), numbers(600));
    }
  }
  await (await hub.connect()).send("/topic/news.tea", "last");
  for (const subscriber of subscribers) assert.equal((await subscriber.next()).text, "last");
});

test("an edge subscribes upstream once for each topic", async (t) => {
  const hub = await startBroker({ t });
  let mirrors = 0;
  const proxy = await startProxy(t, hub.stompPort);
  proxy.intercept = (bytes) => void (mirrors += bytes.toString().split(/\bSUBSCRIBE\n/).length - 1);
  const edge = await startEdge(t, `tcp://127.0.0.1:${proxy.port}`);
  const subscribers = await Promise.all(numbers(20).map(() => subscribe(edge, "/topic/news.tea")));
  await (await hub.connect()).send("/topic/news.tea", "to all");
  for (const subscriber of subscribers) assert.equal((await subscriber.next()).text, "to all");
  assert.equal(mirrors, 1);
});

test("an edge stores while the hub is away, even through its own crash, and tries each address", async (t) => {
  const hub = await startBroker({ t });
  const edge = await startEdge(t, [`tcp://127.0.0.1:${await freePort()}`, hub.tcpUrl]);
  await hub.stop();
  await (await edge.connect()).sendAll("/queue/orders", numbers(100));
  await edge.kill9();
  await hub.start();
  await edge.start();
  const orders = await (await hub.connect()).subscribe("/queue/orders");
  assert.deepEqual(await orders.texts(100), numbers(100));
  await orders.client.disconnect();
  assert.deepEqual(await drainTexts(hub, "/queue/orders"), []);
});

test("a loop of links is detected, and no message goes round it", async (t) => {
  const brokers = await Promise.all([1, 2, 3].map(() => startBroker({ t })));
  for (const [i, broker] of brokers.entries()) await broker.restart({ config: upstream(brokers[(i + 1) % 3].tcpUrl) });
  const subscribers = [];
  for (const broker of brokers) subscribers.push(await (await broker.connect()).subscribe("/topic/news.tea"));
  const publisher = await brokers[0].connect();
  await publisher.send("/topic/news.tea", "once");
  await until(() => brokers.some((broker) => /loop/.test(broker.logs)), "the loop to be reported");
  await publisher.send("/topic/news.tea", "twice");
  assert.deepEqual(await subscribers[0].texts(2), ["once", "twice"]);
});

test("a wrong address, passcode or permission is logged once, without the passcode", async (t) => {
  const config = user("edge", { password: await hash("hunter2-right"), send: ["/topic/news.>"] });
  const hub = await startBroker({ t, config });
  const edge = await startBroker({ t, config: upstream(hub.tcpUrl, 'login = "edge"\npasscode = "hunter2-wrong"') });
  const linesOf = (pattern) => edge.logs.split("\n").filter((line) => pattern.test(line));
  await until(() => hub.logs.split("refused a login").length > 2, "a second try");
  assert.equal(linesOf(/link is offline.*(login|passcode)/).length, 1, edge.logs);

  await edge.restart({ config: upstream(hub.tcpUrl, 'login = "edge"\npasscode = "hunter2-right"') });
  await (await edge.connect()).send("/queue/orders", "not allowed");
  await until(() => linesOf(/moved to \/queue\/DLQ.*\/queue\/orders/).length === 1, "the refusal");
  assert.deepEqual(await drainTexts(edge, "/queue/DLQ"), ["not allowed"]);

  await edge.restart({ config: upstream(`tcp://127.0.0.1:${await freePort()}`, 'passcode = "hunter2-right"') });
  await until(() => linesOf(/Connection refused/).length === 1, "the failed dial");
  assert.doesNotMatch(edge.logs + hub.logs, /hunter2/);
});

test("an edge logs why its outbox waits", async (t) => {
  const hub = await startBroker({ t, config: '[[policy]]\ndestination = "/queue/orders"\nmax-messages = 1\n' });
  const edge = await startEdge(t, hub.tcpUrl);
  await (await edge.connect()).sendAll("/queue/orders", numbers(5));
  await until(() => /outbox waits.*orders.* is full/.test(edge.logs), "the reason");
  assert.deepEqual(await (await (await hub.connect()).subscribe("/queue/orders")).texts(5), numbers(5));
  assert.equal(edge.logs.split("outbox waits").length, 2, edge.logs);
});

test("an edge that is restored from a copy sends all that is new, and its old outbox once", async (t) => {
  const hub = await startBroker({ t });
  const [edge, copy] = [await startEdge(t, hub.tcpUrl), tempDir()];
  await hub.stop();
  await (await edge.connect()).send("/queue/orders", "old");
  await edge.stop();
  cpSync(edge.dataDir, copy, { recursive: true });
  await hub.start();
  const orders = await (await hub.connect()).subscribe("/queue/orders");
  for (const expected of [["old", ...numbers(1000)], numbers(1000)]) {
    rmSync(edge.dataDir, { recursive: true });
    cpSync(copy, edge.dataDir, { recursive: true });
    await edge.start();
    await (await edge.connect()).sendAll("/queue/orders", numbers(1000));
    assert.deepEqual(await orders.texts(expected.length), expected);
    await edge.stop();
  }
});

test("the frames of release 0.1.0's link still sync, and it is sent none that it does not know", async (t) => {
  const hub = await startBroker({ t });
  const [store, photo] = ["5d0c8f1e6b2a47939a1c3e5f7b9d2c40", "x".repeat(600_000)];
  const dial = () =>
    hub.connectWs({
      errors: "recoverable",
      flow: "refuse",
      takeover: "true",
      "heart-beat": "3000,3000",
      "client-id": `mantou-${store}-upstream`,
      "link-from": store,
    });
  const mirror = `${store}-7-9b1f03aa`;
  const subscribe = { id: mirror, "activemq.subscriptionName": mirror, ack: "client-individual", "x-expires": "7776000000" };
  const numbered = (seq) => ({ receipt: `s${seq}`, persistent: "true", "producer-id": store, "producer-seq": seq, "mantou-via": store });

  const first = await dial();
  assert.deepEqual([first.connected.pieces, first.connected.upstreams], [undefined, ""]);
  assert.equal((await first.request("SUBSCRIBE", { ...subscribe, destination: "/topic/news.>" })).headers.created, "true");
  await first.send("/queue/orders", photo, numbered(8));
  await first.destroy();

  const expires = String(Date.now() + 600_000);
  await (await hub.connect()).sendAll("/topic/news.tea", [photo, "caption"], { expires });
  const second = await dial();
  const news = await (await second.subscribe("/topic/news.>", subscribe)).take(2);
  assert.deepEqual(news.map(({ text, headers }) => [text, headers.expires]), [[photo, expires], ["caption", expires]]);
  for (const message of news) await second.ack(message);
  await second.send("/queue/orders", photo, numbered(8));
  await second.send("/queue/orders", "order", numbered(9));
  assert.deepEqual(await drainTexts(hub, "/queue/orders"), [photo, "order"]);
  assert.deepEqual([...first.frames, ...second.frames], []);
});
