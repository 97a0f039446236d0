import assert from "node:assert/strict";
import { numbers, until } from "../support/index.mjs";
import { assertHeaders, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY, textsOf } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, prefetch, scenario, scenarios } from "./scenario.mjs";

scenarios("topics", () => {
  scenario("a message reaches exactly those subscribed at the time", EVERYWHERE, async (s) => {
    await s.send(s.topic, "to nobody", PERSISTENT);
    const [early, leaving] = [await s.subscribe(s.topic), await s.subscribe(s.topic)];
    await s.send(s.topic, "one");
    assert.equal((await leaving.next()).text, "one");
    await leaving.unsubscribe();
    const late = await s.subscribe(s.topic);
    await s.send(s.topic, "two");
    assert.deepEqual(await early.texts(2), ["one", "two"]);
    assert.deepEqual(await s.rest(late), ["two"]);
    await leaving.client.disconnect();
    assert.deepEqual(leaving.frames, []);
  });

  scenario("two subscriptions of one connection each get a copy", EVERYWHERE, async (s) => {
    const client = await s.connect();
    const both = [await client.subscribe(s.topic), await client.subscribe(s.topic)];
    await s.send(s.topic, numbers(50));
    for (const subscription of both) assert.deepEqual(await subscription.texts(50), numbers(50));
  });

  scenario("a subscriber that acks is held to its window", LIKE_RABBITMQ, async (s) => {
    const subscription = await s.subscribe(s.topic, prefetch(1));
    await s.send(s.topic, numbers(3));
    for (const expected of numbers(3)) {
      const message = await subscription.next();
      await subscription.client.send(`${s.topic}.unheard`);
      assert.deepEqual([message.text, subscription.frames], [expected, []]);
      await subscription.client.ack(message);
    }
  });
});

scenarios("queues", () => {
  lastingScenario("a queue keeps its messages, in order, while it has no consumer", EVERYWHERE, async (s) => {
    await s.send(s.queue, numbers(300), PERSISTENT);
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), numbers(300));
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("competing consumers take turns", EVERYWHERE, async (s) => {
    const consumers = [await s.subscribe(s.queue), await s.subscribe(s.queue), await s.subscribe(s.queue)];
    await s.send(s.queue, numbers(30));
    const shares = await Promise.all(consumers.map((consumer) => consumer.texts(10)));
    const turns = [0, 1, 2].map((turn) => numbers(30).filter((n) => n % 3 === turn));
    assert.deepEqual(shares.sort(), turns);
  });

  scenario("persistent and other messages keep their order", LIKE_RABBITMQ, async (s) => {
    const live = await s.subscribe(s.queue);
    await s.send(s.queue, numbers(200), (i) => ({ persistent: i % 3 === 0 }));
    assert.deepEqual(await live.texts(200), numbers(200));
  });

  scenario("persistent:false to a new queue is kept after its sender has gone", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, "light", { persistent: false });
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["light"]);
  });

  scenario("only persistent:false messages are lost in a crash", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, ["unsaid", "false", "true"], (i) => ({ persistent: [undefined, false, true][i] }));
    await s.crash();
    assert.deepEqual(await s.drain(s.queue), ["unsaid", "true"]);
  });
});

scenarios("prefetch", () => {
  for (const [header, options] of [
    ["activemq.prefetchSize", LIKE_ACTIVEMQ],
    ["prefetch-count", LIKE_RABBITMQ],
  ]) {
    lastingScenario(`${header} bounds what a consumer holds`, options, async (s) => {
      await s.send(s.queue, numbers(10), PERSISTENT);
      await s.interlude();
      const slow = await s.subscribe(s.queue, { ...INDIVIDUAL, [header]: 2 });
      const held = await slow.take(2);
      assert.deepEqual(await s.drain(s.queue), numbers(8, 2));
      await s.send(s.queue, ["a", "b"]);
      await slow.client.ack(held[1]);
      assert.equal((await slow.next()).text, "a");
      assert.deepEqual(await s.drain(s.queue), ["b"]);
    });
  }

  scenario("a window belongs to one subscription", LIKE_ACTIVEMQ, async (s) => {
    const narrow = await s.subscribe(`${s.queue}.narrow`, prefetch(1));
    const wide = await narrow.client.subscribe(s.queue, INDIVIDUAL);
    await s.send(s.queue, numbers(20));
    assert.deepEqual(await wide.texts(20), numbers(20));
  });

  scenario("by default a consumer holds 1000 messages", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, numbers(1010));
    await (await s.subscribe(s.queue, INDIVIDUAL)).take(1000);
    assert.deepEqual(await s.drain(s.queue), numbers(10, 1000));
  });

  scenario("by default a consumer does not take 100 large messages for itself", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, Array(100).fill(Buffer.alloc(512 << 10)));
    await (await s.subscribe(s.queue, INDIVIDUAL)).next();
    assert.equal((await (await s.subscribe(s.queue, INDIVIDUAL)).next()).body.length, 512 << 10);
  });

  scenario("prefetch-count:0 sets no limit", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(1500));
    assert.deepEqual(
      await (await s.subscribe(s.queue, { ...INDIVIDUAL, "prefetch-count": 0 })).texts(1500),
      numbers(1500),
    );
  });

  scenario("a window does not hold back ack:auto", EVERYWHERE, async (s) => {
    await s.send(s.queue, numbers(50));
    assert.deepEqual(await (await s.subscribe(s.queue, { ...prefetch(1), ack: "auto" })).texts(50), numbers(50));
  });
});

scenarios("a consumer that leaves", () => {
  scenario("by dying passes its unacked messages on, first, in order and marked", EVERYWHERE, async (s) => {
    await s.send(s.queue, numbers(8), PERSISTENT);
    const dying = await s.subscribe(s.queue, prefetch(3));
    const held = await dying.take(3);
    await dying.client.ack(held[1]);
    await dying.next();
    await dying.client.destroy();
    // A write that waits for the disk gives the broker several turns in which to see the death.
    await s.send(`${s.queue}.other`, "", PERSISTENT);
    const inherited = await (await s.subscribe(s.queue)).take(7);
    assert.deepEqual(textsOf(inherited), ["0", "2", "3", "4", "5", "6", "7"]);
    assert.deepEqual(
      inherited.map(({ headers }) => headers.redelivered === "true"),
      [true, true, true, false, false, false, false],
    );
  });

  scenario("by UNSUBSCRIBE gives its unacked messages back", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, numbers(3));
    const leaving = await s.subscribe(s.queue, INDIVIDUAL);
    await leaving.take(3);
    await leaving.unsubscribe();
    assert.deepEqual(await s.drain(s.queue), numbers(3));
  });

  scenario("during a flood gets no MESSAGE after its receipt, and none is lost", MANTOU_ONLY, async (s) => {
    const client = await s.connect();
    const flood = s.send(s.queue, numbers(20_000));
    client.frame("SUBSCRIBE", { destination: s.queue, id: "flooded" });
    await until(() => client.frames.length > 0);
    client.frame("UNSUBSCRIBE", { id: "flooded", receipt: "left" });
    await flood;
    await client.disconnect();
    assert.equal(client.frames.pop().command, "RECEIPT");
    assert.deepEqual([...textsOf(client.frames), ...(await s.drain(s.queue))], numbers(20_000));
  });

  scenario("may name a subscription that does not exist", MANTOU_ONLY, async (s) => {
    assert.equal((await (await s.connect()).request("UNSUBSCRIBE", { id: "unknown" })).command, "RECEIPT");
  });

  scenario("with the broker's crash finds what it held marked redelivered", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "held");
    const before = await (await s.subscribe(s.queue, INDIVIDUAL)).next();
    await s.crash();
    const after = await (await s.subscribe(s.queue, INDIVIDUAL)).next();
    assertHeaders(after, { redelivered: "true", "message-id": before.headers["message-id"] });
  });
});

scenarios("the headers of a MESSAGE", () => {
  const PASSED_ON = {
    "content-type": "text/plain;charset=utf-8",
    "correlation-id": "c-1",
    "reply-to": "/queue/replies",
    type: "order",
    priority: "7",
    persistent: "true",
    colour: "green",
  };

  lastingScenario("include the sender's", EVERYWHERE, async (s) => {
    await s.send(s.queue, "body", PASSED_ON);
    await s.interlude();
    const message = await (await s.subscribe(s.queue, { id: "mine" })).next();
    assertHeaders(message, { ...PASSED_ON, destination: s.queue, subscription: "mine" });
  });

  scenario("always include redelivered and content-length", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "é", { "content-length": undefined });
    assertHeaders(await (await s.subscribe(s.queue)).next(), { redelivered: "false", "content-length": "2" });
  });

  lastingScenario("include the time of sending, and not the sender's receipt", LIKE_ACTIVEMQ, async (s) => {
    const before = Date.now();
    await s.send(s.queue, "body", PERSISTENT);
    const after = Date.now();
    await s.interlude();
    const { headers } = await (await s.subscribe(s.queue)).next();
    // The broker reads its clock once a turn, so it may be a little behind.
    assert.ok(headers.timestamp > before - 5000 && headers.timestamp <= after + 5, headers.timestamp);
    assert.equal(headers.receipt, undefined);
  });

  scenario("cannot be forged by the sender", MANTOU_ONLY, async (s) => {
    const subscription = await s.subscribe(s.queue, INDIVIDUAL);
    let wire = "";
    subscription.client.socket.on("data", (bytes) => (wire += bytes));
    const names = ["message-id", "ack", "subscription", "redelivered", "user-id"];
    await s.send(s.queue, "body", Object.fromEntries(names.map((name) => [name, "forged"])));
    const { headers } = await subscription.next();
    assert.doesNotMatch(wire, /forged/);
    assert.equal(headers.ack, headers["message-id"]);
    assert.doesNotMatch(headers.ack, /[:\\]/);
  });
});
