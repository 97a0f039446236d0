import assert from "node:assert/strict";
import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { smallDisk } from "../server/helpers.mjs";
import { numbers, table, until } from "../support/index.mjs";
import { contentHeader } from "./client.mjs";
import { EVERY_PROPERTY } from "./properties.mjs";
import { assertFields, mantouScenario, PERSISTENT, scenarios } from "./scenario.mjs";

const CRASHES = Number(process.env.MANTOU_TEST_CRASHES ?? 8);
const DURABLE = { durable: true };

scenarios("across kill -9", () => {
  mantouScenario("every confirmed message is there once, in order and bit for bit", {}, async (s) => {
    const exchange = await s.exchange("fanout", DURABLE);
    const queues = [await s.boundQueue(exchange, "", {}, DURABLE), await s.boundQueue(exchange, "", {}, DURABLE)];
    const propertiesOf = (number) => ({ ...EVERY_PROPERTY, messageId: `${number}` });
    const bodyOf = (number) => `${number}`.padEnd(number % 500 ? 20 : 200_000);
    for (let crash = 0; crash < CRASHES; crash++) {
      const [channel, enough] = [await s.newChannel(), 1 + Math.floor(Math.random() * 1000)];
      await channel.call("ConfirmSelect");
      let [published, confirmed] = [0, 0];
      while (confirmed < enough) {
        while (published < confirmed + 300)
          channel.publish(exchange, "k", bodyOf(published), propertiesOf(published++));
        const confirm = await channel.next();
        assert.equal(confirm.name, "BasicAck");
        confirmed = confirm.deliveryTag;
      }
      await s.crash();
      confirmed = channel.frames.at(-1)?.deliveryTag ?? confirmed;
      for (const queue of queues) {
        const [count] = await s.counts(queue);
        assert.ok(confirmed <= count && count <= published, `${count} are there, and ${confirmed} were confirmed`);
        const consumer = await s.consume(queue);
        for (const [number, message] of (await consumer.take(count)).entries()) {
          const rawProperties = contentHeader(1, 0, propertiesOf(number)).subarray(19, -1);
          assertFields(message, { exchange, routingKey: "k", text: bodyOf(number), rawProperties });
        }
        consumer.send("BasicAck", { multiple: true });
        await consumer.connection.close();
      }
    }
  });

  mantouScenario("only persistent messages in durable queues stay", {}, async (s) => {
    const [durable, transient] = [await s.queue({}, DURABLE), await s.queue()];
    const exclusive = await s.queue({}, { ...DURABLE, exclusive: true });
    for (const queue of [durable, transient, exclusive]) {
      await s.publish("", [
        [queue, "none"],
        [queue, "two", PERSISTENT],
        [queue, "one", { deliveryMode: 1 }],
      ]);
    }
    await s.crash();
    assert.deepEqual(await s.drain(durable), ["two"]);
    assert.deepEqual([await s.exists("Queue", transient), await s.exists("Queue", exclusive)], [false, false]);
  });

  mantouScenario("what was declared durable stays as it was, and what was removed stays away", {}, async (s) => {
    const args = {
      "x-max-length": 5,
      "x-dead-letter-exchange": "a/b",
      "x-queue-type": "quorum",
      "x-delivery-limit": 3,
    };
    const queue = await s.queue(args, DURABLE);
    const fields = { ...DURABLE, internal: true, autoDelete: true };
    const inner = await s.exchange("headers", fields);
    const outer = await s.exchange("direct", { ...DURABLE, arguments: { "alternate-exchange": "amq.fanout" } });
    const [transient, deleted] = [await s.exchange("fanout"), await s.exchange("fanout", DURABLE)];
    const [strays, autoDelete] = [
      await s.boundQueue("amq.fanout", "", {}, DURABLE),
      await s.queue({}, { ...DURABLE, autoDelete: true }),
    ];
    await s.channel.call("ExchangeBind", { source: outer, destination: inner, routingKey: "k" });
    for (const size of [5, 6]) await s.channel.call("QueueBind", { queue, exchange: inner, arguments: { size } });
    for (const exchange of [transient, deleted]) await s.channel.call("QueueBind", { queue, exchange });
    await s.channel.call("QueueUnbind", { queue, exchange: inner, arguments: { size: 6 } });
    await s.channel.call("ExchangeDelete", { exchange: deleted });

    for (let restart = 0; restart < 2; restart++) await s.crash();
    await s.queue(args, { queue, ...DURABLE });
    await s.exchange("headers", { exchange: inner, ...fields });
    for (const exchange of [transient, deleted]) {
      assert.equal(await s.exists("Exchange", exchange), false);
      await s.publish(await s.exchange("fanout", { exchange }), [["unbound"]]);
    }
    await s.publish(outer, [...[5, 6].map((size) => ["k", `size ${size}`, { headers: { size } }]), ["stray"]]);
    assert.deepEqual([await s.drain(queue), await s.drain(strays)], [["size 5"], ["stray"]]);
    await (await s.consume(autoDelete)).close();
    assert.equal(await s.exists("Queue", autoDelete), false);
  });

  mantouScenario("a commit, a dead letter's history and a delay all stay", {}, async (s) => {
    const dead = await s.queue({}, DURABLE);
    const queue = await s.queue({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead }, DURABLE);
    const exchange = await s.exchange("x-delayed-message", { ...DURABLE, arguments: { "x-delayed-type": "fanout" } });
    const later = await s.boundQueue(exchange, "", {}, DURABLE);
    await s.fill(queue, ["acked", "rejected"], PERSISTENT);
    await s.channel.call("TxSelect");
    s.channel.send("BasicAck", await s.channel.call("BasicGet", { queue }));
    s.channel.send("BasicReject", { ...(await s.channel.call("BasicGet", { queue })), requeue: false });
    s.channel.publish("", queue, "committed", PERSISTENT);
    s.channel.publish(exchange, "", "delayed", { ...PERSISTENT, headers: { "x-delay": 500 } });
    await s.channel.call("TxCommit");
    s.channel.publish("", queue, "not committed", PERSISTENT);
    await s.crash();
    for (const name of [dead, later]) await s.holds(name, 1);
    assert.deepEqual([await s.drain(queue), await s.drain(later)], [["committed"], ["delayed"]]);
    assertFields((await s.takeAll(dead))[0].properties.headers["x-death"][0], { queue, reason: "rejected", count: 1 });
  });
});

scenarios("at a limit", () => {
  const megabytes = (count) => numbers(count * 16).map((number) => number.padEnd(64 << 10));

  mantouScenario(
    "a backlog leaves memory, and a get fetches it back",
    { config: table("[limits]", { memory: "2 MiB" }) },
    async (s) => {
      for (const properties of [PERSISTENT, {}]) {
        const queue = await s.queue({}, DURABLE);
        await s.fill(queue, megabytes(6), properties);
        assert.deepEqual(await s.drain(queue), megabytes(6));
      }
    },
  );

  const config =
    table("[[policy]]", { destination: "/queue/small", "max-messages": 2 }) +
    table("[limits]", { "producer-wait": "10 ms" });
  mantouScenario("a publisher is blocked for as long as it takes, and loses nothing", { config }, async (s) => {
    const [queue, publisher] = [
      await s.queue({}, { queue: "small" }),
      await s.newChannel({ tuneOk: { heartbeat: 1 } }),
    ];
    await publisher.call("ConfirmSelect");
    for (const body of numbers(5)) publisher.publish("", queue, body);
    assertFields(await publisher.connection.next(), { name: "ConnectionBlocked" });
    await until(() => publisher.connection.heartBeats > 0);
    assert.deepEqual(await (await s.consume(queue, { noAck: true })).texts(5), numbers(5));
    assert.deepEqual(await publisher.confirms(5), Array(5).fill("ack"));
    assertFields(await publisher.connection.next(), { name: "ConnectionUnblocked" });
  });

  mantouScenario("a worker that feeds its own full queue is not stuck", { config }, async (s) => {
    const queue = await s.queue({}, { queue: "small" });
    await s.fill(queue, ["0", "1"]);
    const worker = await s.consume(queue);
    for (let count = 0; count < 20; count++) {
      const message = await worker.next();
      assert.equal(message.text, `${count}`);
      worker.publish("", queue, `${count + 2}`);
      worker.send("BasicAck", message);
    }
  });

  const loop = ["work", "wait"].map((name, index, all) =>
    table("[[policy]]", { destination: `/queue/${name}`, "dead-letter": `/queue/${all[1 - index]}` }),
  );
  mantouScenario("a retry loop that an operator has set up has no end either", { config: loop.join("") }, async (s) => {
    const stomp = await s.stomp();
    for (const queue of ["work", "wait"]) {
      await stomp.send(`/queue/${queue}`, "");
      await s.channel.call("QueuePurge", { queue });
      await s.channel.call("BasicConsume", { queue });
    }
    s.channel.publish("", "work", "stubborn");
    for (let count = 0; count < 150; count++)
      s.channel.send("BasicReject", { ...(await s.channel.next()), requeue: false });
    assert.equal(await s.exists("Queue", "DLQ"), false);
  });

  const policy = table("[[policy]]", {
    destination: "/queue/>",
    prefetch: 1,
    "delivery-limit": 2,
    "dead-letter": "/queue/DLQ",
  });
  mantouScenario("an operator's policy still applies", { config: policy }, async (s) => {
    const consumer = await s.consume(await s.queueOf(["poison"]));
    for (let count = 0; count < 2; count++) consumer.send("BasicNack", await consumer.next());
    await until(() => s.exists("Queue", "DLQ"));
    assert.deepEqual(await s.drain("DLQ"), ["poison"]);
    const queue = await s.queueOf(["a", "b"]);
    assert.equal((await s.arrived(await s.consume(queue), queue)).length, 1);
  });
});

mantouScenario(
  "on a full disk a publish is nacked, the ack behind it is void, and the channel goes on",
  {},
  async (s) => {
    const { folder, wrapper, outside } = await smallDisk("16m", s.t);
    Object.assign(s.broker, { dataDir: folder });
    await s.crash({ wrapper });
    const [input, output] = [await s.queue({}, DURABLE), await s.queue({}, DURABLE)];
    await s.fill(input, ["job"], PERSISTENT);
    const worker = await s.consume(input);
    await worker.call("ConfirmSelect");
    const job = await worker.next();
    assert.throws(() => writeFileSync(join(outside, "other"), Buffer.alloc(16 << 20)), { code: "ENOSPC" });
    worker.publish("", output, Buffer.alloc(15 << 20), PERSISTENT);
    worker.send("BasicAck", job);
    const answers = Object.fromEntries((await worker.take(2)).map((answer) => [answer.name, answer]));
    assertFields(answers.BasicNack, { deliveryTag: 1 });
    assertFields(answers.BasicDeliver, { text: "job", redelivered: true });
    rmSync(join(outside, "other"));
    await until(async () => (await s.fill(output, ["result"], PERSISTENT))[0] === "ack");
    await s.crash({ wrapper });
    assert.deepEqual([await s.drain(input), await s.drain(output)], [["job"], ["result"]]);
  },
);
