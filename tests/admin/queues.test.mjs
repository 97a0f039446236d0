import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "../support/index.mjs";
import { numbered, ODD_NAMES, path, startAdmin } from "./support.mjs";

const names = ({ items }) => items.map(({ name }) => name.replace("/queue/", ""));

test("queues are searched, sorted and paged", async (t) => {
  const broker = await startAdmin(t);
  const client = await broker.connect();
  for (const [name, count] of Object.entries({ pear: 2, Apple: 1, pineapple: 5, fig: 2 })) {
    await client.sendAll(`/queue/${name}`, numbered(count));
  }
  const list = (query) => broker.api("GET", `queues?${query}`);
  assert.deepEqual(names(await list("")), ["Apple", "fig", "pear", "pineapple"]);
  assert.deepEqual(names(await list("order=desc")), ["pineapple", "pear", "fig", "Apple"]);
  assert.deepEqual(names(await list("sort=ready&order=desc")), ["pineapple", "fig", "pear", "Apple"]);
  assert.deepEqual(names(await list("search=APPLE")), ["Apple", "pineapple"]);
  assert.deepEqual(names(await list("search=/queue/p")), ["pear", "pineapple"]);
  const page = await list("offset=1&limit=2");
  assert.deepEqual([names(page), page.total], [["fig", "pear"], 4]);
  assert.deepEqual(await list("offset=9"), { items: [], total: 4 });
});

test("a list too long for one step has each queue once, in order", async (t) => {
  const broker = await startAdmin(t);
  const all = numbered(12_000, "q");
  await (await broker.connect()).sendAll("", all, (index) => ({ destination: `/queue/${all[index]}` }));
  const found = [];
  while (found.length < all.length)
    found.push(...names(await broker.api("GET", `queues?limit=5000&offset=${found.length}`)));
  assert.deepEqual(found, all.sort());
  assert.deepEqual(names(await broker.api("GET", "queues?limit=3&order=desc")), all.slice(-3).reverse());
  assert.equal((await broker.api("GET", "overview")).broker.ready, all.length);
});

test("a queue counts what is ready, unacked and acked", async (t) => {
  const broker = await startAdmin(t);
  const client = await broker.connect({ "client-id": "till" });
  await client.sendAll("/queue/q", numbered(10));
  const subscription = await client.subscribe("/queue/q", { id: "s", ack: "client-individual", "prefetch-count": 3 });
  await client.ack((await subscription.take(3))[0]);
  await subscription.next();
  const { ready, unacked, consumers, published, acked, attached, oldest_age_ms, bytes } = await broker.queue("q");
  assert.deepEqual(
    { ready, unacked, consumers, published, acked },
    { ready: 6, unacked: 3, consumers: 1, published: 10, acked: 1 },
  );
  assert.deepEqual([attached[0].subscription, attached[0].unacked, attached[0].prefetch], ["s", 3, 3]);
  assert.match(attached[0].connection, /till/);
  assert.ok(Number.isInteger(oldest_age_ms) && bytes > 0);
});

test("create, purge, pause and delete each outlive a crash", async (t) => {
  const broker = await startAdmin(t);
  const client = await broker.connect();
  for (const name of ["purged", "paused", "deleted"]) await client.sendAll(`/queue/${name}`, numbered(3));
  await client.send("/queue/purged", "light", { persistent: "false" });
  await broker.api("PUT", "queues/created", { max_messages: 1, overflow: "reject" });
  assert.deepEqual(await broker.api("POST", "queues/purged/purge"), { messages: 4 });
  await client.send("/queue/purged", "later");
  await broker.api("POST", "queues/paused/pause");
  await broker.api("DELETE", "queues/deleted");
  await broker.kill9();
  await broker.start();

  assert.deepEqual(names(await broker.api("GET", "queues")), ["created", "paused", "purged"]);
  assert.deepEqual(await broker.bodies("purged"), ["later"]);
  const again = await broker.connect({ errors: "recoverable" });
  await again.send("/queue/created", "fits");
  await assert.rejects(again.send("/queue/created", "one too many"), { code: "full" });
  const subscription = await again.subscribe("/queue/paused");
  assert.deepEqual([(await broker.queue("paused")).ready, subscription.frames], [3, []]);
  await broker.api("POST", "queues/paused/resume");
  assert.deepEqual(await subscription.texts(3), numbered(3));
});

test("deleting a queue tells those who consume it by name, and not those who use a wildcard", async (t) => {
  const broker = await startAdmin(t);
  const [named, wild] = [await broker.connect(), await broker.connect()];
  await named.subscribe("/queue/jobs.a");
  const everything = await wild.subscribe("/queue/jobs.*");
  await broker.api("DELETE", "queues/jobs.a");
  await named.closed;
  assert.match(named.error.message, /deleted the queue/);
  await wild.send("/queue/jobs.a", "anew");
  assert.deepEqual(await everything.texts(1), ["anew"]);
});

test("deleting a queue frees the prefetch of a wildcard subscriber", async (t) => {
  const broker = await startAdmin(t);
  const client = await broker.connect();
  const subscription = await client.subscribe("/queue/w.*", { ack: "client-individual", "prefetch-count": 1 });
  await client.send("/queue/w.a", "one");
  await subscription.next();
  await broker.api("DELETE", "queues/w.a");
  await client.send("/queue/w.b", "two");
  assert.equal((await subscription.next()).text, "two");
});

test("the age of the oldest message is known after a restart, while it is only on disk", async (t) => {
  const broker = await startAdmin(t);
  await broker.api("POST", "messages", { destination: "q" });
  const sentBy = Date.now();
  await broker.restart();
  const atLeast = Date.now() - sentBy;
  const { oldest_age_ms } = await broker.queue("q");
  assert.ok(oldest_age_ms >= atLeast && oldest_age_ms <= Date.now() - (await broker.messages("q"))[0].timestamp_ms);
});

test("a purge lets a waiting producer go on", async (t) => {
  const broker = await startAdmin(t);
  await broker.api("PUT", "queues/q", { max_messages: 2 });
  const client = await broker.connect();
  await client.sendAll("/queue/q", numbered(2));
  const sent = client.send("/queue/q", "waited");
  await until(async () => (await broker.api("GET", "overview")).broker.blocked_producers === 1);
  assert.match((await broker.api("GET", "connections")).items[0].blocked, /\/queue\/q/);
  await broker.api("POST", "queues/q/purge");
  await sent;
  assert.deepEqual(await broker.bodies("q"), ["waited"]);
});

test("with the store at its limit, the overview names who holds it, and a purge makes room", async (t) => {
  const broker = await startAdmin(t, { args: ["--store-limit", "2 MiB"] });
  const send = (destination, body) => broker.request("POST", "/api/messages", { destination, body });
  await send("small", "x");
  await until(async () => (await send("large", "x".repeat(200_000))).status === 409);
  assert.match(await broker.stuck("large", "limit"), /store is at its limit/);
  const { holders } = (await broker.api("GET", "overview")).broker;
  assert.deepEqual(names({ items: holders }), ["large", "small"]);
  await broker.api("POST", "queues/large/purge");
  await until(async () => (await send("small", "y")).status === 204);
});

test("a queue that is not draining says why", { concurrency: true }, async (t) => {
  const broker = await startAdmin(t);
  const filled = async (name, headers, bodies = numbered(5)) => {
    const client = await broker.connect({ "client-id": `${name}-client` });
    await client.sendAll(`/queue/${name}`, bodies, headers);
    return client;
  };
  const cases = {
    async "no consumer"() {
      const client = await filled("alone");
      assert.match(await broker.stuck("alone", "no-consumer"), /no consumer/i);
      await (await client.subscribe("/queue/alone")).take(5);
      assert.equal((await broker.queue("alone")).stuck, null);
    },
    async "prefetch full"() {
      await (await filled("held")).subscribe("/queue/held", { ack: "client", "prefetch-count": 2 });
      assert.match(await broker.stuck("held", "prefetch-full"), /prefetch.*127\.0\.0\.1:\d+.*held-client/i);
    },
    async "not acking"() {
      await (await filled("kept")).subscribe("/queue/kept", { ack: "client" });
      assert.match(await broker.stuck("kept", "not-acking"), /kept-client.*holds 5/);
    },
    async "not reading"() {
      const client = await filled("deaf", {}, Array(40).fill("x".repeat(1 << 20)));
      client.socket.pause();
      client.frame("SUBSCRIBE", { id: "s", destination: "/queue/deaf" });
      assert.match(await broker.stuck("deaf", "not-reading"), /deaf-client/);
    },
    async "no selector matches"() {
      await (await filled("picky", { colour: "red" })).subscribe("/queue/picky", { selector: "colour = 'blue'" });
      assert.match(await broker.stuck("picky", "no-selector-matches"), /colour = 'blue'/);
    },
    async paused() {
      const client = await filled("resting");
      await broker.api("POST", "queues/resting/pause");
      await client.subscribe("/queue/resting");
      assert.match(await broker.stuck("resting", "paused"), /paused/i);
    },
    async "at a limit"() {
      await broker.api("PUT", "queues/full", { max_messages: 5 });
      await filled("full");
      assert.match(await broker.stuck("full", "limit"), /no consumer.*limit of 5 messages/i);
    },
  };
  await Promise.all(Object.entries(cases).map(([name, check]) => t.test(name, check)));
});

test("odd names work in every address", async (t) => {
  const broker = await startAdmin(t);
  for (const name of ODD_NAMES.map((odd) => `/queue/${odd}`)) {
    const address = path`queues/${name}`;
    assert.equal((await broker.api("PUT", address)).name, name);
    for (const body of numbered(3)) await broker.api("POST", "messages", { destination: name, body });
    assert.ok((await broker.api("GET", path`queues?search=${name}`)).items.some((queue) => queue.name === name));
    const [first] = await broker.messages(name);
    assert.equal((await broker.request("GET", `/api/${address}/messages/${first.id}/body`)).text, "m0");
    await broker.api("DELETE", `${address}/messages/${first.id}`);
    assert.deepEqual(await broker.api("POST", `${address}/purge`), { messages: 2 });
    await broker.api("DELETE", address);
  }
  assert.equal((await broker.api("GET", "queues")).total, 0);
});

test("a bad request gets JSON that names the cause", async (t) => {
  const broker = await startAdmin(t);
  for (const [status, cause, method, address, body] of [
    [404, /\/queue\/nope/, "GET", "/api/queues/nope"],
    [404, /\/queue\/nope/, "POST", "/api/queues/nope/purge"],
    [404, /api\/nothing/, "GET", "/api/nothing"],
    [405, /not allowed/i, "DELETE", "/api/queues"],
    [400, /sort.*`colour`.*`ready`/, "GET", "/api/queues?sort=colour"],
    [400, /limit.*5000/, "GET", "/api/queues?limit=5001"],
    [400, /offset/, "GET", "/api/queues?offset=-1"],
    [400, /not a queue/, "PUT", path`/api/queues/${"/topic/t"}`],
    [400, /wildcard/, "PUT", path`/api/queues/${"a.*"}`],
    [400, /UTF-8/, "GET", "/api/queues/%ff"],
    [400, /JSON/, "PUT", "/api/queues/q", "{"],
    [422, /max_mesages/, "PUT", "/api/queues/q", { max_mesages: 1 }],
    [400, /unknown prefix/, "PUT", "/api/queues/q", { dead_letter: "/nowhere/x" }],
    [400, /unknown prefix/, "POST", "/api/messages", { destination: "/nowhere/x" }],
    [400, /base64/, "POST", "/api/messages", { destination: "q", body: "*", encoding: "base64" }],
    [400, /soon/, "POST", "/api/messages", { destination: "q", headers: { expires: "soon" } }],
  ]) {
    const { json, ...answer } = await broker.request(method, address, body);
    assert.equal(answer.status, status, `${method} ${address}: ${answer.text}`);
    assert.match(json.message, cause);
    assert.match(json.code, /^[a-z-]+$/);
  }
  assert.equal((await broker.api("GET", "queues")).total, 0);
});
