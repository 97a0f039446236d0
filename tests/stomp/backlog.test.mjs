// The features again, each on a backlog several times the size of memory.
import assert from "node:assert/strict";
import { numbers } from "../support/index.mjs";
import { INDIVIDUAL, prefetch, scenario, scenarios, SMALL_MEMORY, withConfig } from "./scenario.mjs";

const COUNT = 6000;
const PADDING = " ".repeat(2048);
const ALL = numbers(COUNT);
const ON_DISK = withConfig(SMALL_MEMORY);

const fill = (stage, destination, headers) =>
  stage.send(
    destination,
    ALL.map((n) => n + PADDING),
    headers,
  );

async function assertGets(subscription, expected) {
  assert.deepEqual(
    (await subscription.texts(expected.length)).map((text) => text.trimEnd()),
    expected,
  );
}

scenarios("a backlog on disk", () => {
  scenario("gives a selector its one message in 100,000, and holds up nobody", ON_DISK, async (s) => {
    await s.send(s.queue, Array(100_000).fill("x".repeat(100)), { k: "a" });
    await s.send(s.queue, "needle", { k: "b" });
    const bystander = await s.subscribe(s.topic);
    const seeker = await s.subscribe(s.queue, { selector: "k = 'b'" });
    assert.deepEqual(await s.rest(bystander), []);
    assert.equal((await seeker.next()).text, "needle");
  });

  scenario("keeps the order of persistent and other messages", ON_DISK, async (s) => {
    await fill(s, s.queue, (i) => ({ persistent: i % 7 < 3 }));
    await assertGets(await s.subscribe(s.queue), ALL);
  });

  scenario("is split by selectors", ON_DISK, async (s) => {
    await fill(s, s.queue, (i) => ({ third: i % 3 }));
    for (const third of [2, 0, 1]) {
      await assertGets(
        await s.subscribe(s.queue, { selector: `third = ${third}` }),
        ALL.filter((n) => n % 3 === third),
      );
    }
  });

  scenario("comes by priority", ON_DISK, async (s) => {
    await fill(s, s.queue, (i) => ({ priority: i % 10, "x-max-priority": 9 }));
    await assertGets(
      await s.subscribe(s.queue),
      ALL.toSorted((a, b) => (b % 10) - (a % 10)),
    );
  });

  scenario("lets other groups pass one that is stuck", ON_DISK, async (s) => {
    await fill(s, s.queue, (i) => ({ JMSXGroupID: i < COUNT - 10 ? "stuck" : "free" }));
    const stuck = await s.subscribe(s.queue, prefetch(1));
    await stuck.next();
    const other = await s.subscribe(s.queue);
    await assertGets(other, ALL.slice(-10));
    await stuck.client.destroy();
    await assertGets(other, ALL.slice(0, -10));
  });

  scenario("expires into the dead-letter queue, in order", ON_DISK, async (s) => {
    await fill(s, s.queue, { "x-message-ttl": 1000, "x-dead-letter-routing-key": "DLQ" });
    await assertGets(await s.subscribe(s.deadLetterQueue), ALL);
  });

  scenario("of delayed messages comes due, across a crash", ON_DISK, async (s) => {
    await fill(s, s.queue, { AMQ_SCHEDULED_DELAY: 1500 });
    await s.crash();
    await assertGets(await s.subscribe(s.queue), ALL);
  });

  scenario("can be browsed, and then consumed by a pattern", ON_DISK, async (s) => {
    await fill(s, `${s.queue}.a`);
    await assertGets(await s.subscribe(`${s.queue}.a`, { browser: true }), [...ALL, ""]);
    await assertGets(await s.subscribe(`${s.queue}.*`), ALL);
  });

  scenario("feeds a durable subscription, a bound queue and a virtual topic's queue", ON_DISK, async (s) => {
    const topic = "/topic/VirtualTopic.orders";
    const readers = [
      [topic, { durable: true, id: "d" }],
      [topic, { durable: true, "x-queue-name": "bound" }],
      ["/queue/Consumer.a.VirtualTopic.orders"],
    ];
    for (const reader of readers) await s.subscribe(...reader);
    await s.interlude();
    await fill(s, topic);
    await s.crash();
    for (const reader of readers) await assertGets(await s.subscribe(...reader), ALL);
  });

  scenario("keeps scattered unacked messages across a crash", ON_DISK, async (s) => {
    await fill(s, s.queue);
    const worker = await s.subscribe(s.queue, INDIVIDUAL);
    for (let i = 0; i < COUNT; i++) {
      const message = await worker.next();
      if (i % 100 !== 0) worker.client.frame("ACK", worker.client.ackHeaders(message));
    }
    await worker.client.disconnect();
    await s.crash();
    assert.deepEqual(
      (await s.drain(s.queue)).map((text) => text.trimEnd()),
      ALL.filter((n) => n % 100 === 0),
    );
  });

  scenario("of retained messages reaches a retroactive pattern", ON_DISK, async (s) => {
    await fill(s, undefined, (i) => ({ destination: `${s.topic}.${i}`, "ActiveMQ.Retain": true }));
    const texts = await (await s.subscribe(`${s.topic}.*`, { "activemq.retroactive": true })).texts(COUNT);
    assert.deepEqual(
      texts.map(Number).sort((a, b) => a - b),
      ALL.map(Number),
    );
  });
});
