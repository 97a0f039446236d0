/* global broker, collect */
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { test } from "node:test";
import { AMQPWebSocketClient } from "@cloudamqp/amqp-client/amqp-websocket-client";
import amqp from "amqplib";
import WebSocket from "ws";
import { openBroker, openTab, serveSite } from "../browser/harness.mjs";
import { certificate, launchBrowser, mantou, startBroker, table, until } from "../support/index.mjs";
import { connect, PROTOCOL_HEADER } from "./client.mjs";
import { assertFields, connectionCloses, mantouScenario, PERSISTENT, scenarios } from "./scenario.mjs";

globalThis.WebSocket ??= WebSocket;

test("amqplib connects over TLS", async (t) => {
  const { ca, flags } = await certificate();
  const broker = await startBroker({ t, amqp: true, args: flags });
  const connection = await amqp.connect(`amqps://127.0.0.1:${broker.amqpPort}`, { ca });
  const [channel, body] = [await connection.createChannel(), randomBytes(300_000)];
  const { queue } = await channel.assertQueue("");
  channel.sendToQueue(queue, body);
  assert.deepEqual((await channel.get(queue)).content, body);
  await connection.close();
});

scenarios("over WebSocket", () => {
  mantouScenario("amqp-client.js publishes and consumes", {}, async (s) => {
    const [client, body] = [await new AMQPWebSocketClient(s.broker.wsUrl).connect(), randomBytes(300_000)];
    const [channel, queue] = [await client.channel(), await s.queue()];
    await channel.confirmSelect();
    await channel.basicPublish("", queue, body);
    const message = await new Promise((resolve) => channel.basicConsume(queue, {}, resolve));
    assert.deepEqual(Buffer.from(message.body), body);
    await client.close();
  });

  mantouScenario("the protocol header may come a byte at a time, under the subprotocol amqp", {}, async (s) => {
    const socket = new WebSocket(s.broker.wsUrl, "amqp");
    s.t.after(() => socket.terminate());
    await once(socket, "open");
    for (const byte of PROTOCOL_HEADER) socket.send(Buffer.of(byte));
    const [start, isBinary] = await once(socket, "message");
    assert.ok(isBinary && start.includes("AMQPLAIN"));
  });
});

scenarios("the server", () => {
  mantouScenario("says goodbye when it stops", {}, async (s) => {
    await s.broker.stop();
    await connectionCloses(s.channel, 320, /^CONNECTION_FORCED/);
  });

  mantouScenario(
    "tells a client that is one too many",
    { config: table("[limits]", { connections: 10 }) },
    async (s) => {
      const refusal = () => s.connect().then(Boolean, (error) => error.code);
      await until(async () => (await refusal()) === 530);
    },
  );

  mantouScenario(
    "drops a client that does not finish its handshake",
    { config: table("[limits]", { "connect-time": "3 s" }) },
    async (s) => {
      const [silent, untuned] = [await s.open(), await s.open()];
      untuned.write(PROTOCOL_HEADER);
      await untuned.reply();
      await untuned.call("ConnectionStartOk", { clientProperties: {}, response: Buffer.from("\0a\0b") });
      await Promise.all([silent.hungUp, connectionCloses(untuned, 320, /handshake/)]);
      await s.queue();
    },
  );

  mantouScenario("serves each kind of load of mantou bench", {}, async (s) => {
    for (const [words, deliveries] of [
      [`-u ${s.broker.wsUrl} --window 1`, 100],
      ["--persistent --producers 3 --consumers 2 --destinations 7 --size 140kb", 100],
      ["--persistent --transaction 30 --producers 2", 100],
      ["/topic/bench --consumers 4 -H x-max-length:500", 400],
      ["/topic/kept --persistent --durable --consumers 3 --mode fill", 0],
      ["/topic/kept --persistent --durable --consumers 3 --mode drain", 300],
    ]) {
      const env = { MANTOU_URL: `127.0.0.1:${s.broker.amqpPort}` };
      const { stdout, stderr } = await mantou(`bench --amqp --json --count 100 ${words}`.split(" "), { env });
      assert.equal(JSON.parse(stdout || "{}").deliveries, deliveries, `${words}: ${stderr}`);
    }
  });
});

mantouScenario(
  "what AMQP publishes reaches a page that was offline, and the page's reply comes back",
  {},
  async (s) => {
    const browser = await launchBrowser();
    s.t.after(() => browser.close());
    const page = await openTab(browser, await serveSite({ t: s.t }));
    const options = { upstream: { url: s.broker.wsUrl, share: ["/topic/prices.>"] } };
    const subscribe = async () => {
      await openBroker(page, options);
      await page.evaluate(
        async () => void (globalThis.prices = await collect(broker, "/topic/prices.>", { durable: "shop" })),
      );
    };
    await subscribe();
    await page.evaluate(() => globalThis.prices.mirrored.then(() => broker.close()));

    const replyTo = await s.queue({}, { queue: "", exclusive: true });
    await s.channel.call("BasicConsume", { queue: replyTo });
    await s.publish("amq.topic", [
      ["prices.tea", "3", { ...PERSISTENT, replyTo, correlationId: "7", headers: { cups: 2 } }],
    ]);
    await subscribe();
    const headers = await page.evaluate(async () => {
      await globalThis.prices.take(1);
      await globalThis.prices.messages[0].reply("thanks");
      return globalThis.prices.messages[0].headers;
    });
    assertFields(headers, { destination: "/topic/prices.tea", cups: "2" });
    const reply = await s.channel.next();
    assert.deepEqual([reply.text, reply.properties.correlationId], ["thanks", "7"]);
  },
);

mantouScenario("an edge takes AMQP's messages up to its hub, and lends it the hub's", {}, async (s) => {
  const config = table("[[upstream]]", { name: "hub", url: s.broker.tcpUrl, share: ["/queue/orders"] });
  const edge = await connect((await startBroker({ t: s.t, amqp: true, config })).amqpPort);
  s.t.after(() => edge.destroy());
  const [channel, queue] = [await edge.channel(), await s.queue({}, { queue: "orders", durable: true })];
  await channel.call("QueueDeclare", { queue, durable: true });
  const properties = { ...PERSISTENT, messageId: "m", headers: { cups: 2, "x-max-length": 0 } };
  channel.publish("", queue, "up", properties);
  await s.holds(queue, 1);
  const [message] = await s.takeAll(queue);
  assertFields(message.properties, { ...PERSISTENT, messageId: "m", headers: { cups: "2" } });
  assert.ok(Math.abs(message.properties.timestamp - Date.now() / 1000) < 120);
  await s.fill(queue, ["down"], properties);
  await channel.call("BasicConsume", { queue });
  const lent = await channel.next();
  assertFields(lent, { text: "down", exchange: "", routingKey: queue });
  assertFields(lent.properties, { ...PERSISTENT, messageId: "m", headers: { cups: "2" } });
  assert.ok(Math.abs(lent.properties.timestamp - Date.now() / 1000) < 120);
});
