import assert from "node:assert/strict";
import { assertHeaders, LIKE_RABBITMQ, MANTOU_ONLY, withConfig } from "./scenario.mjs";
import { lastingScenario, PERSISTENT, scenario, scenarios } from "./scenario.mjs";

const exchange = (name, kind) => `[[exchange]]\nname = "${name}"\ntype = "${kind}"\n`;
const binding = (name, key, queue) => `[[binding]]\nexchange = "${name}"\nkey = "${key}"\nqueue = "/queue/${queue}"\n`;

scenarios("the default exchanges", () => {
  scenario("amq.topic is the topics", LIKE_RABBITMQ, async (s) => {
    const viaExchange = `/exchange/amq.topic/${s.id}`;
    const both = [await s.subscribe(`${viaExchange}.*`), await s.subscribe(`${s.topic}.*`)];
    await s.send(`${s.topic}.a`, "a");
    await s.send(`${viaExchange}.b`, "b");
    for (const subscription of both) {
      for (const word of "ab") assertHeaders(await subscription.next(), { destination: `${s.topic}.${word}` });
    }
  });

  scenario("amq.direct gives a copy to each subscriber of an equal key", LIKE_RABBITMQ, async (s) => {
    const destination = `/exchange/amq.direct/${s.id}.a`;
    const equal = [await s.subscribe(destination), await s.subscribe(destination)];
    const starred = await s.subscribe(`/exchange/amq.direct/${s.id}.*`);
    await s.send(destination, "routed");
    for (const subscription of equal) assertHeaders(await subscription.next(), { destination });
    assert.deepEqual(await s.rest(starred), []);
  });

  scenario("amq.fanout ignores the key, which is optional", LIKE_RABBITMQ, async (s) => {
    const both = [await s.subscribe("/exchange/amq.fanout"), await s.subscribe("/exchange/amq.fanout/one")];
    await s.send("/exchange/amq.fanout/other", "keyed");
    await s.send("/exchange/amq.fanout", "keyless");
    for (const subscription of both) assert.deepEqual(await subscription.texts(2), ["keyed", "keyless"]);
  });

  for (const command of ["SEND", "SUBSCRIBE"]) {
    scenario(`${command} to an unknown exchange is an ERROR`, LIKE_RABBITMQ, async (s) => {
      assert.match((await s.refusal(command, { destination: "/exchange/missing/key", id: "1" })).message, /missing/);
    });
  }

  for (const [spelling, named] of [
    ["id", false],
    ["x-queue-name", true],
  ]) {
    lastingScenario(`a subscription to an exchange can be durable, by ${spelling}`, LIKE_RABBITMQ, async (s) => {
      const destination = `/exchange/amq.direct/${s.id}`;
      const durable = {
        durable: true,
        "auto-delete": false,
        exclusive: false,
        id: "d",
        "x-queue-name": named ? s.id : undefined,
      };
      await s.subscribe(destination, durable);
      await s.interlude();
      await s.send(destination, "missed", PERSISTENT);
      await s.interlude();
      assert.deepEqual(await s.rest(await s.subscribe(destination, durable)), ["missed"]);
    });
  }
});

scenarios("exchanges and bindings in the config file", () => {
  const KEYS = ["eu.tea", "eu.rice", "us.tea", "eu"];
  const ROUTES = [
    ["direct", { one: ["eu.tea"], two: ["eu.*", "us.tea", "eu"] }, { one: ["eu.tea"], two: ["us.tea", "eu"] }],
    ["fanout", { one: [""], two: ["a", "b"] }, { one: KEYS, two: KEYS }],
    [
      "topic",
      { one: ["*.tea"], two: ["eu.#", "eu.*"] },
      { one: ["eu.tea", "us.tea"], two: ["eu.tea", "eu.rice", "eu"] },
    ],
  ];
  for (const [kind, keysByQueue, expected] of ROUTES) {
    const bindings = Object.entries(keysByQueue).flatMap(([queue, keys]) =>
      keys.map((key) => binding("shop", key, queue)),
    );
    lastingScenario(
      `a ${kind} exchange gives each bound queue one copy`,
      withConfig(exchange("shop", kind) + bindings.join("")),
      async (s) => {
        for (const key of KEYS) await s.send(`/exchange/shop/${key}`, key);
        await s.interlude();
        assert.deepEqual({ one: await s.drain("/queue/one"), two: await s.drain("/queue/two") }, expected);
      },
    );
  }

  scenario(
    "a binding to amq.topic copies topics to a queue",
    withConfig(binding("amq.topic", "prices.#", "audit")),
    async (s) => {
      await s.send("/topic/prices.tea", "copied");
      await s.send("/topic/news", "not copied");
      assert.deepEqual(await s.drain("/queue/audit"), ["copied"]);
    },
  );

  scenario(
    "a binding taken out of the file routes no more",
    withConfig(binding("amq.direct", "key", "bound")),
    async (s) => {
      await s.send("/exchange/amq.direct/key", "routed");
      await s.crash({ config: "" });
      await s.send("/exchange/amq.direct/key", "not routed");
      assert.deepEqual(await s.drain("/queue/bound"), ["routed"]);
    },
  );
});

scenarios("a SEND that routes nowhere", () => {
  scenario("gets its receipt", LIKE_RABBITMQ, async (s) => {
    assert.equal((await (await s.connect()).send(`/exchange/amq.direct/${s.id}`)).command, "RECEIPT");
  });

  scenario("is an ERROR with mandatory:true", MANTOU_ONLY, async (s) => {
    const client = await s.connect({ errors: "recoverable" });
    for (const destination of ["/exchange/amq.direct/key", s.topic]) {
      await assert.rejects(client.send(destination, "", { mandatory: true }), {
        code: "unroutable",
        message: new RegExp(destination),
      });
      const subscription = await s.subscribe(destination);
      await client.send(destination, "heard", { mandatory: true });
      assert.equal((await subscription.next()).text, "heard");
    }
  });
});
