import assert from "node:assert/strict";
import { numbers } from "../support/index.mjs";
import { assertHeaders, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, scenario, scenarios } from "./scenario.mjs";

scenarios("names", () => {
  scenario("a bare name is a queue", EVERYWHERE, async (s) => {
    await s.send(s.id, "bare");
    assert.deepEqual(await s.drain(s.queue), ["bare"]);
    await s.send(s.queue, "prefixed");
    assert.deepEqual(await s.drain(s.id), ["prefixed"]);
  });

  scenario("/amq/queue/ is another name for a queue", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "a");
    await s.send(`/amq${s.queue}`, "b");
    assert.deepEqual(await s.drain(`/amq${s.queue}`), ["a", "b"]);
  });

  scenario("a MESSAGE names its queue in full, however it was sent", LIKE_RABBITMQ, async (s) => {
    const subscription = await s.subscribe(s.queue);
    for (const spelling of [s.id, `/amq${s.queue}`]) {
      await s.send(spelling, "body");
      assertHeaders(await subscription.next(), { destination: s.queue });
    }
  });

  scenario("/amq/queue/ creates its queue", MANTOU_ONLY, async (s) => {
    await s.send(`/amq${s.queue}`, "first use");
    assert.deepEqual(await s.drain(s.queue), ["first use"]);
  });

  scenario("a queue and a topic of one name are apart, and letter case counts", EVERYWHERE, async (s) => {
    const subscription = await s.subscribe(s.queue);
    await s.send(s.topic, "topic");
    await s.send(`/queue/${s.id.toUpperCase()}`, "upper case");
    assert.deepEqual(await s.rest(subscription), []);
  });

  scenario("an unknown prefix is an ERROR", LIKE_RABBITMQ, async (s) => {
    assert.match((await s.refusal("SEND", { destination: "/app/hello" })).message, /\/app\/hello/);
  });
});

scenarios("wildcards", () => {
  const NAMES = ["a", "a.b", "a.c", "a.b.c", "a.b.b.c", "b", "ab"];
  const MATCHES = [
    ["a.*", EVERYWHERE, ["a.b", "a.c"]],
    ["*.b.*", EVERYWHERE, ["a.b.c"]],
    ["a.>", LIKE_ACTIVEMQ, ["a", "a.b", "a.c", "a.b.c", "a.b.b.c"]],
    ["a.#", LIKE_RABBITMQ, ["a", "a.b", "a.c", "a.b.c", "a.b.b.c"]],
    ["a.#.c", LIKE_RABBITMQ, ["a.c", "a.b.c", "a.b.b.c"]],
    ["#.b.#", LIKE_RABBITMQ, ["a.b", "a.b.c", "a.b.b.c", "b"]],
    ["a*", EVERYWHERE, []],
  ];
  for (const [pattern, options, expected] of MATCHES) {
    scenario(`${pattern} matches ${expected.join(", ") || "only itself"}`, options, async (s) => {
      const subscription = await s.subscribe(`${s.topic}.${pattern}`);
      for (const name of NAMES) await s.send(`${s.topic}.${name}`, name);
      for (const name of expected) assertHeaders(await subscription.next(), { destination: `${s.topic}.${name}` });
      assert.deepEqual(await s.rest(subscription, `${s.topic}.${expected[0] ?? pattern}`), []);
    });
  }

  lastingScenario("a queue pattern consumes from the queues that match, old and new", MANTOU_ONLY, async (s) => {
    await s.send(`${s.queue}.old`, numbers(3), PERSISTENT);
    await s.send(`${s.queue}.too.deep`, "other", PERSISTENT);
    await s.interlude();
    const subscription = await s.subscribe(`${s.queue}.*`, INDIVIDUAL);
    const old = await subscription.take(3);
    await s.send(`${s.queue}.new`, "new", PERSISTENT);
    const fresh = await subscription.next();
    assertHeaders(fresh, { destination: `${s.queue}.new` });
    for (const message of [old[1], fresh]) await subscription.client.ack(message);
    await s.interlude();
    assert.deepEqual(await s.drain(`${s.queue}.old`), ["0", "2"]);
    assert.deepEqual(await s.drain(`${s.queue}.new`), []);
    assert.deepEqual(await s.drain(`${s.queue}.too.deep`), ["other"]);
  });

  scenario("a queue pattern has one window for all its queues", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(`${s.queue}.>`, { ...INDIVIDUAL, "activemq.prefetchSize": 1 });
    await s.send(`${s.queue}.a`, "a");
    await subscription.next();
    await s.send(`${s.queue}.b`, "b");
    assert.deepEqual(await s.drain(`${s.queue}.b`), ["b"]);
  });
});

scenarios("composite destinations", () => {
  lastingScenario("a SEND reaches each queue and topic", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(s.topic);
    await s.send(`${s.queue}.a,${s.queue}.b,${s.topic}`, "copy", PERSISTENT);
    assertHeaders(await subscription.next(), { destination: s.topic });
    await s.interlude();
    assert.deepEqual(await s.drain(`${s.queue}.a`), ["copy"]);
    await s.interlude();
    assertHeaders(await (await s.subscribe(`${s.queue}.b`)).next(), { destination: `${s.queue}.b` });
  });

  scenario("a later name with no prefix is a queue", LIKE_ACTIVEMQ, async (s) => {
    await s.send(`${s.queue}.a, ${s.id}.b`, "copy");
    assert.deepEqual([await s.drain(`${s.queue}.a`), await s.drain(`${s.queue}.b`)], [["copy"], ["copy"]]);
  });

  scenario("even after a topic", LIKE_ACTIVEMQ, async (s) => {
    await s.send(`${s.topic},${s.id}`, "copy");
    assert.deepEqual(await s.drain(s.queue), ["copy"]);
  });

  scenario("a part may have ActiveMQ's topic:// for a prefix", MANTOU_ONLY, async (s) => {
    const subscription = await s.subscribe(s.topic);
    await s.send(`${s.queue},topic://${s.id}`, "copy");
    assert.deepEqual(await subscription.texts(1), ["copy"]);
  });

  scenario("a SUBSCRIBE hears each", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(`${s.queue}.a,${s.queue}.b`);
    for (const destination of [`${s.queue}.a`, `${s.queue}.b`]) {
      await s.send(destination, "body");
      assertHeaders(await subscription.next(), { destination });
    }
  });

  scenario("one bad part refuses the whole", MANTOU_ONLY, async (s) => {
    await s.refusal("SEND", { destination: `${s.queue},/nowhere/x` }, "never");
    assert.deepEqual(await s.drain(s.queue), []);
  });
});

scenarios("virtual topics", () => {
  lastingScenario("each consumer queue that exists gets a copy, as do subscribers", LIKE_ACTIVEMQ, async (s) => {
    const topic = `/topic/VirtualTopic.${s.id}.orders`;
    const queueOf = (name) => `/queue/Consumer.${name}.VirtualTopic.${s.id}.orders`;
    for (const name of ["billing", "shipping"]) await s.subscribe(queueOf(name));
    await s.interlude();
    const subscriber = await s.subscribe(topic);
    await s.send(topic, numbers(3), PERSISTENT);
    assert.deepEqual(await subscriber.texts(3), numbers(3));
    await s.interlude();
    for (const name of ["billing", "shipping"]) assert.deepEqual(await s.drain(queueOf(name)), numbers(3));
    assert.deepEqual(await s.drain(queueOf("late")), []);
  });
});

scenarios("request and reply", () => {
  const REPLIES = "/temp-queue/replies";

  async function answer(responder) {
    const { headers, text } = await responder.next();
    await responder.client.send(headers["reply-to"], `re: ${text}`, { "correlation-id": headers["correlation-id"] });
    return headers["reply-to"];
  }

  scenario("with a SUBSCRIBE first, each requester gets its own replies", LIKE_ACTIVEMQ, async (s) => {
    const responder = await s.subscribe(s.queue);
    const requesters = [await s.subscribe(REPLIES), await s.subscribe(REPLIES)];
    for (const [i, requester] of requesters.entries()) {
      await requester.client.send(s.queue, `${i}`, { "reply-to": REPLIES, "correlation-id": `c${i}` });
      await answer(responder);
    }
    for (const [i, requester] of requesters.entries()) {
      const reply = await requester.next();
      assert.equal(reply.text, `re: ${i}`);
      assertHeaders(reply, { destination: REPLIES, "correlation-id": `c${i}` });
    }
  });

  scenario("the SUBSCRIBE may follow the request", LIKE_ACTIVEMQ, async (s) => {
    const requester = await s.connect();
    await requester.send(s.queue, "ping", { "reply-to": REPLIES });
    const replies = await requester.subscribe(REPLIES);
    await answer(await s.subscribe(s.queue));
    assert.equal((await replies.next()).text, "re: ping");
  });

  scenario("reply-to alone subscribes", LIKE_RABBITMQ, async (s) => {
    const [responder, requester] = [await s.subscribe(s.queue), await s.connect()];
    const replies = requester.listen(REPLIES);
    for (const question of ["one", "two"]) {
      await requester.send(s.queue, question, { "reply-to": REPLIES });
      assert.notEqual(await answer(responder), REPLIES);
    }
    assert.deepEqual(await replies.texts(2), ["re: one", "re: two"]);
  });

  scenario("a reply that comes too late is dropped", LIKE_RABBITMQ, async (s) => {
    const requester = await s.connect();
    await requester.send(s.queue, "ping", { "reply-to": REPLIES });
    await requester.disconnect();
    const responder = await s.subscribe(s.queue);
    await answer(responder);
    assert.deepEqual(await s.rest(responder), []);
  });

  scenario("a reply address from before a crash reaches no later connection", MANTOU_ONLY, async (s) => {
    await (await s.connect()).send(s.queue, "old", { "reply-to": REPLIES });
    await s.crash();
    const requester = await s.subscribe(REPLIES);
    await requester.client.send(s.queue, "new", { "reply-to": REPLIES });
    const responder = await s.subscribe(s.queue);
    for (let i = 0; i < 2; i++) await answer(responder);
    assert.equal((await requester.next()).text, "re: new");
  });

  scenario("a connection can send to its own temporary queue, and another's is apart", LIKE_ACTIVEMQ, async (s) => {
    const own = await s.subscribe(REPLIES);
    await s.send(REPLIES, "another's");
    await own.client.send(REPLIES, "own");
    assert.equal((await own.next()).text, "own");
  });

  scenario("nobody else can subscribe to a reply address", MANTOU_ONLY, async (s) => {
    await (await s.subscribe(REPLIES)).client.send(s.queue, "ping", { "reply-to": REPLIES });
    const { headers } = await (await s.subscribe(s.queue)).next();
    assert.equal((await s.refusal("SUBSCRIBE", { destination: headers["reply-to"], id: "1" })).code, "invalid");
  });
});
