import assert from "node:assert/strict";
import { numbers } from "../support/index.mjs";
import { assertHeaders, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, prefetch, scenario, scenarios } from "./scenario.mjs";

const RABBITMQ_DURABLE = { durable: true, "auto-delete": false };
const NAMED = { "activemq.subscriptionName": "news" };
const SHARED = { "durable-subscription-name": "news", shared: true };

// Each spelling of the durable subscription that belongs to `who`: its SUBSCRIBE headers, then its CONNECT headers.
const SPELLINGS = [
  ["activemq.subscriptionName", LIKE_ACTIVEMQ, (who) => [NAMED, { "client-id": who }]],
  ["durable-subscription-name", MANTOU_ONLY, (who) => [{ "durable-subscription-name": "news" }, { "client-id": who }]],
  ["durable:true", LIKE_RABBITMQ, (who) => [{ ...RABBITMQ_DURABLE, id: who }]],
  ["persistent:true", LIKE_RABBITMQ, (who) => [{ persistent: true, "auto-delete": false, id: who }]],
  ["x-queue-name", LIKE_RABBITMQ, (who) => [{ ...RABBITMQ_DURABLE, "x-queue-name": who }]],
  ["shared:true", MANTOU_ONLY, (who) => [{ ...SHARED, "durable-subscription-name": who }]],
];

for (const [spelling, options, identify] of SPELLINGS) {
  const attach = (stage, who = stage.id, more = {}) => {
    const [headers, connectHeaders] = identify(who);
    return stage.subscribe(stage.topic, { ...headers, ...more }, connectHeaders);
  };

  scenarios(`a durable subscription by ${spelling}`, () => {
    lastingScenario("gets all that it missed, in order, once", options, async (s) => {
      await s.send(s.topic, "before it existed", PERSISTENT);
      await attach(s);
      await s.interlude();
      await s.send(s.topic, numbers(100), PERSISTENT);
      await s.interlude();
      const back = await attach(s, s.id, { ack: "client" });
      const messages = await back.take(100);
      assertHeaders(messages[0], { destination: s.topic });
      await back.client.ack(messages[59]);
      await s.interlude();
      assert.deepEqual(await s.rest(await attach(s)), numbers(40, 60));
    });

    scenario("is one of two when two identities ask, and a plain UNSUBSCRIBE only detaches it", options, async (s) => {
      const identities = [`${s.id}-ann`, `${s.id}-bob`];
      for (const who of identities) await (await attach(s, who)).unsubscribe();
      await s.send(s.topic, numbers(3), PERSISTENT);
      await s.interlude();
      for (const who of identities) assert.deepEqual(await (await attach(s, who)).texts(3), numbers(3));
    });
  });
}

scenarios("durable subscriptions of a client id", () => {
  const attach = (stage, headers, topic = stage.topic) =>
    stage.subscribe(topic, { ...NAMED, ...headers }, { "client-id": stage.id });

  lastingScenario("UNSUBSCRIBE with the name removes one that is detached", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await attach(s);
    await subscription.unsubscribe();
    await s.send(s.topic, "kept until the removal", PERSISTENT);
    await subscription.client.request("UNSUBSCRIBE", { id: "not live", ...NAMED });
    await s.interlude();
    await s.send(s.topic, "not kept", PERSISTENT);
    assert.deepEqual(await s.rest(await attach(s)), []);
  });

  scenario("its only consumer may remove one", MANTOU_ONLY, async (s) => {
    await (await attach(s)).unsubscribe(NAMED);
    await s.send(s.topic, "not kept");
    await s.interlude();
    assert.deepEqual(await s.rest(await attach(s)), []);
  });

  scenario("removing one in use under another id is an ERROR, and it stays", LIKE_ACTIVEMQ, async (s) => {
    const { client } = await attach(s);
    await s.refusal("UNSUBSCRIBE", { id: "another", ...NAMED }, "", client);
    await client.destroy();
    await s.send(s.topic, "kept", PERSISTENT);
    assert.deepEqual(await s.rest(await attach(s)), ["kept"]);
  });

  scenario("another client id cannot remove one", LIKE_ACTIVEMQ, async (s) => {
    await attach(s);
    await s.interlude();
    const stranger = await s.connect({ "client-id": `${s.id}-stranger` });
    assert.match((await s.refusal("UNSUBSCRIBE", { id: "1", ...NAMED }, "", stranger)).message, /news/);
    await s.send(s.topic, "kept", PERSISTENT);
    assert.deepEqual(await s.rest(await attach(s)), ["kept"]);
  });

  scenario("a second consumer is an ERROR", LIKE_ACTIVEMQ, async (s) => {
    const { client } = await attach(s);
    assert.match(
      (await s.refusal("SUBSCRIBE", { destination: s.topic, id: "2", ...NAMED }, "", client)).message,
      /news/,
    );
  });

  for (const [change, headers, suffix] of [
    ["topic", {}, ".new"],
    ["selector", { selector: "k IS NULL" }, ""],
  ]) {
    lastingScenario(`a new ${change} discards the backlog`, LIKE_ACTIVEMQ, async (s) => {
      await attach(s);
      await s.interlude();
      await s.send(s.topic, "old", PERSISTENT);
      await attach(s, headers, s.topic + suffix);
      await s.interlude();
      await s.send(s.topic + suffix, "new", PERSISTENT);
      assert.deepEqual(await s.rest(await attach(s, headers, s.topic + suffix)), ["new"]);
    });
  }

  lastingScenario("one on a pattern gets each topic's messages, under their own names", LIKE_ACTIVEMQ, async (s) => {
    await attach(s, {}, `${s.topic}.*`);
    await s.interlude();
    for (const word of ["tea", "tea.green"]) await s.send(`${s.topic}.${word}`, word, PERSISTENT);
    await s.interlude();
    const back = await attach(s, {}, `${s.topic}.*`);
    assertHeaders(await back.next(), { destination: `${s.topic}.tea` });
    assert.deepEqual(await s.rest(back, `${s.topic}.end`, PERSISTENT), []);
  });

  lastingScenario("what it left unacked comes again, marked", MANTOU_ONLY, async (s) => {
    const first = await attach(s, INDIVIDUAL);
    await s.send(s.topic, "unacked");
    await first.next();
    await s.interlude();
    assertHeaders(await (await attach(s)).next(), { redelivered: "true" });
  });

  scenario("a name with no client id is an ERROR that asks for one", MANTOU_ONLY, async (s) => {
    for (const name of [NAMED, { "durable-subscription-name": "news" }]) {
      assert.match((await s.refusal("SUBSCRIBE", { destination: s.topic, id: "1", ...name })).message, /client-id/);
    }
  });

  scenario("a name on a queue subscription is ignored", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "job");
    assert.deepEqual(await s.rest(await s.subscribe(s.queue, NAMED)), ["job"]);
  });
});

scenarios("durable subscriptions by topic and id", () => {
  const DURABLE = { ...RABBITMQ_DURABLE, id: "news" };

  lastingScenario("UNSUBSCRIBE with the durable headers removes one", LIKE_RABBITMQ, async (s) => {
    await (await s.subscribe(s.topic, DURABLE)).unsubscribe(DURABLE);
    await s.interlude();
    await s.send(s.topic, "not kept", PERSISTENT);
    assert.deepEqual(await s.rest(await s.subscribe(s.topic, DURABLE)), []);
  });

  scenario("one id on two topics is two subscriptions", LIKE_RABBITMQ, async (s) => {
    const topics = [`${s.topic}.a`, `${s.topic}.b`];
    for (const topic of topics) await s.subscribe(topic, DURABLE);
    await s.interlude();
    for (const topic of topics) await s.send(topic, topic);
    for (const topic of topics) assert.deepEqual(await s.rest(await s.subscribe(topic, DURABLE)), [topic]);
  });

  scenario("with no id, the ERROR asks for one", LIKE_RABBITMQ, async (s) => {
    const client = await s.connect({ "accept-version": "1.0" });
    assert.match(
      (await s.refusal("SUBSCRIBE", { destination: s.topic, ...RABBITMQ_DURABLE }, "", client)).message,
      /\bid\b/,
    );
  });

  lastingScenario("x-queue-name makes one readable as a queue", LIKE_RABBITMQ, async (s) => {
    await s.subscribe(s.topic, { ...DURABLE, "x-queue-name": s.id });
    await s.interlude();
    await s.send(s.topic, "news", PERSISTENT);
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["news"]);
  });

  lastingScenario("one with x-queue-name is removed with its queue", LIKE_RABBITMQ, async (s) => {
    const headers = { ...DURABLE, "x-queue-name": s.id };
    await (await s.subscribe(s.topic, headers)).unsubscribe(headers);
    await s.interlude();
    await s.send(s.topic, "not kept", PERSISTENT);
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("x-queue-name with auto-delete:true shares a topic among those who are there", MANTOU_ONLY, async (s) => {
    const headers = { "x-queue-name": s.id, durable: true, "auto-delete": true };
    const workers = [await s.subscribe(s.topic, headers), await s.subscribe(s.topic, headers)];
    await s.send(s.topic, numbers(2));
    assert.deepEqual([(await workers[0].next()).text, (await workers[1].next()).text].sort(), numbers(2));
    for (const worker of workers) await worker.unsubscribe();
    await s.send(s.topic, "not kept");
    assert.deepEqual(await s.rest(await s.subscribe(s.topic, headers)), []);
  });

  scenario("durable:true on a queue subscription changes nothing", EVERYWHERE, async (s) => {
    await s.send(s.queue, "job");
    assert.deepEqual(await s.rest(await s.subscribe(s.queue, DURABLE)), ["job"]);
  });
});

scenarios("shared durable subscriptions", () => {
  for (const [spelling, options, headers] of [
    ["topic and id", LIKE_RABBITMQ, { ...RABBITMQ_DURABLE, id: "news" }],
    ["name", MANTOU_ONLY, SHARED],
  ]) {
    lastingScenario(`consumers of one ${spelling} share its backlog`, options, async (s) => {
      await s.subscribe(s.topic, headers);
      await s.interlude();
      await s.send(s.topic, numbers(6), PERSISTENT);
      await s.interlude();
      const first = await s.subscribe(s.topic, { ...headers, ...prefetch(2) });
      assert.deepEqual(await first.texts(2), numbers(2));
      assert.deepEqual(await s.rest(await s.subscribe(s.topic, headers)), numbers(4, 2));
    });

    scenario(`one by ${spelling} cannot be removed while another consumer uses it`, MANTOU_ONLY, async (s) => {
      const [staying, removing] = [await s.subscribe(s.topic, headers), await s.subscribe(s.topic, headers)];
      await assert.rejects(removing.unsubscribe(headers), { code: "in-use" });
      await removing.client.closed;
      await s.send(s.topic, "kept");
      assert.deepEqual(await s.rest(staying), ["kept"]);
      await staying.unsubscribe(headers);
      await s.send(s.topic, "not kept");
      assert.deepEqual(await s.rest(await s.subscribe(s.topic, headers)), []);
    });
  }

  scenario("a second consumer cannot move one to another topic", MANTOU_ONLY, async (s) => {
    const first = await s.subscribe(s.topic, SHARED);
    await assert.rejects(s.subscribe(`${s.topic}.other`, SHARED), { code: "in-use" });
    assert.deepEqual(await s.rest(first), []);
  });
});
