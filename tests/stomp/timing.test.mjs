// Expiry, priority and delay. Times are asserted from below only: a slow machine can make nothing early.
import assert from "node:assert/strict";
import { numbers, sleep } from "../support/index.mjs";
import { assertHeaders, AT_ONCE, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { lastingScenario, PERSISTENT, prefetch, scenario, scenarios } from "./scenario.mjs";

const HOUR = 3_600_000;

scenarios("expiry", () => {
  const SPELLINGS = [
    ["expires", LIKE_ACTIVEMQ, (ms) => ({ expires: Date.now() + ms, ...PERSISTENT })],
    ["expiration", LIKE_RABBITMQ, (ms) => ({ expiration: ms, ...PERSISTENT })],
  ];
  for (const [spelling, options, lasting] of SPELLINGS) {
    lastingScenario(`a message past its ${spelling} is not delivered`, options, async (s) => {
      await s.send(s.queue, ["long", "short", "long too"], (i) => lasting(i === 1 ? 100 : HOUR));
      await s.interlude();
      await sleep(150);
      assert.deepEqual(await s.drain(s.queue), ["long", "long too"]);
    });
  }

  scenario("expires:0 is never", EVERYWHERE, async (s) => {
    await s.send(s.queue, "for ever", { expires: 0 });
    assert.deepEqual(await s.drain(s.queue), ["for ever"]);
  });

  scenario("expiration:0 reaches a consumer that is waiting, and no later one", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "unheard", { expiration: 0 });
    await sleep(5);
    const subscription = await s.subscribe(s.queue);
    for (const body of numbers(20)) await s.send(s.queue, body, { expiration: 0 });
    assert.deepEqual(await subscription.texts(20), numbers(20));
  });

  scenario("a message that has expired already reaches no subscriber", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(s.topic);
    await s.send(s.topic, "stale", { expires: Date.now() - HOUR });
    assert.deepEqual(await s.rest(subscription), []);
  });

  lastingScenario("a message expires in a durable subscription", LIKE_ACTIVEMQ, async (s) => {
    const attach = () => s.subscribe(s.topic, { "activemq.subscriptionName": "n" }, { "client-id": s.id });
    await attach();
    await s.interlude();
    await s.send(s.topic, ["short", "long"], (i) => ({ expires: Date.now() + [100, HOUR][i], ...PERSISTENT }));
    await s.interlude();
    await sleep(150);
    assert.deepEqual(await s.rest(await attach(), s.topic, PERSISTENT), ["long"]);
  });

  lastingScenario("x-message-ttl applies to a whole queue", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "first", { "x-message-ttl": 300, ...PERSISTENT });
    await s.interlude();
    await s.send(`/amq${s.queue}`, "second", PERSISTENT);
    await sleep(400);
    assert.deepEqual(await s.rest(await s.subscribe(`/amq${s.queue}`), `/amq${s.queue}`, AT_ONCE), []);
  });

  lastingScenario("x-expires removes an unused queue with its messages", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "abandoned", { "x-expires": 200, ...PERSISTENT });
    await s.interlude();
    await sleep(1500);
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("x-expires spares a queue that has a consumer", LIKE_RABBITMQ, async (s) => {
    const subscription = await s.subscribe(s.queue, { "x-expires": 200 });
    await sleep(1500);
    assert.deepEqual(await s.rest(subscription, `/amq${s.queue}`), []);
  });
});

scenarios("priority", () => {
  const PRIORITIES = { a: 1, b: 9, c: 5, d: 9, e: 1, f: 200 };
  const sendAll = (stage, headers) => {
    const priorities = Object.values(PRIORITIES);
    return stage.send(stage.queue, Object.keys(PRIORITIES), (i) => ({
      priority: priorities[i],
      ...headers,
      ...PERSISTENT,
    }));
  };

  scenario("reorders nothing in an ordinary queue", EVERYWHERE, async (s) => {
    await sendAll(s);
    assert.deepEqual(await s.drain(s.queue), [..."abcdef"]);
  });

  lastingScenario(
    "with x-max-priority the highest goes first, and a higher one counts as that",
    LIKE_RABBITMQ,
    async (s) => {
      await sendAll(s, { "x-max-priority": 9 });
      await s.interlude();
      assert.deepEqual(await s.drain(`/amq${s.queue}`), [..."bdfcae"]);
    },
  );

  scenario("an urgent message passes a backlog that is being consumed", LIKE_RABBITMQ, async (s) => {
    const subscription = await s.subscribe(s.queue, { "x-max-priority": 9, ...prefetch(1) });
    await s.send(`/amq${s.queue}`, numbers(5), { priority: 1 });
    const first = await subscription.next();
    await s.send(`/amq${s.queue}`, "urgent", { priority: 8 });
    await subscription.client.ack(first);
    assert.equal((await subscription.next()).text, "urgent");
  });
});

scenarios("delayed delivery", () => {
  const delayed = (ms) => ({ AMQ_SCHEDULED_DELAY: ms, ...PERSISTENT });

  lastingScenario("a message comes after its delay, and holds up no other", LIKE_ACTIVEMQ, async (s) => {
    const start = Date.now();
    await s.send(s.queue, "in an hour", delayed(HOUR));
    await s.send(s.queue, "soon", { ...delayed(600), colour: "green" });
    await s.interlude();
    const subscription = await s.subscribe(s.queue);
    const message = await subscription.next();
    assert.ok(Date.now() - start >= 550);
    assert.deepEqual([message.text, message.headers.colour], ["soon", "green"]);
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("its time to live starts when it is due", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(s.queue);
    await s.send(s.queue, "fresh", { ...delayed(2500), expires: Date.now() + 2400 });
    assert.equal((await subscription.next()).text, "fresh");
  });

  scenario("messages come in the order of their times", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(s.queue);
    await s.send(s.queue, ["late", "early", "now"], (i) => [delayed(2500), delayed(1200), {}][i]);
    assert.deepEqual(await subscription.texts(3), ["now", "early", "late"]);
  });

  scenario("a topic's message goes to those subscribed when it is due", LIKE_ACTIVEMQ, async (s) => {
    const client = await s.connect();
    client.frame("SEND", { destination: s.topic, ...delayed(1000) }, "later");
    assertHeaders(await (await client.subscribe(s.topic)).next(), { destination: s.topic });
  });

  lastingScenario("AMQ_SCHEDULED_REPEAT counts extra copies, a period apart", LIKE_ACTIVEMQ, async (s) => {
    const start = Date.now();
    await s.send(s.queue, "tick", { ...delayed(100), AMQ_SCHEDULED_PERIOD: 300, AMQ_SCHEDULED_REPEAT: 2 });
    await s.interlude();
    const subscription = await s.subscribe(s.queue);
    const ticks = await subscription.take(3);
    assert.ok(Date.now() - start >= 600);
    assert.equal(new Set(ticks.map(({ headers }) => headers["message-id"])).size, 3);
    await sleep(600);
    assert.deepEqual(await s.rest(subscription), []);
  });

  scenario("a message sent on with the headers that it came with is not scheduled again", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, "tick", { ...delayed(1), AMQ_SCHEDULED_PERIOD: HOUR, AMQ_SCHEDULED_REPEAT: 1 });
    const { headers } = await (await s.subscribe(s.queue)).next();
    await s.send(`${s.queue}.next`, "tick", { ...headers, destination: `${s.queue}.next` });
    assert.deepEqual(await s.drain(`${s.queue}.next`), ["tick"]);
  });

  scenario("AMQ_SCHEDULED_CRON is refused, not sent at once", MANTOU_ONLY, async (s) => {
    assert.match(
      (await s.refusal("SEND", { destination: s.queue, AMQ_SCHEDULED_CRON: "0 * * * *" })).message,
      /AMQ_SCHEDULED_CRON/,
    );
  });
});
