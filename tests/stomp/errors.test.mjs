import assert from "node:assert/strict";
import { assertHeaders, LIKE_ACTIVEMQ, MANTOU_ONLY, scenario, scenarios } from "./scenario.mjs";

const NUMBER = /number|milliseconds/;

// A command, the header that is wrong in it, and what its ERROR must offer instead.
const MISTAKES = [
  ["SEND", { destination: "/app/hello" }, /\/queue\/.*\/topic\//],
  ["SEND", { destination: "/queue/" }, /name/],
  ["SEND", { priority: "high" }, NUMBER],
  ["SEND", { priority: "-1" }, NUMBER],
  ["SEND", { persistent: "maybe" }, /true.*false/],
  ["SEND", { expires: "tomorrow" }, NUMBER],
  ["SEND", { expiration: "1.5" }, NUMBER],
  ["SEND", { expiration: "99999999999999999999999" }, NUMBER],
  ["SEND", { AMQ_SCHEDULED_DELAY: "5s" }, NUMBER],
  ["SEND", { AMQ_SCHEDULED_PERIOD: "-7" }, NUMBER],
  ["SEND", { AMQ_SCHEDULED_REPEAT: "often" }, NUMBER],
  ["SEND", { "producer-seq": "first", "producer-id": "till" }, NUMBER],
  ["SEND", { "x-message-ttl": "soon" }, NUMBER],
  ["SEND", { "x-max-length": "-3" }, NUMBER],
  ["SEND", { "x-max-priority": "256" }, /255/],
  ["SEND", { "x-overflow": "explode" }, /reject-publish/],
  ["SUBSCRIBE", { destination: "/user/queue/errors" }, /\/queue\/.*\/topic\//],
  ["SUBSCRIBE", { ack: "manual" }, /auto.*client.*client-individual/],
  ["SUBSCRIBE", { "prefetch-count": "many" }, NUMBER],
  ["SUBSCRIBE", { "activemq.prefetchSize": "1e3" }, NUMBER],
  ["SUBSCRIBE", { "x-expires": "never" }, NUMBER],
  ["SUBSCRIBE", { browser: "please" }, /true.*false/],
  ["SUBSCRIBE", { selector: "colour == 'red'" }, /AND, OR, NOT/],
  ["SUBSCRIBE", { selector: "colour = 'red" }, /quote/],
];

scenarios("an ERROR", () => {
  for (const [command, headers, allowed] of MISTAKES) {
    const [[name, value]] = Object.entries(headers);
    scenario(`for ${command} with ${name}:${value} quotes it and says what is allowed`, MANTOU_ONLY, async (s) => {
      const { headers: error } = await s.refusal(command, { destination: s.queue, id: "1", ...headers });
      assert.ok(error.message.includes(name) && error.message.includes(value), error.message);
      assert.match(error.message, allowed);
      assert.deepEqual([error.code, error.retry], ["invalid", "false"]);
      assert.deepEqual(await s.drain(s.queue), []);
    });
  }

  const INCOMPLETE = [
    ["SEND", {}, "destination"],
    ["SEND", { destination: "/queue/a", "producer-id": "till" }, "producer-seq"],
    ["SEND", { destination: "/queue/a", "producer-seq": 1 }, "producer-id"],
    ["SUBSCRIBE", { id: "1" }, "destination"],
    ["UNSUBSCRIBE", {}, "id"],
    ["ACK", {}, "id"],
    ["BEGIN", {}, "transaction"],
  ];
  for (const [command, headers, missing] of INCOMPLETE) {
    scenario(`for ${command} with no ${missing} names that header`, MANTOU_ONLY, async (s) => {
      assert.match((await s.refusal(command, headers)).headers.message, new RegExp(`\\b${missing}\\b`));
    });
  }

  scenario("for a bad heart-beat quotes it", MANTOU_ONLY, async (s) => {
    await assert.rejects(s.connect({ "heart-beat": "often" }), /often/);
  });

  scenario("for a subscription id or a transaction in use names it", MANTOU_ONLY, async (s) => {
    const client = await s.connect({ errors: "recoverable" });
    for (const [command, headers] of [
      ["SUBSCRIBE", { destination: s.topic, id: "twice" }],
      ["BEGIN", { transaction: "twice" }],
    ]) {
      await client.request(command, headers);
      await assert.rejects(client.request(command, headers), /twice/);
    }
  });

  scenario("carries the receipt of its frame", LIKE_ACTIVEMQ, async (s) => {
    assertHeaders(await s.refusal("COMMIT", { transaction: "unknown", receipt: "r" }), { "receipt-id": "r" });
  });

  scenario(
    "follows the receipts of earlier frames, then closes, and later frames have no effect",
    MANTOU_ONLY,
    async (s) => {
      const client = await s.connect();
      client.frame("SEND", { destination: s.queue, receipt: "before" }, "before");
      client.frame("SEND", { destination: "/nowhere/x", receipt: "bad" });
      client.frame("SEND", { destination: s.queue, receipt: "after" }, "after");
      await client.closed;
      const answers = client.frames.map(({ command, headers }) => [command, headers["receipt-id"], headers.fatal]);
      assert.deepEqual(answers, [
        ["RECEIPT", "before", undefined],
        ["ERROR", "bad", "true"],
      ]);
      assert.deepEqual(await s.drain(s.queue), ["before"]);
    },
  );

  scenario(
    "with errors:recoverable leaves the connection and its subscriptions as they were",
    MANTOU_ONLY,
    async (s) => {
      const subscription = await s.subscribe(s.topic, {}, { errors: "recoverable" });
      const error = await s.refusal(
        "SUBSCRIBE",
        { destination: "/exchange/missing/key", id: "x" },
        "",
        subscription.client,
      );
      assertHeaders(error, { code: "not-found", retry: "false", fatal: undefined });
      await subscription.client.subscribe(s.queue, { id: "x" });
      assert.deepEqual(await s.rest(subscription), []);
    },
  );
});
