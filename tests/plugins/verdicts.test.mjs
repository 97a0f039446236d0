// When plugins run, and how their verdicts apply.
import assert from "node:assert/strict";
import { test } from "node:test";
import { bodiesIn, browse } from "../support/index.mjs";
import { as, user } from "../support/users.mjs";
import { answering, assemble, DATA, example, pluginText, startWith, verdict } from "./support.mjs";

const ORDERS = "/queue/orders";
const requireJson = (...destinations) => ({ path: example("require_json"), destinations });
const on = (destination, name, ...steps) => ({ path: answering(name, ...steps), destinations: [destination] });
const rejected = { code: "rejected", message: /not JSON/ };
const asAnn = (send) => ({ config: user("ann", { send, subscribe: ["/queue/>"] }), login: as("ann") });

test("no spelling, exchange, topic, composite or delay gets past a plugin", async (t) => {
  const config = `binding = [
    { exchange = "amq.direct", key = "k", queue = "${ORDERS}" },
    { exchange = "amq.topic", key = "sales.*", queue = "${ORDERS}" },
  ]`;
  const { client } = await startWith(t, [requireJson(ORDERS)], { config });
  const ways = [
    ...["orders", "/amq/queue/orders", "/exchange/amq.direct/k", "/topic/sales.tea"].map((way) => [way, {}]),
    ["/exchange/amq.topic/sales.tea", {}],
    [`/queue/copy, ${ORDERS}`, {}],
    [ORDERS, { persistent: "false" }],
    [ORDERS, { AMQ_SCHEDULED_DELAY: "1" }],
  ];
  const orders = await client.subscribe(ORDERS);
  for (const [index, [destination, headers]] of ways.entries()) {
    await assert.rejects(client.send(destination, "bun", headers), rejected, destination);
    await client.send(destination, `${index}`, headers);
    assert.equal((await orders.next()).text, `${index}`);
  }
  assert.deepEqual(await bodiesIn(client, "/queue/copy"), ["5"]);
  await client.send("/queue/other", "bun");
});

test("a queue that is bound later is guarded from then on", async (t) => {
  const { client } = await startWith(t, [requireJson(ORDERS)]);
  await client.send("/topic/sales", "bun");
  await client.subscribe("/topic/sales", { "x-queue-name": "orders", durable: "true", "auto-delete": "false" });
  await assert.rejects(client.send("/topic/sales", "bun"), rejected);
});

test("a client's dead-letter arguments are no way round a plugin", async (t) => {
  const { client } = await startWith(t, [requireJson(ORDERS, "/queue/retry")]);
  const [orders, dead] = [await client.subscribe(ORDERS), await client.subscribe("/queue/DLQ")];
  const toOrders = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders", "x-message-ttl": "1" };
  await client.send("/queue/side-door", "bun", toOrders);
  assert.equal((await dead.next()).text, "bun");
  await client.send("/queue/retry", "{}", toOrders);
  assert.equal((await orders.next()).text, "{}");
});

test("a rejection in a transaction undoes its sends and acks", async (t) => {
  const { client } = await startWith(t, [requireJson(ORDERS)]);
  await client.send("/queue/work", "job");
  const work = await client.subscribe("/queue/work", { ack: "client-individual" });
  const transaction = { transaction: "t" };
  await client.request("BEGIN", transaction);
  await client.ack(await work.next(), transaction);
  await client.send(ORDERS, "1", transaction);
  await assert.rejects(client.send(ORDERS, "bun", transaction), rejected);
  await assert.rejects(client.request("COMMIT", transaction), rejected);
  assert.deepEqual(await bodiesIn(client, ORDERS), []);
  assert.deepEqual(await bodiesIn(client, "/queue/work"), ["job"]);
});

test("plugins run in order, each on what the last one made, and the result is what is stored", async (t) => {
  const steps = [["setBody", "[1]"], ["setHeader", "a:b", "1\nuser-id:root"], ["removeHeader", "secret"]];
  const { broker, client } = await startWith(t, [on(ORDERS, "rewrite", ...steps), requireJson(ORDERS)]);
  await client.send(`${ORDERS},/queue/copy`, "bun", { secret: "x", kept: "y" });
  await broker.kill9();
  await broker.start();
  const reader = await broker.connect();
  const [{ text, headers }] = await browse(reader, ORDERS);
  assert.deepEqual(
    [text, headers["content-length"], headers["a:b"], headers.kept, headers.secret, headers["user-id"]],
    ["[1]", "3", "1\nuser-id:root", "y", undefined, undefined],
  );
  assert.deepEqual(await bodiesIn(reader, "/queue/copy"), ["bun"]);
});

test("a plugin sees the canonical destination, the sender, the headers and the body", async (t) => {
  // Its verdict is "set the body" followed directly by its input.
  const check = `(i32.store (i32.const ${DATA}) (i32.add (local.get $length) (i32.const 5)))
    (i32.store (i32.const ${DATA + 5}) (local.get $length)) (i32.const ${DATA})`;
  const path = assemble("echo", pluginText({ check, data: verdict(["setBody", ""]), input: DATA + 9 }));
  const { client } = await startWith(t, [{ path, destinations: [ORDERS] }], asAnn([ORDERS]));
  await client.send("orders", "bun", { at: "12:30", "user-id": "root" });
  const [{ body }] = await browse(client, ORDERS);
  assert.deepEqual([0, 4, 8, 12].map((offset) => body.readUInt32LE(offset)), [13, 3, 22, 3]);
  assert.equal(body.subarray(16).toString(), `${ORDERS}annat:12\\c30\nuser-id:ann\nbun`);
});

test("a verdict that forges, overflows or goes nowhere is refused", async (t) => {
  const cases = [
    [["setHeader", "user-id", "root"], "rejected", /"user-id", which a plugin may not/],
    [["setHeader", "User-Id", "root"], "rejected", /may not/],
    [["removeHeader", "user-id"], "rejected", /may not/],
    [["setHeader", "content-length", "0"], "rejected", /may not/],
    [["setHeader", "a", "\0"], "rejected", /NUL/],
    [["setHeader", "a"], "rejected", /cut short/],
    [["setHeader", "a", "x".repeat(70_000)], "too-large", /after plugin bad.*bytes of headers/],
    [["setBody", "x".repeat(1025)], "too-large", /after plugin bad.*1025 bytes.*1024/],
    [["reroute", "/queue/a,/queue/b"], "rejected", /not one queue/],
    [["reroute", "/temp-queue/a"], "rejected", /not one queue/],
    [["reroute", "/queue/mantou.outbox.hub"], "invalid", /outbox/],
    [["reroute", "/exchange/missing/k"], "not-found", /after plugin bad.*no exchange/],
  ];
  const plugins = cases.map(([step], index) => on(`/queue/q${index}`, "bad", step));
  const { client } = await startWith(t, plugins, { config: '[limits]\nmessage = "1 KiB"' });
  for (const [index, [, code, message]] of cases.entries()) {
    await assert.rejects(client.send(`/queue/q${index}`, "bun"), { code, message });
    assert.deepEqual(await bodiesIn(client, `/queue/q${index}`), []);
  }
});

test("a rerouted message meets the plugins of its new destination, and cannot loop", async (t) => {
  const { client } = await startWith(t, [
    requireJson("/queue/b"),
    on("/queue/a", "to-b", ["reroute", "/queue/b"]),
    on("/queue/b", "to-a", ["reroute", "/queue/a"]),
  ]);
  await assert.rejects(client.send("/queue/a", "bun"), rejected);
  await client.send("/queue/a", "1");
  assert.deepEqual([await bodiesIn(client, "/queue/a"), await bodiesIn(client, "/queue/b")], [["1"], []]);
});

test("a reroute needs the sender's permission, or the plugin's own", async (t) => {
  const routes = { mine: "/queue/ann", inner: "/queue/inner.eu", vault: "/queue/vault" };
  const settings = { field: "to", routes };
  const plugin = { path: example("route_by_field"), destinations: [ORDERS], settings, reroute: ["/queue/inner.*"] };
  const { client } = await startWith(t, [plugin], asAnn([ORDERS, routes.mine]));
  const order = (to, headers) => client.send(ORDERS, JSON.stringify({ to }), headers);
  await order("mine");
  await assert.rejects(order("vault"), { code: "forbidden", message: /after plugin route_by_field.*vault/ });
  await order("inner");
  await assert.rejects(client.send(routes.inner, "directly"), { code: "forbidden" });
  await client.request("BEGIN", { transaction: "t" });
  await order("inner", { transaction: "t" });
  await client.request("COMMIT", { transaction: "t" });
  await assert.rejects(client.send(routes.inner, "directly"), { code: "forbidden" });

  const senders = async (queue) => (await browse(client, queue)).map(({ headers }) => headers["user-id"]);
  assert.deepEqual(await Promise.all([ORDERS, ...Object.values(routes)].map(senders)), [[], ["ann"], ["ann", "ann"], []]);
});

test("a numbered message is a duplicate by where it was sent, wherever it was rerouted", async (t) => {
  const plugins = ["/queue/a", "/queue/b"].map((queue) => on(queue, "merge", ["reroute", ORDERS]));
  const { client } = await startWith(t, plugins);
  for (const queue of ["/queue/a", "/queue/a", "/queue/b", "/queue/b"]) {
    await client.send(queue, queue, { "producer-id": "till", "producer-seq": "1" });
  }
  assert.deepEqual(await bodiesIn(client, ORDERS), ["/queue/a", "/queue/b"]);
});
