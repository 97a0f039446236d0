import assert from "node:assert/strict";
import { numbers, sleep } from "../support/index.mjs";
import { assertHeaders, errorOf, withConfig } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, prefetch, scenario, scenarios } from "./scenario.mjs";

const JOBS = "/queue/jobs.print";
const policy = (destination, ...settings) =>
  ["[[policy]]", `destination = "${destination}"`, ...settings, ""].join("\n");
const forJobs = (...settings) => withConfig(policy("/queue/jobs.*", ...settings));

async function nack(subscription, times) {
  for (let i = 0; i < times; i++) await subscription.client.nack(await subscription.next());
}

scenarios("redelivery", () => {
  scenario("the tenth NACK dead-letters, with origin and reason", forJobs('redelivery-delay = "0ms"'), async (s) => {
    await s.send(JOBS, "poison");
    const worker = await s.subscribe(JOBS, INDIVIDUAL);
    await nack(worker, 10);
    const reason = { "dead-letter-reason": "delivery_limit", "x-first-death-reason": "delivery_limit" };
    assertHeaders(await (await s.subscribe("/queue/DLQ")).next(), { "original-destination": JOBS, ...reason });
    assert.deepEqual(await s.rest(worker), []);
  });

  const LIMITED = forJobs("delivery-limit = 2", 'dead-letter = "/queue/failed"');

  lastingScenario("a policy sets the limit and the dead letters' queue", LIMITED, async (s) => {
    await s.send(JOBS, "poison");
    for (let i = 0; i < 2; i++) {
      await nack(await s.subscribe(JOBS, INDIVIDUAL), 1);
      await s.interlude();
    }
    assert.deepEqual([await s.drain(JOBS), await s.drain("/queue/failed")], [[], ["poison"]]);
  });

  scenario("a disconnect does not count toward the limit", LIMITED, async (s) => {
    await s.send(JOBS, "innocent");
    for (let i = 0; i < 4; i++) {
      await (await s.subscribe(JOBS, INDIVIDUAL)).next();
      await s.interlude();
    }
    assert.deepEqual(await s.drain(JOBS), ["innocent"]);
  });

  scenario("the pause doubles", forJobs('redelivery-delay = "100ms"'), async (s) => {
    await s.send(JOBS, "poison");
    const worker = await s.subscribe(JOBS, INDIVIDUAL);
    const start = Date.now();
    await nack(worker, 4);
    await worker.next();
    assert.ok(Date.now() - start >= 100 + 200 + 400 - 50);
  });

  scenario(
    "the pause has a ceiling",
    forJobs('redelivery-delay = "1h"', 'max-redelivery-delay = "10ms"'),
    async (s) => {
      await s.send(JOBS, "poison");
      const worker = await s.subscribe(JOBS, INDIVIDUAL);
      await nack(worker, 3);
      assertHeaders(await worker.next(), { redelivered: "true" });
    },
  );

  scenario(
    "those behind a pausing message go on",
    forJobs('redelivery-delay = "1h"', 'max-redelivery-delay = "1h"'),
    async (s) => {
      await s.send(JOBS, ["poison", "next"]);
      const worker = await s.subscribe(JOBS, prefetch(1));
      await nack(worker, 2);
      assert.equal((await worker.next()).text, "next");
    },
  );

  scenario("an empty dead-letter discards", forJobs("delivery-limit = 1", 'dead-letter = ""'), async (s) => {
    await s.send(JOBS, "poison");
    await nack(await s.subscribe(JOBS, INDIVIDUAL), 1);
    await s.interlude();
    assert.deepEqual([await s.drain(JOBS), await s.drain("/queue/DLQ")], [[], []]);
  });

  scenario(
    "a consumer may hold a message for ever, unless ack-timeout is set",
    forJobs('ack-timeout = "200ms"'),
    async (s) => {
      const [patient, hurried] = [await s.subscribe(s.queue, INDIVIDUAL), await s.subscribe(JOBS, INDIVIDUAL)];
      await s.send(`${s.queue},${JOBS}`, "held");
      assertHeaders(await errorOf(hurried.client), { code: "timeout" });
      assert.deepEqual(await s.drain(JOBS), ["held"]);
      assert.deepEqual(await s.rest(patient), ["held"]);
    },
  );
});

scenarios("policies", () => {
  lastingScenario(
    "message-ttl applies where the pattern matches",
    forJobs('message-ttl = "300ms"', 'dead-letter = "/queue/DLQ"'),
    async (s) => {
      await s.send(`${JOBS},${s.queue}`, "job");
      await s.interlude();
      assertHeaders(await (await s.subscribe("/queue/DLQ")).next(), {
        "original-destination": JOBS,
        "dead-letter-reason": "expired",
      });
      assert.deepEqual(await s.drain(s.queue), ["job"]);
    },
  );

  lastingScenario("max-priority turns priority on", forJobs("max-priority = 9"), async (s) => {
    await s.send(JOBS, ["low", "usual", "high"], (i) => ({ priority: [1, undefined, 9][i] }));
    await s.interlude();
    assert.deepEqual(await s.drain(JOBS), ["high", "usual", "low"]);
  });

  scenario(
    "one added later applies to a queue's backlog, and taking it away loses nothing",
    withConfig(""),
    async (s) => {
      await s.send(JOBS, "old");
      await s.crash({ config: forJobs("max-priority = 9").config });
      await s.send(JOBS, "urgent", { priority: 9 });
      assert.equal((await (await s.subscribe(JOBS, prefetch(1))).next()).text, "urgent");
      await s.crash({ config: "" });
      assert.deepEqual((await s.drain(JOBS)).sort(), ["old", "urgent"]);
    },
  );

  scenario("prefetch is the window of those who name none", forJobs("prefetch = 2"), async (s) => {
    await s.send(JOBS, numbers(6));
    await (await s.subscribe(JOBS, INDIVIDUAL)).take(2);
    await (await s.subscribe(JOBS, prefetch(3))).take(3);
    assert.deepEqual(await s.drain(JOBS), ["5"]);
  });

  scenario("exclusive gives one consumer everything", forJobs("exclusive = true"), async (s) => {
    const first = await s.subscribe(JOBS);
    await s.subscribe(JOBS);
    await s.send(JOBS, numbers(4));
    assert.deepEqual(await s.rest(first), numbers(4));
  });

  const layered = policy("/queue/>", "max-messages = 1", 'overflow = "drop-oldest"') + policy(JOBS, "max-messages = 2");
  scenario("a later one overrides only what it sets", withConfig(layered), async (s) => {
    await s.send(JOBS, numbers(5));
    assert.deepEqual(await (await s.subscribe(JOBS)).texts(2), ["3", "4"]);
  });

  scenario("at max-messages a producer waits, and its acks go on", forJobs("max-messages = 2"), async (s) => {
    await s.send(JOBS, numbers(2));
    const both = await s.subscribe(JOBS, INDIVIDUAL);
    const [first] = await both.take(2);
    await Promise.all([both.client.send(JOBS, "waited"), both.client.ack(first)]);
    assert.equal((await both.next()).text, "waited");
  });

  scenario("flow:refuse turns that wait into an ERROR", forJobs("max-messages = 1"), async (s) => {
    await s.send(JOBS, "only");
    assertHeaders(await s.refusal("SEND", { destination: JOBS }, "", await s.connect({ flow: "refuse" })), {
      code: "full",
      retry: "true",
    });
  });

  lastingScenario(
    "expires removes an abandoned durable subscription",
    withConfig(policy("/topic/fleeting", 'expires = "200ms"')),
    async (s) => {
      const topics = ["/topic/fleeting", "/topic/lasting"];
      const attach = (topic) => s.subscribe(topic, { durable: true, id: "d" });
      for (const topic of topics) await (await attach(topic)).unsubscribe();
      await s.send(topics.join(), "missed");
      await s.interlude();
      await sleep(1500);
      assert.deepEqual(
        [await s.rest(await attach(topics[0])), await s.rest(await attach(topics[1]))],
        [[], ["missed"]],
      );
    },
  );
});
