import assert from "node:assert/strict";
import { sleep } from "../support/index.mjs";
import { lastingScenario, MANTOU_ONLY, scenario, scenarios } from "./scenario.mjs";

const numbered = (sequence, producer = "till") => ({ "producer-id": producer, "producer-seq": sequence });
const sendNumbers = (stage, destination, sequences, producer) =>
  stage.send(destination, sequences.map(String), (i) => numbered(sequences[i], producer));

scenarios("de-duplication", () => {
  lastingScenario(
    "a resend gets its receipt and is dropped, even after the first was consumed",
    MANTOU_ONLY,
    async (s) => {
      await sendNumbers(s, s.queue, [0, 1, 1, 5]);
      await s.interlude();
      await sendNumbers(s, s.queue, [1, 5, 6]);
      assert.deepEqual(await s.drain(s.queue), ["0", "1", "5", "6"]);
      await s.interlude();
      await sendNumbers(s, s.queue, [6, 2n ** 64n - 2n]);
      assert.deepEqual(await s.drain(s.queue), ["18446744073709551614"]);
    },
  );

  scenario("each producer and destination counts for itself", MANTOU_ONLY, async (s) => {
    await sendNumbers(s, s.queue, [7]);
    await sendNumbers(s, s.queue, [1], "another till");
    await sendNumbers(s, `${s.queue}.other`, [1]);
    assert.deepEqual([await s.drain(s.queue), await s.drain(`${s.queue}.other`)], [["7", "1"], ["1"]]);
  });

  lastingScenario("a topic that nobody heard still counts", MANTOU_ONLY, async (s) => {
    await sendNumbers(s, s.topic, [1]);
    await s.interlude();
    const subscription = await s.subscribe(s.topic);
    await sendNumbers(s, s.topic, [1, 2]);
    assert.deepEqual(await s.rest(subscription), ["2"]);
  });

  scenario("a number counts once its transaction commits", MANTOU_ONLY, async (s) => {
    const client = await s.connect();
    for (const end of ["ABORT", "COMMIT", "COMMIT"]) {
      client.frame("BEGIN", { transaction: "t" });
      for (let i = 0; i < 2; i++) client.frame("SEND", { destination: s.queue, transaction: "t", ...numbered(1) }, end);
      await client.request(end, { transaction: "t" });
    }
    assert.deepEqual(await s.drain(s.queue), ["COMMIT"]);
  });

  scenario("after a refusal, later numbers wait for a resend or a skip", MANTOU_ONLY, async (s) => {
    const client = await s.connect({ errors: "recoverable" });
    const send = (sequence, headers) => client.send(s.queue, `${sequence}`, { ...numbered(sequence), ...headers });
    await assert.rejects(send(1, { priority: "high" }), { code: "invalid" });
    await assert.rejects(send(2), { code: "out-of-order" });
    await Promise.all([send(1), send(2)]);
    await assert.rejects(send(3, { priority: "high" }), { code: "invalid" });
    await send(4, { "producer-skip": true });
    assert.deepEqual(await s.drain(s.queue), ["1", "2", "4"]);
  });

  scenario("producer-expires shortens the memory of an id", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "first", { ...numbered(1), "producer-expires": 50 });
    await sleep(1500);
    await s.send(s.queue, "second", numbered(1));
    assert.deepEqual(await s.drain(s.queue), ["first", "second"]);
  });
});
