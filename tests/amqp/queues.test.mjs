import assert from "node:assert/strict";
import { until } from "../support/index.mjs";
import { assertFields, scenario, scenarios } from "./scenario.mjs";

const named = (queue) => `queue '${queue}' in vhost '/'`;

scenarios("queue.declare", () => {
  scenario("counts ready messages and consumers", async (s) => {
    const queue = await s.queueOf(["a", "b", "c"]);
    await (await s.consume(queue, { prefetchCount: 1 })).next();
    assertFields(await s.channel.call("QueueDeclare", { queue }), { queue, messageCount: 2, consumerCount: 1 });
  });

  scenario("makes up a name, which an empty one then stands for", async (s) => {
    const [other, { queue }] = [await s.queue({}, { queue: "" }), await s.channel.call("QueueDeclare")];
    assert.match(queue, /^amq\.gen-[\w-]{22}$/);
    assert.notEqual(queue, other);
    await s.channel.call("QueueBind", { exchange: "amq.direct" });
    await s.publish("amq.direct", [[queue, "by its own name"]]);
    assert.equal((await s.channel.call("BasicGet")).text, "by its own name");
    await s.channel.call("QueueDelete");
    assert.deepEqual([await s.exists("Queue", queue), await s.exists("Queue", other)], [false, true]);
  });

  scenario("must come before an empty name is used", async (s) => {
    for (const name of ["BasicGet", "QueuePurge", "QueueDelete", "BasicConsume", "QueueBind"]) {
      await s.refuses(name, { exchange: "amq.direct" }, 404, "NOT_FOUND - no previously declared queue");
    }
  });

  scenario("is needed before any use of a queue", async (s) => {
    const fields = { queue: s.name(), exchange: "amq.direct", passive: true };
    await s.fill(fields.queue, ["creates nothing"]);
    for (const name of ["QueueDeclare", "BasicGet", "QueuePurge", "BasicConsume", "QueueBind"]) {
      await s.refuses(name, fields, 404, `NOT_FOUND - no ${named(fields.queue)}`);
    }
  });

  scenario("takes any name, and none as a pattern or a list", async (s) => {
    const names = ["a", "*", "#", ">", "a,b", "a/b", " a ", "饅頭", "%2F", "..", "a:b\\"].map(
      (end) => `${s.id}.${end}`,
    );
    names.push(`/topic/${s.id}`, s.id.padEnd(255, "x"));
    for (const queue of names) await s.fill(await s.queue({}, { queue }), [queue]);
    for (const queue of names) {
      const consumer = await s.consume(queue);
      assertFields(await consumer.next(), { text: queue, exchange: "", routingKey: queue });
    }
  });

  scenario("keeps the prefix amq. for the broker", async (s) => {
    const text = `ACCESS_REFUSED - queue name 'amq.${s.id}' contains reserved prefix 'amq.*'`;
    await s.refuses("QueueDeclare", { queue: `amq.${s.id}` }, 403, text);
    const queue = await s.queue({}, { queue: "" });
    await s.refuses("QueueDeclare", { queue }, 403);
    assert.deepEqual(await s.counts(queue), [0, 0]);
  });

  scenario("refuses other flags than the queue has", async (s) => {
    const queue = await s.queue();
    const differs = (flag) =>
      `PRECONDITION_FAILED - inequivalent arg '${flag}' for ${named(queue)}: received 'true' but current is 'false'`;
    await s.refuses("QueueDeclare", { queue, durable: true }, 406, differs("durable"));
    await s.refuses("QueueDeclare", { queue, autoDelete: true }, 406, differs("auto_delete"));
    await s.refuses("QueueDeclare", { queue, exclusive: true }, 405);
    await s.channel.call("QueueDeclare", { queue, passive: true, durable: true, exclusive: true });
  });

  const ARGUMENTS = {
    "x-message-ttl": [60_000, 0],
    "x-expires": [60_000, 70_000],
    "x-max-length": [5, 0],
    "x-max-length-bytes": [5, 6],
    "x-overflow": ["reject-publish", "drop-head"],
    "x-dead-letter-exchange": ["a", ""],
    "x-max-priority": [5, 255],
    "x-single-active-consumer": [true, false],
  };
  for (const [name, [value, other]] of Object.entries(ARGUMENTS)) {
    scenario(`refuses another ${name}, or none`, async (s) => {
      const [queue, plain] = [await s.queue({ [name]: value }), await s.queue()];
      const differs = new RegExp(`^PRECONDITION_FAILED - inequivalent arg '${name}' for queue`);
      await s.refuses("QueueDeclare", { queue, arguments: { [name]: other } }, 406, differs);
      await s.refuses("QueueDeclare", { queue }, 406, differs);
      await s.refuses("QueueDeclare", { queue: plain, arguments: { [name]: value } }, 406, differs);
      await s.queue({ [name]: value }, { queue });
    });
  }

  scenario("compares integers by value, and ignores unknown arguments", async (s) => {
    const queue = await s.queue({ "x-max-length": { "!": "int8", value: 5 }, colour: "red" });
    await s.queue({ "x-max-length": { "!": "long", value: 5 }, "x-colour": "blue" }, { queue });
  });

  scenario("takes a queue with no type as a classic one", async (s) => {
    const queue = await s.queue({}, { durable: true });
    await s.queue({ "x-queue-type": "classic" }, { queue, durable: true });
    await s.refuses(
      "QueueDeclare",
      { queue, durable: true, arguments: { "x-queue-type": "quorum" } },
      406,
      /x-queue-type/,
    );
  });

  scenario("refuses an argument that makes no sense, and makes no queue", async (s) => {
    const queue = s.name();
    const invalid = [
      ["x-message-ttl", -1],
      ["x-message-ttl", "1000"],
      ["x-message-ttl", 2 ** 50],
      ["x-expires", 0],
      ["x-max-length", -1],
      ["x-max-length-bytes", 1.5],
      ["x-max-priority", 256],
      ["x-overflow", "explode"],
      ["x-dead-letter-exchange", 5],
      ["x-dead-letter-routing-key", "with no exchange"],
      ["x-single-active-consumer", 1],
      ["x-queue-mode", "sleepy"],
      ["x-queue-type", "heap"],
      ["x-delivery-limit", 5],
    ];
    for (const [name, value] of invalid) {
      await s.refuses(
        "QueueDeclare",
        { queue, arguments: { [name]: value } },
        406,
        new RegExp(`invalid .*arg '${name}'`),
      );
    }
    assert.equal(await s.exists("Queue", queue), false);
  });

  scenario("makes a quorum queue only if it is durable and shared", async (s) => {
    const fields = { queue: s.name(), durable: true, arguments: { "x-queue-type": "quorum" } };
    for (const flags of [{ durable: false }, { exclusive: true }, { autoDelete: true }]) {
      await s.refuses("QueueDeclare", { ...fields, ...flags }, 406, /invalid property/);
    }
    await s.channel.call("QueueDeclare", fields);
  });
});

scenarios("an exclusive queue", () => {
  scenario("is locked to other connections, which may still publish to it", async (s) => {
    const [queue, other] = [await s.queue({}, { exclusive: true }), await s.newChannel()];
    await s.channel.call("QueueBind", { queue, exchange: "amq.direct", routingKey: queue });
    const text = /^RESOURCE_LOCKED - cannot obtain exclusive access to locked queue/;
    for (const name of "QueueDeclare QueueBind QueueUnbind QueuePurge QueueDelete BasicGet BasicConsume".split(" ")) {
      await s.refuses(
        name,
        { queue, exchange: "amq.direct", routingKey: queue, exclusive: true },
        405,
        text,
        other.connection,
      );
    }
    await s.refuses("QueueDeclare", { queue, passive: true }, 405, text, other.connection);
    await s.refuses("QueueDeclare", { queue }, 405, text);
    other.publish("", queue, "from outside");
    await s.holds(queue, 1);
  });

  scenario("outlives its channel, and is gone by its connection's close-ok", async (s) => {
    const owner = await s.newChannel();
    const { queue } = await owner.call("QueueDeclare", { exclusive: true, durable: true });
    await owner.close();
    assert.deepEqual(await s.counts(queue, await owner.connection.channel()), [0, 0]);
    await owner.connection.close();
    assert.equal(await s.exists("Queue", queue), false);
  });

  scenario("goes when its client dies", async (s) => {
    const owner = await s.newChannel();
    const { queue } = await owner.call("QueueDeclare", { queue: s.name(), exclusive: true });
    await owner.connection.destroy();
    await until(async () => !(await s.exists("Queue", queue)));
  });
});

scenarios("an auto-delete queue", () => {
  scenario("stays until it has had a consumer, and goes with the last", async (s) => {
    const queue = await s.queue({}, { autoDelete: true });
    await s.fill(queue, ["a"]);
    await s.drain(queue);
    const [first, second] = [await s.consume(queue), await s.consume(queue)];
    await first.call("BasicCancel", first);
    assert.equal(await s.exists("Queue", queue), true);
    await second.call("BasicCancel", second);
    assert.equal(await s.exists("Queue", queue), false);
  });

  scenario("goes when its consumer's channel closes", async (s) => {
    const queue = await s.queue({}, { autoDelete: true, durable: true });
    await (await s.consume(queue)).close();
    await until(async () => !(await s.exists("Queue", queue)));
  });
});

scenarios("queue.purge and queue.delete", () => {
  scenario("a purge counts and drops what is ready, and leaves what is unacked", async (s) => {
    const [queue, holder] = [await s.queueOf(["held", "b", "c"]), await s.newChannel()];
    await holder.call("BasicGet", { queue });
    assert.equal((await s.channel.call("QueuePurge", { queue })).messageCount, 2);
    await holder.close();
    await s.holds(queue, 1);
    assert.deepEqual(await s.drain(queue), ["held"]);
  });

  scenario("a delete counts its messages, and takes its bindings along", async (s) => {
    const exchange = await s.exchange("fanout");
    const queue = await s.boundQueue(exchange);
    await s.fill(queue, ["a", "b"]);
    assert.equal((await s.channel.call("QueueDelete", { queue })).messageCount, 2);
    await s.queue({}, { queue });
    await s.publish(exchange, [["unbound"]]);
    assert.deepEqual(await s.drain(queue), []);
  });

  scenario("a missing queue can be deleted", async (s) => {
    assert.equal((await s.channel.call("QueueDelete", { queue: s.name() })).messageCount, 0);
  });

  scenario("a delete can ask that the queue is empty, or unused", async (s) => {
    const [full, used] = [await s.queueOf(["a"]), await s.queue()];
    await s.consume(used);
    await s.refuses(
      "QueueDelete",
      { queue: full, ifEmpty: true },
      406,
      `PRECONDITION_FAILED - ${named(full)} not empty`,
    );
    await s.refuses("QueueDelete", { queue: used, ifUnused: true }, 406, `PRECONDITION_FAILED - ${named(used)} in use`);
    await s.channel.call("QueueDelete", { queue: full, ifUnused: true });
    await s.channel.call("QueueDelete", { queue: used, ifEmpty: true });
  });

  scenario("a delete cancels consumers, and tells those that asked to be told", async (s) => {
    const queue = await s.queueOf(["a"]);
    const told = await s.consume(queue, { consumerTag: "mine" });
    const { deliveryTag } = await told.next();
    const untold = await s.consume(queue, {}, { capabilities: {} });
    await s.channel.call("QueueDelete", { queue });
    assertFields(await told.next(), { name: "BasicCancel", consumerTag: "mine", nowait: true });
    told.send("BasicAck", { deliveryTag });
    await told.call("BasicConsume", { queue: await s.queue(), consumerTag: "mine" });
    assert.deepEqual(await s.arrived(untold, await s.queue()), []);
  });
});
