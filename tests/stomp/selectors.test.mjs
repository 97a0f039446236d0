import assert from "node:assert/strict";
import { numbers } from "../support/index.mjs";
import { LIKE_ACTIVEMQ, MANTOU_ONLY } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, scenario, scenarios } from "./scenario.mjs";

const MESSAGES = {
  tea: { kind: "green tea", n: 10, price: 2.5, fresh: true, priority: 7, type: "drink", "correlation-id": "c1" },
  rice: { kind: "rice_100%", n: 9, price: -1, fresh: false, "x-origin": "it's far" },
  bare: {},
};

const SELECTIONS = [
  ["kind = 'green tea'", "tea"],
  ["kind <> 'green tea'", "rice"],
  ["NOT (kind = 'green tea')", "rice"],
  ["kind = 'GREEN TEA'", ""],
  ["n > 9", "tea"],
  ["n <= 9", "rice"],
  ["n = '10'", "tea"],
  ["price < 0.5", "rice"],
  ["n BETWEEN 9 AND 10", "tea rice"],
  ["n NOT BETWEEN 1 AND 9", "tea"],
  ["fresh = TRUE", "tea"],
  ["kind IN ('green tea', 'coffee')", "tea"],
  ["kind NOT IN ('green tea', 'coffee')", "rice"],
  ["kind LIKE 'gr__n%'", "tea"],
  ["kind NOT LIKE '%tea'", "rice"],
  ["kind LIKE '%!_100!%' ESCAPE '!'", "rice"],
  ["kind IS NULL", "bare"],
  ["kind is not null and n > 9 or kind is null", "tea bare"],
  ["missing = 1 OR n = 9", "rice"],
  ["NOT (missing = 1 AND n = 9)", "tea"],
  ["JMSPriority = 4", "rice bare"],
  ["JMSPriority > 4 AND JMSType = 'drink' AND JMSCorrelationID = 'c1'", "tea"],
  ["JMSTimestamp > 0", "tea rice bare"],
  ["n * 2 = 20", "tea", MANTOU_ONLY],
  [`"x-origin" = 'it''s far'`, "rice", MANTOU_ONLY],
];

scenarios("selectors", () => {
  for (const [selector, expected, options = LIKE_ACTIVEMQ] of SELECTIONS) {
    scenario(`${selector} selects ${expected || "nothing"}`, options, async (s) => {
      const subscription = await s.subscribe(s.topic, { selector: `(${selector}) OR last = 'yes'` });
      for (const [body, headers] of Object.entries(MESSAGES)) await s.send(s.topic, body, headers);
      assert.equal((await s.rest(subscription, s.topic, { last: "yes" })).join(" "), expected);
    });
  }

  const parity = (i) => ({ parity: i % 2 ? "odd" : "even", ...PERSISTENT });
  const ODD = { selector: "parity = 'odd'" };

  lastingScenario("on a queue, what is not selected stays, in order", LIKE_ACTIVEMQ, async (s) => {
    await s.send(s.queue, numbers(6), parity);
    await s.interlude();
    const odd = await s.subscribe(s.queue, { ...ODD, ack: "client" });
    const messages = await odd.take(3);
    await odd.client.ack(messages[2]);
    await s.interlude();
    assert.deepEqual(await s.drain(s.queue), ["0", "2", "4"]);
  });

  scenario("what one consumer gives back reaches another that selects it", LIKE_ACTIVEMQ, async (s) => {
    const all = await s.subscribe(s.queue, INDIVIDUAL);
    await s.send(s.queue, numbers(4), parity);
    await all.take(4);
    const odd = await s.subscribe(s.queue, ODD);
    await all.client.disconnect();
    assert.deepEqual(await odd.texts(2), ["1", "3"]);
  });

  lastingScenario("a durable subscription keeps only what it selects", LIKE_ACTIVEMQ, async (s) => {
    const attach = () => s.subscribe(s.topic, { ...ODD, "activemq.subscriptionName": "odd" }, { "client-id": s.id });
    await attach();
    await s.interlude();
    await s.send(s.topic, numbers(6), parity);
    await s.interlude();
    assert.deepEqual(await s.rest(await attach(), s.topic, parity(1)), ["1", "3", "5"]);
  });

  scenario("an empty one selects everything", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "any");
    assert.deepEqual(await s.rest(await s.subscribe(s.queue, { selector: "" })), ["any"]);
  });

  scenario("bad syntax is an ERROR that quotes it", LIKE_ACTIVEMQ, async (s) => {
    assert.match(
      (await s.refusal("SUBSCRIBE", { destination: s.queue, id: "1", selector: "n = = 1" })).message,
      /n = = 1/,
    );
  });

  scenario("length and nesting have limits", MANTOU_ONLY, async (s) => {
    const [long, deep] = [`a = '${"x".repeat(20_000)}'`, `${"(".repeat(5000)}a = 1${")".repeat(5000)}`];
    await assert.rejects(s.subscribe(s.queue, { selector: long }), /limit of 16 KiB/);
    await assert.rejects(s.subscribe(s.queue, { selector: deep }), /limit of 64/);
  });

  scenario("a LIKE that would take a backtracking matcher for ever is answered", MANTOU_ONLY, async (s) => {
    const subscription = await s.subscribe(s.topic, { selector: `word LIKE '${"%a".repeat(200)}%b'` });
    await s.send(s.topic, "no b", { word: "a".repeat(30_000) });
    assert.deepEqual(await s.rest(subscription, s.topic, { word: `${"a".repeat(200)}b` }), []);
  });
});
