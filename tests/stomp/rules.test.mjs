// A message meets the same limits however it comes in: as a send, in a transaction, as a repeat or as a dead letter.
import assert from "node:assert/strict";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { bodiesIn, numbers, table, until } from "../support/index.mjs";
import { as, unrestricted, user } from "../support/users.mjs";
import { INDIVIDUAL, lastingScenario, MANTOU_ONLY, scenario, scenarios, withConfig } from "./scenario.mjs";

const KIB = 1024;
const RECOVERABLE = { errors: "recoverable" };
const REJECT = { requeue: false };

const limits = (entries) => table("[limits]", entries);
const policy = (destination, entries) => table("[[policy]]", { destination, ...entries });
const padded = (count, bytes) => numbers(count).map((number) => number.padEnd(bytes));
const trimmed = (texts) => texts.map((text) => text.trim());

function storedBytes({ dataDir }) {
  const files = readdirSync(dataDir, { recursive: true }).map((name) => statSync(join(dataDir, name)));
  return files.reduce((bytes, file) => bytes + file.size, 0);
}

/** Leaves `count` durable subscriptions to the stage's topic, and returns a function that consumes from them all. */
async function durables(stage, count) {
  const attach = async () => {
    const client = await stage.connect({ "client-id": stage.id });
    const headersOf = (name) => ({ "durable-subscription-name": name, ...INDIVIDUAL });
    return Promise.all(numbers(count).map((name) => client.subscribe(stage.topic, headersOf(name))));
  };
  await (await attach())[0].client.disconnect();
  return attach;
}

scenarios("dead letters", () => {
  const readerAndWriter = [
    limits({ store: "1 MiB", "user-storage": "512 KiB" }),
    user("reader", { subscribe: ["/topic/>"] }),
    unrestricted("writer"),
  ].join("");

  scenario("are not made of what a plain subscriber rejects", withConfig(readerAndWriter), async (s) => {
    const reader = await s.subscribe(s.topic, INDIVIDUAL, as("reader"));
    const writer = await s.connect(as("writer", { flow: "refuse" }));
    for (const body of padded(40, 64 * KIB)) {
      await writer.send(s.topic, body);
      await reader.client.nack(await reader.next(), REJECT);
    }
    await writer.send(s.queue, "there is room");
    assert.deepEqual(await bodiesIn(writer, s.deadLetterQueue), []);
  });

  const impatient = policy("/topic/>", { "delivery-limit": 1 });

  scenario("are not made at a plain subscriber's delivery limit", withConfig(impatient), async (s) => {
    const reader = await s.subscribe(s.topic, INDIVIDUAL);
    await s.send(s.topic, "poison");
    await reader.client.nack(await reader.next());
    assert.deepEqual([await s.rest(reader), await s.drain(s.deadLetterQueue)], [[], []]);
  });

  for (const overflow of ["wait", "reject"]) {
    const config = withConfig(policy("/queue/DLQ", { "max-messages": 2, overflow }));

    lastingScenario(`stay put while their queue is full and set to ${overflow}`, config, async (s) => {
      await s.send(s.queue, numbers(5));
      const worker = await s.subscribe(s.queue, INDIVIDUAL);
      for (const message of await worker.take(5)) await worker.client.nack(message, REJECT);
      await s.interlude();
      const operator = await s.connect();
      await until(async () => (await bodiesIn(operator, s.deadLetterQueue)).length >= 2, "the first dead letters");
      assert.deepEqual(await bodiesIn(operator, s.deadLetterQueue), numbers(2));
      assert.deepEqual(await (await operator.subscribe(s.deadLetterQueue)).texts(5), numbers(5));
    });
  }

  const smallStore = withConfig(limits({ store: "1 MiB", segment: "64 KiB" }));

  scenario("do not take the store past its limit, however many durables reject a message", smallStore, async (s) => {
    const attach = await durables(s, 40);
    const before = storedBytes(s.broker);
    await s.send(s.topic, padded(8, 32 * KIB));
    const rejectAll = async (durable) => {
      for (const message of await durable.take(8)) await durable.client.nack(message, REJECT);
    };
    await Promise.all((await attach()).map(rejectAll));
    await s.broker.stop();
    const grown = storedBytes(s.broker) - before;
    assert.ok(grown < 2048 * KIB, `the store has grown by ${grown} bytes`);
  });

  lastingScenario("hold a message once, though it expires in many durables", MANTOU_ONLY, async (s) => {
    const attach = await durables(s, 200);
    await s.send(s.topic, padded(10, KIB), { expires: Date.now() + 300 });
    await s.interlude();
    const operator = await s.connect();
    await until(async () => (await bodiesIn(operator, s.deadLetterQueue)).length >= 10, "the messages to expire");
    const subscriptions = await attach();
    await s.send(s.topic, "fresh");
    for (const durable of subscriptions) assert.equal((await durable.next()).text, "fresh");
    assert.deepEqual(trimmed(await bodiesIn(operator, s.deadLetterQueue)), numbers(10));
  });
});

scenarios("a transaction", () => {
  const twoAtMost = withConfig(policy("/queue/>", { "max-messages": 2, overflow: "reject" }));

  scenario("makes room for one message by acking one, however often", twoAtMost, async (s) => {
    await s.send(s.queue, ["first", "second"]);
    const worker = await s.subscribe(s.queue, INDIVIDUAL, RECOVERABLE);
    const [{ client }, [first]] = [worker, await worker.take(2)];
    const commit = async (transaction, bodies) => {
      await client.request("BEGIN", { transaction });
      for (let i = 0; i < 3; i++) await client.ack(first, { transaction });
      await client.sendAll(s.queue, bodies, { transaction });
      await client.request("COMMIT", { transaction });
    };
    await assert.rejects(commit("greedy", numbers(2)), { code: "full" });
    await commit("modest", ["third"]);
    assert.deepEqual(await bodiesIn(client, s.queue), ["second", "third"]);
  });

  const ENDS = {
    "is aborted": (client) => client.request("ABORT", { transaction: "t" }),
    "loses its connection": (client) => client.destroy(),
    "is still open": () => {},
    "is refused": async (client) => {
      await assert.rejects(client.send("/nowhere/x", "", { transaction: "t" }));
      await assert.rejects(client.request("COMMIT", { transaction: "t" }));
    },
  };

  /** A client whose open transaction has sent a message that limits the stage's queue to one. */
  async function stageLimit(stage) {
    const client = await stage.connect(RECOVERABLE);
    await client.request("BEGIN", { transaction: "t" });
    await client.send(stage.queue, "staged", { transaction: "t", "x-max-length": 1 });
    return client;
  }

  for (const [how, end] of Object.entries(ENDS)) {
    scenario(`that ${how} sets no queue arguments`, MANTOU_ONLY, async (s) => {
      await s.send(s.queue, ["a", "b"]);
      await end(await stageLimit(s));
      await s.send(s.queue, "c");
      assert.deepEqual(await bodiesIn(await s.connect(), s.queue), ["a", "b", "c"]);
    });
  }

  scenario("sets its queue arguments when it commits", MANTOU_ONLY, async (s) => {
    const client = await stageLimit(s);
    await client.request("COMMIT", { transaction: "t" });
    await s.send(s.queue, "last");
    await until(async () => (await bodiesIn(client, s.queue)).join() === "last", "the oldest to be dropped");
  });
});

scenarios("a send", () => {
  scenario("to a composite destination that is refused sets no queue arguments", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, ["a", "b"]);
    await s.refusal("SEND", { destination: `${s.queue},/exchange/missing/key`, "x-max-length": 1 });
    await s.send(s.queue, "c");
    assert.deepEqual(await bodiesIn(await s.connect(), s.queue), ["a", "b", "c"]);
  });

  const longHeaders = withConfig(limits({ "header-size": "1 MiB" }));

  scenario("to a reply address of over 64 KiB is refused, and nothing is cut", longHeaders, async (s) => {
    const requester = await s.connect();
    const replies = requester.listen("/temp-queue/replies");
    await requester.send(s.queue, "request", { "reply-to": "/temp-queue/replies" });
    const responder = await s.subscribe(s.queue, {}, RECOVERABLE);
    const address = (await responder.next()).headers["reply-to"];
    const overlong = address.replace(/[^/]+$/, (token) => token.padStart(70_000, "0"));
    await assert.rejects(responder.client.send(overlong, "cut"), { code: /invalid|too-large/ });
    await responder.client.send(address, "whole");
    assert.equal((await replies.next()).text, "whole");
  });

  const FULL = {
    "its sender's quota": limits({ "user-storage": "64 KiB" }),
    "the store": limits({ store: "256 KiB", segment: "16 KiB" }),
  };

  for (const [what, limit] of Object.entries(FULL)) {
    const config = withConfig(limit + unrestricted("ann"));

    scenario(`that repeats is published though such sends fill ${what}`, config, async (s) => {
      const sender = await s.connect(as("ann", { flow: "refuse", ...RECOVERABLE }));
      const schedule = { AMQ_SCHEDULED_DELAY: 1000, AMQ_SCHEDULED_REPEAT: 1, AMQ_SCHEDULED_PERIOD: 10 };
      const taken = [];
      for (const body of padded(32, 20 * KIB)) {
        if (await sender.send(s.queue, body, schedule).catch(() => false)) taken.push(body.trim());
      }
      assert.ok(taken.length > 0 && taken.length < 32, `${taken.length} were taken`);
      const consumer = await s.subscribe(s.queue, {}, as("ann"));
      assert.deepEqual(trimmed(await consumer.texts(2 * taken.length)).sort(), [...taken, ...taken].sort());
    });
  }
});
