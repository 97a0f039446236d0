// What a client of ActiveMQ or RabbitMQ can ask for is honoured or refused, and a slip does not pass in silence.
import assert from "node:assert/strict";
import { numbers, table, until } from "../support/index.mjs";
import { assertHeaders, INDIVIDUAL, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { lastingScenario, prefetch, scenario, scenarios, withConfig } from "./scenario.mjs";

const DURABLE = { durable: true, id: "d" };

async function assertRefused(s, command, headers, pattern) {
  const error = await s.refusal(command, { id: "1", ...headers });
  assert.equal(error.code, "invalid");
  assert.match(error.message, pattern);
}

scenarios("a named queue on a topic", () => {
  const named = (s, headers) => s.subscribe(s.topic, { "x-queue-name": s.id, ...headers });

  lastingScenario("stays with auto-delete:false", MANTOU_ONLY, async (s) => {
    await (await named(s, { "auto-delete": false })).unsubscribe();
    await s.send(s.topic, "kept");
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["kept"]);
  });

  scenario("collects for its next consumer with auto-delete:false", LIKE_RABBITMQ, async (s) => {
    await (await named(s, { "auto-delete": false })).client.disconnect();
    await s.send(s.topic, "kept");
    assert.deepEqual(await s.rest(await named(s, { "auto-delete": false })), ["kept"]);
  });

  scenario("serves one consumer and goes with it under exclusive:true", MANTOU_ONLY, async (s) => {
    const owner = await named(s, { "auto-delete": false, exclusive: true, ...INDIVIDUAL });
    const other = await s.subscribe(s.queue);
    await s.send(s.topic, numbers(4));
    assert.deepEqual(await owner.texts(4), numbers(4));
    await other.unsubscribe();
    await owner.unsubscribe();
    assert.deepEqual(await s.drain(s.queue), []);
  });
});

scenarios("a durable subscription that returns", () => {
  /** What is left of one message, after subscribing with `first` and coming back with `second`. */
  async function backlog(s, name, first, second) {
    const subscribe = (headers) => s.subscribe(`${s.topic}.>`, { "durable-subscription-name": name, shared: true, ...headers });
    const headers = { region: "EU", n: 5 };
    await (await subscribe(first)).unsubscribe();
    await s.send(s.topic, "missed", headers);
    const back = await subscribe(second);
    const texts = await s.rest(back, s.topic, headers);
    await back.unsubscribe();
    return texts;
  }

  scenario("keeps its backlog if only the spelling differs", MANTOU_ONLY, async (s) => {
    for (const [first, second] of [
      ["region='EU'", " region = 'EU' "],
      ["region = 'EU' AND n > 1", "(1.0 < n) and (\"region\" = 'EU')"],
      ["region IN ('EU', 'UK') OR n <> 2", "n != 2 OR region = 'UK' OR region = 'EU'"],
      ["n BETWEEN 1 AND 9", "n <= 9 AND n >= 1"],
    ]) {
      assert.deepEqual(await backlog(s, first, { selector: first }, { selector: second }), ["missed"], second);
    }
    assert.deepEqual(await backlog(s, "pattern", {}, { destination: `/exchange/amq.topic/${s.id}.#` }), ["missed"]);
  });

  scenario("starts afresh if the condition differs", MANTOU_ONLY, async (s) => {
    for (const [first, second] of [
      ["n > 1", "n >= 1"],
      ["n > 1", "n < 9"],
      ["n - 1 <> 0", "1 - n <> 0"],
      ["n > 1 AND region = 'EU'", "n > 1 OR region = 'EU'"],
      ["region LIKE 'E%'", "region LIKE 'E_'"],
      ["region <> 'a b'", "region <> 'a  b'"],
      ["n > 1", undefined],
    ]) {
      assert.deepEqual(await backlog(s, first + second, { selector: first }, { selector: second }), [], second);
    }
  });

  scenario("needs a client id for no-local, or it would never be the same", MANTOU_ONLY, (s) =>
    assertRefused(s, "SUBSCRIBE", { destination: s.topic, ...DURABLE, "no-local": true }, /client-id/),
  );
});

scenarios("a limit on pending messages", () => {
  const LIMITED = withConfig(table("[[policy]]", { destination: "/topic/>", "max-pending": 10 }));

  /** What a subscriber that acks nothing while 30 are sent gets afterwards. */
  async function survivors(s, headers, count) {
    const slow = await s.subscribe(s.topic, { ...prefetch(1), ...headers });
    await s.send(s.topic, "held");
    const held = await slow.next();
    await s.send(s.topic, numbers(30));
    await slow.client.ack(held);
    const texts = [];
    while (texts.length < count) {
      const message = await slow.next();
      texts.push(message.text);
      await slow.client.ack(message);
    }
    return texts;
  }

  lastingScenario("leaves a durable subscription alone", LIMITED, async (s) => {
    await (await s.subscribe(s.topic, DURABLE)).unsubscribe();
    await s.send(s.topic, numbers(15));
    await s.interlude();
    assert.deepEqual(await s.rest(await s.subscribe(s.topic, DURABLE)), numbers(15));
  });

  scenario("drops the oldest of a plain one", LIMITED, async (s) => {
    assert.deepEqual(await survivors(s, {}, 10), numbers(10, 20));
  });

  scenario("can be asked for", MANTOU_ONLY, async (s) => {
    assert.deepEqual(await survivors(s, { "activemq.maximumPendingMessageLimit": 3 }, 3), numbers(3, 27));
  });
});

scenarios("a virtual topic's queue", () => {
  scenario("names the topic in original-destination", LIKE_ACTIVEMQ, async (s) => {
    const consumer = await s.subscribe(`/queue/Consumer.a.VirtualTopic.${s.id}.>`);
    for (const topic of ["tea", "buns"].map((word) => `/topic/VirtualTopic.${s.id}.${word}`)) {
      await s.send(topic, "fresh");
      assertHeaders(await consumer.next(), { "original-destination": topic });
    }
  });

  scenario("names none for a message that was sent to the queue", LIKE_ACTIVEMQ, async (s) => {
    const consumer = await s.subscribe(`/queue/Consumer.a.VirtualTopic.${s.id}`);
    await s.send(consumer.destination, "direct");
    assertHeaders(await consumer.next(), { "original-destination": undefined });
  });
});

scenarios("a stray space", () => {
  scenario("in a destination is refused", MANTOU_ONLY, async (s) => {
    for (const destination of [" /topic/news", "/topic/news ", "/queue/ jobs", " jobs", "/queue/jobs\t", "/temp-queue/a "]) {
      for (const command of ["SEND", "SUBSCRIBE"]) await assertRefused(s, command, { destination }, /stray space/);
    }
    await assertRefused(s, "SEND", { destination: s.queue, "reply-to": " /temp-queue/a" }, /stray space/);
    await assertRefused(s, "SEND", { destination: s.queue, "x-dead-letter-routing-key": " failed" }, /stray space/);
    await assertRefused(s, "SUBSCRIBE", { destination: s.topic, "x-queue-name": " mine" }, /stray space/);
  });

  scenario("is fine inside a name, in a list, and in STOMP 1.0", MANTOU_ONLY, async (s) => {
    await s.send("/queue/two words, /queue/other", "1.2");
    await (await s.connect({ "accept-version": "1.0" })).send(" /queue/two words", "1.0");
    assert.deepEqual(await s.drain("/queue/two words"), ["1.2", "1.0"]);
  });
});

scenarios("other spellings of a delay", () => {
  for (const [name, value] of [["x-delay", () => 400], ["AMQ_SCHEDULED_TIME", () => Date.now() + 400]]) {
    scenario(`${name} holds a message back, once`, MANTOU_ONLY, async (s) => {
      const [consumer, start] = [await s.subscribe(s.queue), Date.now()];
      await s.send(s.queue, "later", { [name]: value() });
      assertHeaders(await consumer.next(), { [name]: undefined });
      assert.ok(Date.now() - start >= 390);
    });
  }

  scenario("one that is over delays nothing", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, numbers(2), (i) => [{ "x-delay": -60_000 }, { AMQ_SCHEDULED_TIME: 60_000 }][i]);
    assert.deepEqual(await s.drain(s.queue), numbers(2));
  });
});

scenarios("options in a destination", () => {
  scenario("are no part of its name", LIKE_ACTIVEMQ, async (s) => {
    const destination = `${s.queue}?consumer.prefetchSize=5`;
    await s.send(destination, numbers(3));
    assert.deepEqual(await s.rest(await s.subscribe(destination), s.queue), numbers(3));
  });

  scenario("set the prefetch and the selector", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, numbers(4), (n) => ({ n }));
    const destination = `${s.queue}?consumer.prefetchSize=1&consumer.selector=n+%3E+1`;
    const consumer = await s.subscribe(destination, INDIVIDUAL);
    assert.equal((await consumer.next()).text, "2");
    assert.deepEqual(await s.drain(s.queue), ["0", "1", "3"]);
    await consumer.client.request("UNSUBSCRIBE", { destination });
    assert.deepEqual(await s.drain(s.queue), ["2"]);
  });

  scenario("are told from any other question mark", LIKE_RABBITMQ, async (s) => {
    await s.send(`${s.queue}?a=b`, "asked");
    assert.deepEqual([await s.drain(s.queue), await s.drain(`${s.queue}?a=b`)], [[], ["asked"]]);
  });
});

scenarios("what cannot be honoured", () => {
  scenario("is refused by name", MANTOU_ONLY, async (s) => {
    for (const [command, headers, pattern] of [
      ["SUBSCRIBE", { "activemq.priority": "high" }, /activemq.priority/],
      ["SUBSCRIBE", { "x-priority": 2 ** 31 }, /x-priority/],
      ["SUBSCRIBE", { "x-stream-offset": "first" }, /x-stream-offset/],
      ["SUBSCRIBE", { destination: `${s.queue}?consumer.speed=9` }, /consumer.speed/],
      ["SUBSCRIBE", { destination: "/topic/ActiveMQ.Advisory.Connection" }, /advisory/],
      ["SEND", { destination: "/queue/ActiveMQ.Statistics.Broker" }, /statistics/],
      ["SEND", { "x-queue-type": "stream" }, /x-queue-type/],
      ["SEND", { AMQ_SCHEDULER_ACTION: "REMOVEALL" }, /AMQ_SCHEDULER_ACTION/],
      ["SEND", { "x-delay": "soon" }, /x-delay/],
    ]) {
      await assertRefused(s, command, { destination: s.queue, ...headers }, pattern);
    }
    await s.subscribe(s.queue, { "x-queue-type": "quorum", "activemq.priority": 0, "activemq.dispatchAsync": true });
  });
});

scenarios("a selector that cannot match what was meant", () => {
  scenario("gets a hint in the log, and a sound one none", MANTOU_ONLY, async (s) => {
    const client = await s.connect();
    for (const selector of ["\"content-type\" = 'a'", "a - b > 1", "n-1 > 0", "low < high", "a = b + 1", "a IS NULL"]) {
      await client.subscribe("/topic/sound", { selector });
    }
    for (const [selector, hint] of [
      ["content-type = 'a'", /double quotes: "content-type"/],
      ['region = "EU"', /"EU" names a header/],
      ["region IN (UK)", /"UK" names a header/],
      ["region = NULL", /IS NULL/],
    ]) {
      await client.subscribe(s.topic, { selector });
      await until(() => hint.test(s.broker.logs), selector);
    }
    assert.doesNotMatch(s.broker.logs, /sound/);
  });
});
