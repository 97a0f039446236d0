// What AMQP clients make, as an operator meets it: in the config file, the admin API, the console and an export.
import assert from "node:assert/strict";
import { join } from "node:path";
import { basic, PASSWORD } from "../admin/support.mjs";
import { mantou, tempDir } from "../support/index.mjs";
import { contentHeader } from "./client.mjs";
import { EVERY_PROPERTY } from "./properties.mjs";
import { assertFields, mantouScenario, scenarios } from "./scenario.mjs";

const env = { MANTOU_ADMIN_PASSWORD: PASSWORD };
const DURABLE = { durable: true };

async function api(s, method, address, body) {
  const headers = { authorization: basic(), "content-type": "application/json" };
  const response = await fetch(`${s.broker.adminUrl}/api/${address}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return text && JSON.parse(text);
}

/** Asserts that the exchange `front` leads by `sorter` to the queue `large`, and otherwise to `strays`. */
async function assertRoutes(s) {
  const sized = (size) => ["k", `size ${size}`, { headers: { size } }];
  await s.publish("front", [sized(5), sized(6), ["stray"]]);
  assert.deepEqual([await s.drain("large"), await s.drain("strays")], [["size 6"], ["stray"]]);
  await s.refusesToPublish(["sorter", "k"], 403, /internal/);
}

const config = `
  exchange = [
    { name = "front", type = "direct", alternate = "amq.fanout", delayed = true },
    { name = "sorter", type = "headers", internal = true },
  ]
  binding = [
    { exchange = "front", key = "k", to-exchange = "sorter" },
    { exchange = "sorter", queue = "/queue/large", headers = { size = 6, rush = true }, match-any = true },
    { exchange = "amq.fanout", queue = "/queue/strays" },
  ]`;

scenarios("an operator", () => {
  mantouScenario("declares every kind of route in the config file", { config }, async (s) => {
    await assertRoutes(s);
    const args = { "alternate-exchange": "amq.fanout", "x-delayed-type": "direct" };
    await s.exchange("x-delayed-message", { exchange: "front", ...DURABLE, arguments: args });
    await s.queue({}, { queue: "large", ...DURABLE });
  });

  mantouScenario("declares, lists and removes them in the API", { env }, async (s) => {
    await api(s, "PUT", "exchanges/front", { kind: "direct", alternate: "amq.fanout" });
    await api(s, "PUT", "exchanges/sorter", { kind: "headers", internal: true });
    const bindings = [
      { exchange: "front", key: "k", to_exchange: "sorter" },
      { exchange: "sorter", key: "", queue: "/queue/large", headers: { size: 6, rush: null }, match_any: true },
      { exchange: "amq.fanout", key: "", queue: "/queue/strays" },
    ];
    for (const { exchange, ...target } of bindings) await api(s, "POST", `exchanges/${exchange}/bindings`, target);
    await s.crash();
    await assertRoutes(s);
    for (const { exchange, ...target } of bindings) {
      const address = `exchanges/${exchange}/bindings`;
      assert.deepEqual((await api(s, "GET", address)).items, [{ exchange, ...target }]);
      const query = new URLSearchParams({
        ...target,
        ...(target.headers && { headers: JSON.stringify(target.headers) }),
      });
      await api(s, "DELETE", `${address}?${query}`);
      assert.equal((await api(s, "GET", address)).total, 0);
    }
  });

  mantouScenario("sees what clients have declared, sent and dropped", { env }, async (s) => {
    const exchange = await s.exchange("fanout", { autoDelete: true });
    const queue = await s.queue({}, { exclusive: true });
    await s.channel.call("BasicQos", { prefetchCount: 1 });
    await s.channel.call("BasicConsume", { queue, consumerTag: "mine", arguments: { "x-priority": 3 } });
    await s.fill(queue, ["dropped", "kept"], { contentType: "text/plain", headers: { cups: 2 } });
    s.channel.send("BasicReject", { ...(await s.channel.next()), requeue: false });
    await s.channel.next();

    const flags = { transient: true, auto_delete: true, internal: false, delayed: false, alternate: null };
    assertFields((await api(s, "GET", `exchanges?search=${exchange}`)).items[0], { name: exchange, ...flags });
    const address = `queues/${encodeURIComponent(`/queue/${queue}`)}`;
    const detail = await api(s, "GET", address);
    assertFields(detail, { transient: true, exclusive: true, auto_delete: false, unacked: 1 });
    assertFields(detail.attached[0], { subscription: "mine", priority: 3 });
    const [message] = (await api(s, "GET", `${address}/messages`)).items;
    assert.match(JSON.stringify(message), /"content-type".{1,12}"text\/plain".*"cups".{1,12}"2".*/);
    assert.equal((await api(s, "GET", "overview")).broker.traffic.dropped, 1);
  });

  mantouScenario("exports it all, and imports it elsewhere", {}, async (s) => {
    const deadLetters = { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-queue-type": "quorum" };
    await s.exchange("direct", { exchange: "front", ...DURABLE, arguments: { "alternate-exchange": "amq.fanout" } });
    await s.exchange("headers", { exchange: "sorter", ...DURABLE, internal: true });
    await s.channel.call("ExchangeBind", { source: "front", destination: "sorter", routingKey: "k" });
    await s.boundQueue("sorter", "", { size: 6 }, { queue: "large", ...DURABLE });
    await s.boundQueue("amq.fanout", "", {}, { queue: "strays", ...DURABLE });
    await s.queue(deadLetters, { queue: "a,b", ...DURABLE });
    await s.queue({}, { queue: "dead", ...DURABLE });
    await s.fill("a,b", ["rejected", "kept"], EVERY_PROPERTY);
    s.channel.send("BasicReject", { ...(await s.channel.call("BasicGet", { queue: "a,b" })), requeue: false });
    await s.holds("dead", 1);
    await s.broker.stop();

    const [file, copy] = [join(tempDir(), "export.jsonl"), join(tempDir(), "data")];
    for (const args of [
      ["export", "--data-dir", s.broker.dataDir, file],
      ["import", "--data-dir", copy, file],
    ]) {
      const { code, stderr } = await mantou(["store", ...args]);
      assert.equal(code, 0, stderr);
    }
    s.broker.dataDir = copy;
    await s.crash();
    await assertRoutes(s);
    await s.queue(deadLetters, { queue: "a,b", ...DURABLE });
    const rawProperties = contentHeader(1, 0, EVERY_PROPERTY).subarray(19, -1);
    assertFields((await s.takeAll("a,b"))[0], { text: "kept", rawProperties });
    assertFields((await s.takeAll("dead"))[0].properties.headers["x-death"][0], { queue: "a,b", count: 1 });
  });
});
