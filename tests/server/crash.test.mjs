// `kill -9` under load.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startBroker, until } from "../support/index.mjs";
import { numberOf } from "./helpers.mjs";

const ROUNDS = Number(process.env.MANTOU_TEST_CRASHES ?? 12);
const END = -1;
// Small segments, so that kills also land in checkpoints, compactions and removals.
const config = `[limits]\nsegment = "64 KiB"\nmemory = "1 MiB"\nmessage = "64 KiB"`;
const bodyOf = (number) => `${number} `.padEnd(20 + ((number * 7919) % 3000), String.fromCharCode(97 + (number % 26)));

/** What the clients have been promised about one queue or durable subscription. */
class Model {
  next = 0;
  receipted = new Set();
  /** Sent an ack for, which may or may not have taken effect. */
  acking = new Set();
  acked = new Set();

  constructor(destination, headers = {}) {
    Object.assign(this, { destination, headers: { ack: "client-individual", "prefetch-count": 100_000, ...headers } });
  }

  async produce(client) {
    for (;;) {
      const number = this.next++;
      await client.send(this.destination, bodyOf(number));
      this.receipted.add(number);
    }
  }

  /** Acks all but one message in 50, which leaves sparse segments behind. */
  async consume(client) {
    const subscription = await client.subscribe(this.destination, this.headers);
    for (let last = -1; ; ) {
      const message = await subscription.next();
      const number = this.check(message, last);
      last = number;
      if (number % 50 === 0) continue;
      this.acking.add(number);
      client.ack(message).then(() => this.acked.add(number), () => {});
    }
  }

  check(message, last) {
    const number = numberOf(message);
    assert.equal(message.text, bodyOf(number));
    assert.ok(number > last, `${number} came after ${last}`);
    assert.ok(!this.acked.has(number), `${number} came back although its ack had a receipt`);
    return number;
  }

  async audit(client) {
    const subscription = await client.subscribe(this.destination, { ...this.headers, ack: "auto" });
    await client.send(this.destination, String(END));
    const found = new Set();
    for (let last = -1, message; numberOf((message = await subscription.next())) !== END; ) {
      found.add((last = this.check(message, last)));
    }
    const lost = [...this.receipted].filter((number) => !found.has(number) && !this.acking.has(number));
    assert.deepEqual(lost, []);
    assert.ok(found.size > 0 && this.acked.size > 0);
  }
}

test("after kill -9 at any moment, what got a receipt is there, and what was acked is not", async (t) => {
  const broker = await startBroker({ t, config });
  const models = [new Model("/queue/q"), new Model("/topic/t", { "durable-subscription-name": "d" })];
  const consumerOf = (model) => broker.connectWs({ "client-id": model.destination });
  const first = await consumerOf(models[1]);
  await first.subscribe("/topic/t", models[1].headers);
  await first.disconnect();

  for (let round = 0; round < ROUNDS; round++) {
    const work = [];
    for (const model of models) {
      const [producer, consumer] = [await broker.connect(), await consumerOf(model)];
      work.push(model.consume(consumer), ...Array.from({ length: 32 }, () => model.produce(producer)));
    }
    const ended = Promise.allSettled(work);
    const goal = models[0].receipted.size + 1 + ((round * 613) % 1500);
    await until(() => models[0].receipted.size >= goal, "receipts");
    await broker.kill9();
    for (const { reason } of await ended) assert.equal(reason.cause?.message ?? reason.message, "the connection closed");
    await broker.start();
  }
  for (const model of models) await model.audit(await consumerOf(model));
});
