import assert from "node:assert/strict";
import { numbers, sleep } from "../support/index.mjs";
import { assertHeaders, AT_ONCE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, scenario, scenarios } from "./scenario.mjs";

const deadLetterTo = (queue) => ({
  "x-dead-letter-exchange": "",
  "x-dead-letter-routing-key": queue.slice("/queue/".length),
});

/** Creates the queue of the stage's dead letters, and returns the arguments that send them there. */
async function deadLetterArguments(stage) {
  await stage.drain(`${stage.queue}.dead`);
  return { ...deadLetterTo(`${stage.queue}.dead`), ...PERSISTENT };
}

async function rejectOne(stage, queue) {
  const subscription = await stage.subscribe(queue, INDIVIDUAL);
  await subscription.client.nack(await subscription.next(), { requeue: false });
}

scenarios("the default dead-letter queue", () => {
  const deadLetterOf = async (stage) =>
    (await stage.subscribe(stage.deadLetterQueue, { selector: `stage = '${stage.id}'` })).next();

  lastingScenario("gets a rejected message, whole and with its origin", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, "poison", { stage: s.id, ...PERSISTENT });
    await rejectOne(s, s.queue);
    await s.interlude();
    const message = await deadLetterOf(s);
    assert.equal(message.text, "poison");
    assertHeaders(message, { destination: s.deadLetterQueue, "original-destination": s.queue });
  });

  lastingScenario("gets an expired message, which expires no more", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, "stale", { stage: s.id, expires: Date.now() + 300, ...PERSISTENT });
    await s.interlude();
    await sleep(350);
    assert.deepEqual(await s.drain(s.queue), []);
    await s.interlude();
    assertHeaders(await deadLetterOf(s), { "original-destination": s.queue });
  });

  scenario("does not get an expired message that is not persistent", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "stale", { expiration: 1, persistent: false });
    await sleep(50);
    assert.deepEqual([await s.drain(s.queue), await s.drain(s.deadLetterQueue)], [[], []]);
  });

  scenario("gets what a durable subscriber rejects, and other subscribers keep it", MANTOU_ONLY, async (s) => {
    const attach = (who) =>
      s.subscribe(s.topic, { "activemq.subscriptionName": "n", ...INDIVIDUAL }, { "client-id": s.id + who });
    await (await attach("away")).client.disconnect();
    const rejecting = await attach("rejecting");
    await s.send(s.topic, "poison", { stage: s.id, ...PERSISTENT });
    await rejecting.client.nack(await rejecting.next(), { requeue: false });
    assertHeaders(await deadLetterOf(s), { "original-destination": s.topic });
    assert.equal((await (await attach("away")).next()).text, "poison");
  });

  scenario("does not feed itself", MANTOU_ONLY, async (s) => {
    await s.send(s.deadLetterQueue, "poison");
    await rejectOne(s, s.deadLetterQueue);
    await s.interlude();
    assert.deepEqual(await s.drain(s.deadLetterQueue), []);
  });
});

scenarios("queue arguments", () => {
  const deadLetterOf = async (stage) => (await stage.subscribe(`${stage.queue}.dead`)).next();

  lastingScenario("x-dead-letter-routing-key names the queue for rejected messages", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "poison", await deadLetterArguments(s));
    await s.interlude();
    await rejectOne(s, `/amq${s.queue}`);
    await s.interlude();
    assertHeaders(await deadLetterOf(s), { "x-first-death-reason": "rejected", "x-first-death-queue": s.id });
  });

  lastingScenario("a delay queue passes its messages on with no consumer", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(5), { ...(await deadLetterArguments(s)), "x-message-ttl": 200 });
    await s.interlude();
    const target = await s.subscribe(`${s.queue}.dead`);
    assertHeaders(await target.next(), { "x-first-death-reason": "expired" });
    assert.deepEqual(await target.texts(4), numbers(4, 1));
  });

  scenario("a message's own expiration also fires with no consumer", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, "later", { ...(await deadLetterArguments(s)), expiration: 100, persistent: undefined });
    assertHeaders(await deadLetterOf(s), { "x-first-death-reason": "expired", expiration: undefined });
  });

  scenario("x-dead-letter-exchange routes by its key", LIKE_RABBITMQ, async (s) => {
    const listener = await s.subscribe(`/exchange/amq.direct/${s.id}`);
    await s.send(s.queue, "poison", { "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": s.id });
    await rejectOne(s, `/amq${s.queue}`);
    assert.equal((await listener.next()).text, "poison");
  });

  scenario("with no key of its own, it routes by the queue's name", LIKE_RABBITMQ, async (s) => {
    const listener = await s.subscribe(s.topic);
    await s.send(s.queue, "poison", { "x-dead-letter-exchange": "amq.topic" });
    await rejectOne(s, `/amq${s.queue}`);
    assert.equal((await listener.next()).text, "poison");
  });

  lastingScenario("x-max-length drops the oldest", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(4), { "x-max-length": 3, ...PERSISTENT });
    await s.interlude();
    await s.send(`/amq${s.queue}`, "4", PERSISTENT);
    assert.deepEqual(await (await s.subscribe(`/amq${s.queue}`)).texts(3), ["2", "3", "4"]);
  });

  scenario("what x-max-length drops is dead-lettered if the queue says where", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(2), { ...(await deadLetterArguments(s)), "x-max-length": 1 });
    const message = await deadLetterOf(s);
    assert.deepEqual([message.text, message.headers["x-first-death-reason"]], ["0", "maxlen"]);
  });

  scenario("they bound a durable subscription too", LIKE_RABBITMQ, async (s) => {
    const durable = { durable: true, "auto-delete": false, id: "d", "x-max-length": 2 };
    await s.subscribe(s.topic, durable);
    await s.interlude();
    await s.send(s.topic, numbers(5), PERSISTENT);
    assert.deepEqual(await (await s.subscribe(s.topic, durable)).texts(2), ["3", "4"]);
  });

  lastingScenario("x-overflow:reject-publish refuses, and later use needs no arguments", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, numbers(2), { "x-max-length": 2, "x-overflow": "reject-publish" });
    await s.interlude();
    assertHeaders(await s.refusal("SEND", { destination: s.queue }, "one too many"), { code: "full", retry: "true" });
    assert.deepEqual(await (await s.subscribe(s.queue)).texts(2), numbers(2));
  });

  scenario("a new x-max-length leaves x-overflow as it was", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "0", { "x-max-length": 1, "x-overflow": "reject-publish" });
    await s.send(s.queue, "1", { "x-max-length": 2 });
    await assert.rejects(s.send(s.queue, "2"), { code: "full" });
  });

  scenario("they do not travel on with the queue's messages", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "x", { "x-max-length": 1, "x-mine": "kept" });
    assertHeaders(await (await s.subscribe(s.queue)).next(), { "x-max-length": undefined, "x-mine": "kept" });
  });

  scenario("a cycle of expiry ends", LIKE_RABBITMQ, async (s) => {
    const [a, b] = [`${s.queue}.a`, `${s.queue}.b`];
    await (await s.subscribe(b, { ...deadLetterTo(a), "x-message-ttl": 20 })).unsubscribe();
    await s.send(a, "dizzy", { ...deadLetterTo(b), "x-message-ttl": 20, ...PERSISTENT });
    await sleep(1500);
    for (const queue of [`/amq${a}`, `/amq${b}`])
      assert.deepEqual(await s.rest(await s.subscribe(queue), queue, AT_ONCE), []);
  });

  scenario("a cycle through a consumer's rejections is a retry loop, and goes on", LIKE_RABBITMQ, async (s) => {
    const waiting = `${s.queue}.waiting`;
    await (await s.subscribe(waiting, { ...deadLetterTo(s.queue), "x-message-ttl": 20 })).unsubscribe();
    const worker = await s.subscribe(s.queue, { ...deadLetterTo(waiting), ...INDIVIDUAL });
    await s.send(`/amq${s.queue}`, "retry me", PERSISTENT);
    for (let round = 0; round < 12; round++) await worker.client.nack(await worker.next(), { requeue: false });
    assertHeaders(await worker.next(), { "x-first-death-reason": "rejected", "x-first-death-queue": s.id });
  });
});
