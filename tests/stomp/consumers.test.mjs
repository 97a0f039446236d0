// Which consumer gets a message: groups, exclusive consumers, no-local, browsing and retained messages.
import assert from "node:assert/strict";
import { numbers, until } from "../support/index.mjs";
import { LIKE_ACTIVEMQ, MANTOU_ONLY, textsOf } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, prefetch, scenario, scenarios } from "./scenario.mjs";

scenarios("message groups", () => {
  const inGroup = (name) => ({ JMSXGroupID: name, ...PERSISTENT });

  scenario("each group stays with one consumer, in order, and groups are spread", LIKE_ACTIVEMQ, async (s) => {
    const consumers = [await s.subscribe(s.queue), await s.subscribe(s.queue)];
    const bodies = ["a1", "b1", "b2", "b3", "a2", "a3"];
    await s.send(s.queue, bodies, (i) => inGroup(bodies[i][0]));
    const shares = await Promise.all(consumers.map((consumer) => consumer.texts(3)));
    assert.deepEqual(shares.sort(), [
      ["a1", "a2", "a3"],
      ["b1", "b2", "b3"],
    ]);
  });

  scenario(
    "a consumer that joins a shared durable subscription leaves the first its groups",
    MANTOU_ONLY,
    async (s) => {
      const shared = { "durable-subscription-name": "n", shared: true, ...prefetch(1) };
      const first = await s.subscribe(s.topic, shared);
      await s.send(s.topic, ["a1", "a2"], inGroup("a"));
      await first.next();
      assert.deepEqual(await s.rest(await s.subscribe(s.topic, shared)), []);
    },
  );

  lastingScenario(
    "a group waits for its busy consumer, others pass, and it moves when that one leaves",
    LIKE_ACTIVEMQ,
    async (s) => {
      const bodies = ["a1", "a2", "b1", "a3", "b2"];
      await s.send(s.queue, bodies, (i) => inGroup(bodies[i][0]));
      await s.interlude();
      const busy = await s.subscribe(s.queue, prefetch(1));
      assert.equal((await busy.next()).text, "a1");
      const other = await s.subscribe(s.queue);
      assert.deepEqual(await s.rest(other, s.queue, inGroup("b")), ["b1", "b2"]);
      await busy.client.disconnect();
      assert.deepEqual(await other.texts(3), ["a1", "a2", "a3"]);
    },
  );

  scenario("many groups keep their owners and their order under small windows", MANTOU_ONLY, async (s) => {
    const [all, groups] = [numbers(600), 37];
    const consumers = await Promise.all([1, 2, 5, 50].map((window) => s.subscribe(s.queue, prefetch(window))));
    await s.send(s.queue, all, (i) => inGroup(i % groups));
    const seen = consumers.map(() => []);
    while (seen.flat().length < all.length) {
      await until(() => consumers.some(({ frames }) => frames.length > 0));
      const acks = consumers.flatMap(({ frames, client }, index) => {
        seen[index].push(...textsOf(frames));
        return frames.splice(0).map((message) => client.ack(message));
      });
      await Promise.all(acks);
    }
    for (let group = 0; group < groups; group++) {
      const members = (texts) => texts.filter((n) => n % groups === group);
      assert.deepEqual(
        seen.map(members).filter((share) => share.length > 0),
        [members(all)],
      );
    }
  });
});

scenarios("consumer priorities", () => {
  for (const name of ["x-priority", "activemq.priority"]) {
    scenario(`${name} gives messages to the highest consumer that has room`, MANTOU_ONLY, async (s) => {
      const low = await s.subscribe(s.queue, { [name]: -1 });
      const ordinary = await s.subscribe(s.queue, prefetch(1));
      const high = await s.subscribe(s.queue, { [name]: 5, ...prefetch(2) });
      await s.send(s.queue, numbers(5));
      const shares = [await high.texts(2), await ordinary.texts(1), await low.texts(2)];
      assert.deepEqual(shares, [numbers(2), numbers(1, 2), numbers(2, 3)]);
    });
  }
});

scenarios("exclusive consumers", () => {
  const EXCLUSIVE = { "activemq.exclusive": true, ...INDIVIDUAL };

  lastingScenario("one gets everything until it leaves, and then the next does", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, numbers(3), PERSISTENT);
    await s.interlude();
    const [active, standby] = [await s.subscribe(s.queue, EXCLUSIVE), await s.subscribe(s.queue, EXCLUSIVE)];
    await s.send(s.queue, numbers(3, 3), PERSISTENT);
    const messages = await active.take(6);
    assert.deepEqual([textsOf(messages), standby.frames], [numbers(6), []]);
    await active.client.ack(messages[0]);
    await active.client.disconnect();
    assert.deepEqual(await standby.texts(5), numbers(5, 1));
  });

  scenario("one goes before an ordinary consumer that came earlier", LIKE_ACTIVEMQ, async (s) => {
    await s.subscribe(s.queue);
    const exclusive = await s.subscribe(s.queue, EXCLUSIVE);
    await s.send(s.queue, numbers(4));
    assert.deepEqual(await exclusive.texts(4), numbers(4));
  });

  scenario("a shared durable subscription can have one too", MANTOU_ONLY, async (s) => {
    const headers = { ...EXCLUSIVE, "durable-subscription-name": "news", shared: true };
    const [active, standby] = [await s.subscribe(s.topic, headers), await s.subscribe(s.topic, headers)];
    await s.send(s.topic, numbers(4));
    assert.deepEqual(await active.texts(4), numbers(4));
    await active.client.destroy();
    assert.deepEqual(await standby.texts(4), numbers(4));
  });
});

scenarios("no-local", () => {
  const NO_LOCAL = { "activemq.noLocal": true };

  scenario("skips a connection's own topic messages", LIKE_ACTIVEMQ, async (s) => {
    const subscription = await s.subscribe(s.topic, NO_LOCAL);
    const ordinary = await subscription.client.subscribe(s.topic);
    await subscription.client.send(s.topic, "own");
    await s.send(s.topic, "another's");
    assert.deepEqual(await s.rest(subscription), ["another's"]);
    assert.equal((await ordinary.next()).text, "own");
  });

  lastingScenario("skips them for a durable subscription too", LIKE_ACTIVEMQ, async (s) => {
    const attach = () => s.subscribe(s.topic, { ...NO_LOCAL, "activemq.subscriptionName": "n" }, { "client-id": s.id });
    await (await attach()).client.send(s.topic, "own", PERSISTENT);
    await s.interlude();
    await s.send(s.topic, "another's", PERSISTENT);
    assert.deepEqual(await s.rest(await attach(), s.topic, PERSISTENT), ["another's"]);
  });
});

scenarios("browsing", () => {
  async function browse(stage, headers) {
    const subscription = await stage.subscribe(stage.queue, { browser: true, ...headers });
    const texts = [];
    for (let message; (message = await subscription.next()).headers.browser !== "end";) texts.push(message.text);
    return texts;
  }

  lastingScenario("lists the backlog, marks its end, and takes nothing", LIKE_ACTIVEMQ, async (s) => {
    assert.deepEqual(await browse(s), []);
    await s.send(s.queue, numbers(5), (i) => ({ n: i, ...PERSISTENT }));
    await s.interlude();
    assert.deepEqual(await browse(s), numbers(5));
    assert.deepEqual(await browse(s, { selector: "n > 2" }), ["3", "4"]);
    assert.deepEqual(await s.drain(s.queue), numbers(5));
  });

  scenario("lists what a consumer holds, but not what it acked", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, numbers(3));
    const consumer = await s.subscribe(s.queue, INDIVIDUAL);
    await consumer.client.ack((await consumer.take(3))[1]);
    assert.deepEqual(await browse(s), ["0", "2"]);
  });

  scenario("an ack from a browser takes nothing", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, "stays");
    const browser = await s.subscribe(s.queue, { browser: true, ...INDIVIDUAL });
    await browser.client.ack(await browser.next());
    assert.deepEqual(await s.drain(s.queue), ["stays"]);
  });
});

scenarios("retained messages", () => {
  const RETAIN = { "ActiveMQ.Retain": true, ...PERSISTENT };
  const RETROACTIVE = { "activemq.retroactive": true };

  lastingScenario("a retroactive subscriber gets the last one, and others get none", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.topic, ["old", "last"], RETAIN);
    await s.send(s.topic, "not retained", PERSISTENT);
    await s.interlude();
    for (let i = 0; i < 2; i++) assert.deepEqual(await s.rest(await s.subscribe(s.topic, RETROACTIVE)), ["last"]);
    assert.deepEqual(await s.rest(await s.subscribe(s.topic)), []);
  });

  lastingScenario("a pattern gets the last one of each topic", LIKE_ACTIVEMQ, async (s) => {
    for (const word of ["tea", "rice"]) await s.send(`${s.topic}.${word}`, word, RETAIN);
    await s.interlude();
    const subscription = await s.subscribe(`${s.topic}.*`, RETROACTIVE);
    assert.deepEqual((await subscription.texts(2)).sort(), ["rice", "tea"]);
  });

  lastingScenario("an empty one clears it", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.topic, "set", RETAIN);
    await s.send(s.topic, "", { ...RETAIN, "content-length": 0 });
    await s.interlude();
    assert.deepEqual(await s.rest(await s.subscribe(s.topic, RETROACTIVE)), []);
  });

  scenario("a selector applies to it", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.topic, "unwanted", { ...RETAIN, k: "a" });
    assert.deepEqual(await s.rest(await s.subscribe(s.topic, { ...RETROACTIVE, selector: "k IS NULL" })), []);
  });
});
