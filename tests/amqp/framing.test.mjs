import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { setImmediate as tick } from "node:timers/promises";
import { contentHeader, FRAME, frame, method } from "./client.mjs";
import { connectionCloses, mantouScenario, scenario, scenarios } from "./scenario.mjs";

const publish = (channel, routingKey) => method(channel, "BasicPublish", { routingKey });
const body = (channel, text) => frame(FRAME.body, channel, Buffer.from(text));
const declare = (...fields) => frame(FRAME.method, 1, [0, 50, 0, 10, 0, 0, ...fields]);

scenarios("frames", () => {
  scenario("may arrive a byte at a time", async (s) => {
    const queue = await s.queue();
    for (const byte of Buffer.concat([publish(1, queue), contentHeader(1, 4), body(1, "sl"), body(1, "ow")])) {
      s.channel.connection.write(Buffer.from([byte]));
      await tick();
    }
    assert.deepEqual(await s.drain(queue), ["slow"]);
  });

  scenario("of two channels may be interleaved", async (s) => {
    const [queue, { connection }] = [await s.queue(), s.channel];
    await connection.channel(2);
    const frames = [publish(1, queue), publish(2, queue), contentHeader(2, 2), contentHeader(1, 2), body(1, "a")];
    connection.write(
      Buffer.concat([...frames, body(2, "x"), frame(FRAME.heartbeat, 0, []), body(2, "y"), body(1, "b")]),
    );
    await s.holds(queue, 2);
    assert.deepEqual((await s.drain(queue)).sort(), ["ab", "xy"]);
  });

  scenario("are cut to the size that each client agreed", async (s) => {
    const bytes = randomBytes(20_000);
    const consumer = await s.consume(await s.queueOf([bytes]), {}, { tuneOk: { frameMax: 8192 } });
    const message = await consumer.next();
    assert.deepEqual([message.body, message.frameSizes], [bytes, [8192, 8192, 3640]]);
  });

  scenario("carry no body for an empty message", async (s) => {
    const [message] = await s.takeAll(await s.queueOf([""]));
    assert.deepEqual([message.text, message.frameSizes], ["", []]);
  });

  mantouScenario("of 4096 bytes are allowed, and properties are never cut", {}, async (s) => {
    const headers = { long: "x".repeat(10_000) };
    const queue = await s.queueOf(["b".repeat(5000)], {}, { headers });
    const message = await (await s.consume(queue, {}, { tuneOk: { frameMax: 4096 } })).next();
    assert.deepEqual([message.properties, message.frameSizes], [{ headers }, [4096, 920]]);
  });
});

scenarios("a broken frame closes its connection, and harms no other", () => {
  const cases = {
    "an unknown type": [501, frame(9, 1, [])],
    "a missing end marker": [501, Buffer.concat([method(1, "TxSelect").subarray(0, -1), Buffer.from([0])])],
    "a frame past the agreed size": [501, frame(FRAME.body, 1, Buffer.alloc(131_073))],
    "a method that is cut short": [501, declare(5, 113)],
    "a name that is not UTF-8": [501, declare(1, 0xff, 0, 0, 0, 0, 0)],
    "a heart-beat on a channel": [505, frame(FRAME.heartbeat, 1, [])],
    "a content header with no method": [505, contentHeader(1, 0)],
    "a body with no header": [505, publish(1, "k"), body(1, "a")],
    "a method in place of a header": [505, publish(1, "k"), method(1, "TxSelect")],
    "a method in place of a body": [505, publish(1, "k"), contentHeader(1, 1), method(1, "TxSelect")],
    "a method that only a broker sends": [503, method(1, "BasicQosOk")],
  };
  for (const [name, [code, ...frames]] of Object.entries(cases)) {
    scenario(name, async (s) => {
      const channel = await s.newChannel();
      channel.connection.write(Buffer.concat(frames));
      await connectionCloses(channel, code);
      assert.deepEqual(await s.drain(await s.queueOf(["served"])), ["served"]);
    });
  }

  // RabbitMQ hangs up without a word.
  mantouScenario("a table with an unknown type, or cut short", {}, async (s) => {
    for (const table of [
      [3, 1, 110, 63],
      [4, 1, 110, 73, 0],
    ]) {
      const channel = await s.newChannel();
      channel.connection.write(declare(0, 0, 0, 0, 0, ...table));
      await connectionCloses(channel, 501, undefined, "QueueDeclare");
    }
  });

  mantouScenario("a message that could not be read again", {}, async (s) => {
    const queue = await s.queue();
    const nested = (depth) => (depth ? { inner: nested(depth - 1) } : 1);
    const messages = [
      [contentHeader(1, 1), body(1, "too long")],
      [contentHeader(1, 0, Buffer.from([0x80, 0, 5, 97]))],
      [contentHeader(1, 0, Buffer.from([0x20, 0, 0, 0, 0, 3, 1, 110, 63]))],
      [contentHeader(1, 0, { headers: nested(65) })],
    ];
    for (const frames of messages) {
      const channel = await s.newChannel();
      channel.connection.write(Buffer.concat([publish(1, queue), ...frames]));
      await connectionCloses(channel, 501);
    }
    await s.fill(queue, ["deep"], { headers: nested(64) });
    assert.deepEqual(await s.drain(queue), ["deep"]);
  });
});
