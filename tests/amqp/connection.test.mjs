import assert from "node:assert/strict";
import { until } from "../support/index.mjs";
import { FRAME, frame, PROTOCOL_HEADER } from "./client.mjs";
import { assertFields, channelCloses, connectionCloses, scenario, scenarios } from "./scenario.mjs";

scenarios("the handshake", () => {
  scenario("offers what RabbitMQ's clients look for", async (s) => {
    const { start, tune } = s.channel.connection;
    assertFields(start, { versionMajor: 0, versionMinor: 9, locales: Buffer.from("en_US") });
    const mechanisms = String(start.mechanisms).split(" ");
    assert.ok(mechanisms.includes("PLAIN") && mechanisms.includes("AMQPLAIN"));
    const capabilities = `publisher_confirms exchange_exchange_bindings basic.nack consumer_cancel_notify
      connection.blocked consumer_priorities authentication_failure_close per_consumer_qos direct_reply_to`;
    const allTrue = Object.fromEntries(capabilities.split(/\s+/).map((name) => [name, true]));
    assert.deepEqual(start.serverProperties.capabilities, allTrue);
    assertFields(tune, { channelMax: 2047, frameMax: 131_072, heartbeat: 60 });
  });

  scenario("takes AMQPLAIN", async (s) => {
    const response = Buffer.from("\x05LOGINS\0\0\0\x05guest\x08PASSWORDS\0\0\0\x05guest");
    await s.newChannel({ startOk: { mechanism: "AMQPLAIN", response } });
  });

  scenario("answers another version with its own, and hangs up", async (s) => {
    const connection = await s.open();
    connection.write("AMQP\0\0\x0a\0");
    await connection.hungUp;
    assert.deepEqual(connection.unread, PROTOCOL_HEADER);
  });

  scenario("refuses an unknown mechanism", async (s) => {
    await assert.rejects(s.connect({ startOk: { mechanism: "CRAM-MD5" } }));
  });

  scenario("refuses an unknown virtual host", async (s) => {
    const expected = { code: 530, message: "NOT_ALLOWED - vhost nowhere not found", during: "ConnectionOpen" };
    await assert.rejects(s.connect({ virtualHost: "nowhere" }), expected);
  });

  scenario("refuses more than it offered", async (s) => {
    const tunings = [{ channelMax: 2048 }, { channelMax: 0 }, { frameMax: 131_073 }, { frameMax: 4095 }];
    await Promise.all(tunings.map((tuneOk) => assert.rejects(s.connect({ tuneOk }))));
  });
});

scenarios("a connection", () => {
  scenario("answers a close, and then ends", async (s) => {
    const connection = await s.connect();
    assert.equal((await connection.close()).name, "ConnectionCloseOk");
    await connection.hungUp;
  });

  scenario("gets heart-beats, and stays while it sends its own", async (s) => {
    const connection = await s.connect({ tuneOk: { heartbeat: 2 } });
    const beating = setInterval(() => connection.write(frame(FRAME.heartbeat, 0, [])), 300);
    s.t.after(() => clearInterval(beating));
    await until(() => connection.heartBeats >= 4);
    await connection.channel();
  });

  scenario("is dropped when it falls silent, and its messages go back", async (s) => {
    const queue = await s.queueOf(["held"]);
    const consumer = await s.consume(queue, {}, { tuneOk: { heartbeat: 1 } });
    await consumer.next();
    await consumer.connection.hungUp;
    await s.holds(queue, 1);
  });

  scenario("may not be opened twice", async (s) => {
    s.channel.connection.send("ConnectionOpen");
    await connectionCloses(s.channel, 504);
  });

  scenario("takes no channel's method on channel 0, and none of its own on another", async (s) => {
    s.channel.connection.send("QueueDeclare");
    await connectionCloses(s.channel, 504);
    const other = await s.newChannel();
    other.send("ConnectionTuneOk");
    await connectionCloses(other, 503);
  });
});

scenarios("a channel", () => {
  scenario("can be opened again once it is closed, and starts afresh", async (s) => {
    const [queue, connection] = [await s.queueOf(["a"]), await s.connect()];
    for (const redelivered of [false, true]) {
      const channel = await connection.channel(2047);
      assertFields(await channel.call("BasicGet", { queue }), { deliveryTag: 1, redelivered });
      await channel.close();
      await s.holds(queue, 1);
    }
  });

  scenario("must be open to be used", async (s) => {
    s.channel.connection.unopened().send("QueueDeclare");
    await connectionCloses(s.channel, 504, "CHANNEL_ERROR - expected 'channel.open'", "QueueDeclare");
  });

  scenario("may not be opened twice", async (s) => {
    s.channel.send("ChannelOpen");
    await connectionCloses(s.channel, 504, "CHANNEL_ERROR - second 'channel.open' seen", "ChannelOpen");
  });

  scenario("is refused past the number that was agreed", async (s) => {
    const connection = await s.connect({ tuneOk: { channelMax: 2 } });
    await Promise.all([connection.channel(), connection.channel()]);
    await assert.rejects(connection.channel(), { scope: "connection", code: 530 });
  });

  scenario("closes alone on an error, and drops what follows until close-ok", async (s) => {
    const [queue, channel] = [await s.queue(), await s.channel.connection.channel(9)];
    channel.send("BasicGet", { queue: s.name() });
    channel.publish("", queue, "dropped");
    channel.send("QueueDelete", { queue });
    await channelCloses(channel, 404);
    assert.deepEqual(await s.counts(queue, await s.channel.connection.channel(9)), [0, 0]);
  });

  scenario("gets its close-ok when its close crosses the broker's", async (s) => {
    s.channel.send("BasicGet", { queue: s.name() });
    await Promise.allSettled([s.channel.close()]);
    await until(() => s.channel.log.includes("ChannelCloseOk"));
    await s.channel.connection.channel();
  });

  scenario("has flow on, and cannot turn it off", async (s) => {
    assertFields(await s.channel.call("ChannelFlow", { active: true }), { name: "ChannelFlowOk", active: true });
    s.channel.send("ChannelFlow", { active: false });
    await connectionCloses(s.channel, 540, "NOT_IMPLEMENTED - active=false", "ChannelFlow");
  });

  scenario("grants an old client's request for access", async (s) => {
    assertFields(await s.channel.call("AccessRequest"), { name: "AccessRequestOk", ticket: 1 });
  });

  scenario("sends no reply to a method that asks for none", async (s) => {
    const [queue, exchange, consumerTag] = [s.name(), s.name(), "tag"];
    const fields = { queue, exchange, source: "amq.fanout", destination: exchange, consumerTag, nowait: true };
    const names = `ExchangeDeclare QueueDeclare QueueBind ExchangeBind ExchangeUnbind ConfirmSelect BasicConsume
      BasicCancel QueuePurge QueueDelete ExchangeDelete`;
    for (const name of names.split(/\s+/)) s.channel.send(name, fields);
    await s.channel.call("BasicQos");
    assert.deepEqual(s.channel.log, ["ChannelOpenOk", "BasicQosOk"]);
  });

  scenario("answers methods in the order in which they were sent", async (s) => {
    const queue = s.name();
    s.channel.send("QueueDeclare", { queue, durable: true });
    s.channel.publish("", queue, "a", { deliveryMode: 2 });
    for (const name of ["BasicGet", "BasicQos", "BasicGet", "QueueDelete"]) s.channel.send(name, { queue });
    const names = (await s.channel.replies.take(5)).map((reply) => reply.name);
    assert.deepEqual(names, ["QueueDeclareOk", "BasicGetOk", "BasicQosOk", "BasicGetEmpty", "QueueDeleteOk"]);
  });
});
