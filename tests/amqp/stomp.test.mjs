import assert from "node:assert/strict";
import { assertFields, PERSISTENT, scenario, scenarios } from "./scenario.mjs";

/** Each property that has a header, as `[property, header, value]`. */
const SHARED = [
  ["contentType", "content-type", "text/plain"],
  ["contentEncoding", "content-encoding", "utf-8"],
  ["priority", "priority", 7],
  ["correlationId", "correlation-id", "c:1"],
  ["expiration", "expiration", "600000"],
  ["messageId", "amqp-message-id", "m-1"],
  ["timestamp", "timestamp", 1_700_000_000],
  ["type", "type", "order"],
  ["appId", "app-id", "shop"],
];
const PROPERTIES = { ...PERSISTENT, ...Object.fromEntries(SHARED.map(([name, , value]) => [name, value])) };
const HEADERS = { persistent: "true", ...Object.fromEntries(SHARED.map(([, name, value]) => [name, `${value}`])) };
const BINARY = Buffer.from([0, 255, 10, 0]);

scenarios("between AMQP and STOMP", () => {
  scenario("properties become headers", async (s) => {
    const queue = await s.queue({}, { durable: true });
    const headers = {
      note: "饅頭\n:",
      count: { "!": "int", value: 5 },
      list: [1],
      table: {},
      destination: "/topic/forged",
    };
    await s.fill(queue, [BINARY], { ...PROPERTIES, headers });
    const message = await (await (await s.stomp()).subscribe(`/queue/${queue}`)).next();
    assert.deepEqual(message.body, BINARY);
    assertFields(message.headers, { ...HEADERS, destination: `/queue/${queue}`, note: "饅頭\n:", count: "5" });
    assertFields(message.headers, { list: undefined, table: undefined });
  });

  scenario("headers become properties", async (s) => {
    const queue = await s.queue({}, { durable: true });
    await (await s.stomp()).send(`/queue/${queue}`, BINARY, { ...HEADERS, note: "饅頭\n:", count: 5 });
    const [message] = await s.takeAll(queue);
    assertFields(message, { body: BINARY, exchange: "", routingKey: queue });
    assertFields(message.properties, PROPERTIES);
    assertFields(message.properties.headers, {
      note: "饅頭\n:",
      count: "5",
      priority: undefined,
      destination: undefined,
    });
  });

  scenario("a topic is a key on amq.topic", async (s) => {
    const [queue, stomp] = [await s.boundQueue("amq.topic", `${s.id}.#`), await s.stomp()];
    const subscription = await stomp.subscribe(`/topic/${s.id}.*`);
    await s.publish("amq.topic", [[`${s.id}.up`]]);
    assertFields((await subscription.next()).headers, { destination: `/topic/${s.id}.up`, persistent: undefined });
    await stomp.send(`/topic/${s.id}.down`, "");
    assertFields((await s.takeAll(queue))[1], { exchange: "amq.topic", routingKey: `${s.id}.down` });
  });

  scenario("an exchange that AMQP declared serves both", async (s) => {
    const exchange = await s.exchange("direct");
    const [queue, stomp] = [await s.boundQueue(exchange, "key"), await s.stomp()];
    const subscription = await stomp.subscribe(`/exchange/${exchange}/key`);
    await s.publish(exchange, [["key"]]);
    assertFields((await subscription.next()).headers, { destination: `/exchange/${exchange}/key` });
    await stomp.send(`/exchange/${exchange}/key`, "");
    assertFields((await s.takeAll(queue))[1], { exchange, routingKey: "key" });
  });

  scenario("a headers exchange reads STOMP's headers", async (s) => {
    const exchange = await s.exchange("headers");
    const [queue, stomp] = [await s.boundQueue(exchange, "", { kind: "tea" }), await s.stomp()];
    for (const kind of ["rice", "tea"]) await stomp.send(`/exchange/${exchange}`, kind, { kind });
    assert.deepEqual(await s.drain(queue), ["tea"]);
  });

  scenario("an AMQP worker answers a STOMP request", async (s) => {
    const [queue, stomp] = [await s.queue({}, { durable: true }), await s.stomp()];
    const replies = stomp.listen("/temp-queue/answers");
    await stomp.send(`/queue/${queue}`, "ping", { "reply-to": "/temp-queue/answers", "correlation-id": "7" });
    const { replyTo, correlationId } = (await s.takeAll(queue))[0].properties;
    s.channel.publish("", replyTo, "pong", { correlationId });
    const reply = await replies.next();
    assert.deepEqual([reply.text, reply.headers["correlation-id"]], ["pong", "7"]);
  });

  scenario("a STOMP worker answers an AMQP request", async (s) => {
    const [queue, stomp] = [await s.queue({}, { durable: true }), await s.stomp()];
    const requests = await stomp.subscribe(`/queue/${queue}`);
    for (const replyTo of [
      await s.queue({}, { queue: "", exclusive: true }),
      await s.queue(),
      "amq.rabbitmq.reply-to",
    ]) {
      await s.channel.call("BasicConsume", { queue: replyTo, noAck: true });
      s.channel.publish("", queue, "ping", { replyTo, correlationId: "7" });
      const { headers } = await requests.next();
      await stomp.send(headers["reply-to"], "pong", { "correlation-id": headers["correlation-id"] });
      const reply = await s.channel.next();
      assert.deepEqual([reply.text, reply.properties.correlationId], ["pong", "7"]);
    }
  });
});
