import assert from "node:assert/strict";
import { numbers } from "../support/index.mjs";
import { assertHeaders, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, prefetch, scenario, scenarios } from "./scenario.mjs";

/** Queues `count` messages, and has one new consumer hold them all. */
async function hold(stage, count, headers = INDIVIDUAL, connectHeaders = {}) {
  await stage.send(stage.queue, numbers(count), PERSISTENT);
  const subscription = await stage.subscribe(stage.queue, headers, connectHeaders);
  return { subscription, client: subscription.client, messages: await subscription.take(count) };
}

scenarios("ACK", () => {
  for (const version of ["1.0", "1.1", "1.2"]) {
    for (const [ack, left] of [
      ["client", ["3", "4"]],
      ["client-individual", ["0", "1", "3", "4"]],
    ]) {
      (version === "1.2" ? lastingScenario : scenario)(`with ack:${ack} in STOMP ${version}`, EVERYWHERE, async (s) => {
        const { client, messages } = await hold(s, 5, { ack }, { "accept-version": version });
        await client.ack(messages[2]);
        await s.interlude();
        assert.deepEqual(await s.drain(s.queue), left);
      });
    }
  }

  scenario("is cumulative within its own subscription only", LIKE_ACTIVEMQ, async (s) => {
    const { client } = await hold(s, 2, { ack: "client" });
    const other = await client.subscribe(`${s.queue}.other`, { ack: "client" });
    await s.send(`${s.queue}.other`, "later");
    await client.ack(await other.next());
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), numbers(2));
  });

  scenario("is cumulative in the order of delivery", LIKE_RABBITMQ, async (s) => {
    const first = await hold(s, 1, prefetch(1));
    const second = await s.subscribe(s.queue, { ack: "client" });
    await s.send(s.queue, "1");
    const newer = await second.next();
    await first.client.disconnect();
    assert.equal((await second.next()).text, "0");
    await second.client.ack(newer);
    await second.client.disconnect();
    assert.deepEqual(await s.drain(s.queue), ["0"]);
  });

  scenario("a second time settles nothing else", MANTOU_ONLY, async (s) => {
    const { client, messages } = await hold(s, 3, { ack: "client" });
    await client.ack(messages[0]);
    await client.ack(messages[0]);
    await client.nack(messages[0], { requeue: false });
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["1", "2"]);
  });

  lastingScenario("from an earlier connection settles nothing else", MANTOU_ONLY, async (s) => {
    const { client, messages } = await hold(s, 3, { ack: "client", id: "same" });
    await client.ack(messages[0]);
    await s.interlude();
    const again = await s.subscribe(s.queue, { ack: "client", id: "same" });
    await again.take(2);
    await again.client.ack(messages[0]);
    await again.client.disconnect();
    assert.deepEqual(await s.drain(s.queue), ["1", "2"]);
  });

  scenario("of a message that another consumer holds leaves it there", MANTOU_ONLY, async (s) => {
    const { client, messages } = await hold(s, 1);
    await (await s.connect()).ack(messages[0]);
    await client.disconnect();
    assert.deepEqual(await s.drain(s.queue), ["0"]);
  });

  scenario("after UNSUBSCRIBE is accepted, and settles nothing else", LIKE_ACTIVEMQ, async (s) => {
    const { subscription, client, messages } = await hold(s, 3);
    await subscription.unsubscribe();
    await client.ack(messages[0]);
    assert.deepEqual((await s.drain(s.queue)).slice(-2), ["1", "2"]);
  });

  scenario("on an ack:auto subscription is harmless", MANTOU_ONLY, async (s) => {
    const { client, messages } = await hold(s, 1, {}, { "accept-version": "1.1" });
    assert.equal((await client.ack(messages[0])).command, "RECEIPT");
  });
});

scenarios("NACK", () => {
  scenario("requeues in place, marked redelivered", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(3));
    const subscription = await s.subscribe(s.queue, prefetch(1));
    await subscription.client.nack(await subscription.next());
    const again = await subscription.next();
    assert.deepEqual([again.text, again.headers.redelivered], ["0", "true"]);
  });

  for (const [ack, again] of [
    ["client", ["0", "1"]],
    ["client-individual", ["1"]],
  ]) {
    scenario(`with ack:${ack} requeues ${again.join(" and ")}`, LIKE_RABBITMQ, async (s) => {
      const { subscription, client, messages } = await hold(s, 3, { ack });
      await client.nack(messages[1]);
      assert.deepEqual(await subscription.texts(again.length), again);
      assert.deepEqual(await s.rest(subscription), []);
    });
  }

  lastingScenario("with requeue:false takes the message out of its queue", EVERYWHERE, async (s) => {
    const { client, messages } = await hold(s, 3);
    await client.nack(messages[1], { requeue: false });
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["0", "2"]);
  });

  scenario("on a topic redelivers to that subscriber alone", LIKE_RABBITMQ, async (s) => {
    const [refusing, other] = [await s.subscribe(s.topic, INDIVIDUAL), await s.subscribe(s.topic)];
    await s.send(s.topic, "news");
    await refusing.client.nack(await refusing.next());
    assertHeaders(await refusing.next(), { redelivered: "true", destination: s.topic });
    assert.deepEqual(await s.rest(other), ["news"]);
  });
});

scenarios("transactions", () => {
  const transaction = { transaction: "t" };

  lastingScenario("sends take effect at COMMIT, in order", EVERYWHERE, async (s) => {
    const client = await s.connect();
    await client.request("BEGIN", transaction);
    for (const body of ["a", "b"]) client.frame("SEND", { destination: s.queue, ...transaction, ...PERSISTENT }, body);
    await client.send(`${s.queue}.other`, "outside");
    assert.deepEqual(await s.drain(s.queue), []);
    await client.request("COMMIT", transaction);
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["a", "b"]);
  });

  lastingScenario("an ack and a send commit together", EVERYWHERE, async (s) => {
    const { client, messages } = await hold(s, 2);
    client.frame("BEGIN", transaction);
    client.frame("ACK", { ...client.ackHeaders(messages[0]), ...transaction });
    client.frame("SEND", { destination: `${s.queue}.done`, ...transaction, ...PERSISTENT }, "result");
    await client.request("COMMIT", transaction);
    await client.send(`${s.queue}.done`, "after", PERSISTENT);
    await s.interlude();
    assert.deepEqual([await s.drain(s.queue), await s.drain(`${s.queue}.done`)], [["1"], ["result", "after"]]);
  });

  lastingScenario("one left open has no effect", EVERYWHERE, async (s) => {
    const { client, messages } = await hold(s, 1);
    client.frame("BEGIN", transaction);
    client.frame("ACK", { ...client.ackHeaders(messages[0]), ...transaction });
    client.frame("SEND", { destination: s.queue, ...transaction, ...PERSISTENT }, "never");
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["0"]);
  });

  scenario("after ABORT its sends are gone, and what it acked is unacked but not resent", EVERYWHERE, async (s) => {
    const { subscription, client, messages } = await hold(s, 1);
    client.frame("BEGIN", transaction);
    client.frame("ACK", { ...client.ackHeaders(messages[0]), ...transaction });
    client.frame("SEND", { destination: s.queue, ...transaction }, "never");
    await client.request("ABORT", transaction);
    assert.deepEqual(await s.rest(subscription), []);
    await client.disconnect();
    assert.equal((await (await s.subscribe(s.queue)).next()).text, "0");
  });

  scenario("two on one connection are apart, and a name can be used again", EVERYWHERE, async (s) => {
    const client = await s.connect();
    const begin = (transaction, body) => {
      client.frame("BEGIN", { transaction });
      client.frame("SEND", { destination: s.queue, transaction }, body);
    };
    begin("x", "aborted");
    begin("y", "first");
    client.frame("ABORT", { transaction: "x" });
    begin("x", "second");
    await client.request("COMMIT", { transaction: "y" });
    await client.request("COMMIT", { transaction: "x" });
    assert.deepEqual(await (await s.subscribe(s.queue)).texts(2), ["first", "second"]);
  });

  scenario("a NACK waits for COMMIT", LIKE_RABBITMQ, async (s) => {
    const { subscription, client, messages } = await hold(s, 1);
    client.frame("BEGIN", transaction);
    client.frame("NACK", { ...client.ackHeaders(messages[0]), ...transaction });
    assert.deepEqual(await s.rest(subscription), []);
    await client.request("COMMIT", transaction);
    assert.equal((await subscription.next()).text, "0");
  });

  scenario("one that a full queue refuses has no effect anywhere", MANTOU_ONLY, async (s) => {
    const full = `${s.queue}.full`;
    await s.send(full, "only", { "x-max-length": 1, "x-overflow": "reject-publish" });
    const { client, messages } = await hold(s, 1);
    client.frame("BEGIN", transaction);
    client.frame("ACK", { ...client.ackHeaders(messages[0]), ...transaction });
    for (const destination of [s.queue, full]) client.frame("SEND", { destination, ...transaction }, "never");
    await assert.rejects(client.request("COMMIT", transaction), { code: "full" });
    await client.closed;
    assert.deepEqual(await s.drain(s.queue), ["0"]);
  });

  for (const command of ["COMMIT", "ABORT", "SEND"]) {
    scenario(`${command} with an unknown one is an ERROR`, EVERYWHERE, async (s) => {
      assert.match((await s.refusal(command, { destination: s.queue, transaction: "stranger" })).message, /stranger/);
    });
  }
});
