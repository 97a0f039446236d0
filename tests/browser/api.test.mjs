// The API on one broker. Each scenario runs in Chromium on IndexedDB, and in Node on the memory store.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Broker } from "mantou";
import WebSocket from "ws";
import { useBrowser } from "./harness.mjs";
import * as helpers from "./page/helpers.js";

const { codeOf, collect, drain, eventually, pause, publishAll, range, record } = helpers;
globalThis.WebSocket ??= WebSocket;
const newSite = useBrowser();

function scenario(name, run, expected) {
  test(`${name} (Node)`, async (t) => {
    const broker = await Broker.open({ name });
    t.after(() => broker.close());
    assert.deepEqual(await run(broker, name), expected);
  });
  test(`${name} (Chromium)`, async (t) => {
    const page = await (await newSite(t)).openTab();
    const quoted = JSON.stringify(name);
    assert.deepEqual(
      await page.evaluate(`Broker.open({ name: ${quoted} }).then((b) => (${run})(b, ${quoted}))`),
      expected,
    );
  });
}

scenario(
  "a topic reaches exactly those subscribed at the time",
  async (broker) => {
    await broker.publish("/topic/news.tea", "unheard");
    const [early, wide] = [await collect(broker, "/topic/news.tea"), await collect(broker, "/topic/news.>")];
    await broker.publish("/topic/news.tea", "first");
    await early.take(1);
    await early.close();
    const late = await collect(broker, "/topic/news.tea");
    await broker.publish("/topic/news.tea", "second");
    return [await wide.take(2), await late.take(1), early.texts];
  },
  [["first", "second"], ["second"], ["first"]],
);

scenario(
  "a queue keeps messages, and gives each to one consumer",
  async (broker) => {
    await publishAll(broker, "/queue/jobs", range(3));
    const first = await collect(broker, "/queue/jobs");
    const kept = [...(await first.take(3))];
    const second = await collect(broker, "/queue/jobs");
    await publishAll(broker, "/queue/jobs", range(10, 3));
    await eventually(() => first.texts.length + second.texts.length >= 13);
    return [kept, second.texts.length, [...first.texts, ...second.texts].sort((a, b) => a - b)];
  },
  [range(3), 5, range(13)],
);

scenario(
  "publishes keep the order of the calls, awaited or not, persistent or not",
  async (broker) => {
    for (const text of range(5000)) void broker.publish("/queue/order", text, { persistent: text % 3 > 0 });
    return drain(broker, "/queue/order");
  },
  range(5000),
);

scenario(
  "a durable subscription collects until it is removed",
  async (broker) => {
    const durable = { durable: "prices" };
    const subscription = await collect(broker, "/topic/prices", durable);
    const whileUsed = await codeOf(broker.unsubscribe("prices"));
    await subscription.close();
    await publishAll(broker, "/topic/prices", range(3));
    const missed = await drain(broker, "/topic/prices", durable);
    await broker.unsubscribe("prices");
    await broker.publish("/topic/prices", "not kept");
    return [
      whileUsed,
      missed,
      await codeOf(broker.unsubscribe("prices")),
      await drain(broker, "/topic/prices", durable),
    ];
  },
  ["in-use", range(3), "not-found", []],
);

scenario(
  "any bytes and any script arrive whole",
  async (broker) => {
    const destination = "/queue/馒头 a:b\\c/🥟";
    const bytes = Uint8Array.from({ length: 300_000 }, (_, index) => index % 256);
    const headers = { "键:\n": "值\r\n:\\c ", empty: "", count: 3, absent: undefined };
    const subscription = await collect(broker, destination);
    const published = broker.publish(destination, bytes, { headers });
    bytes.fill(0);
    await publishAll(broker, destination, [
      "\ufeffnul\0\n\n包",
      "",
      { buns: [1, "二"] },
      new Uint16Array([1, 258]).subarray(1),
    ]);
    await subscription.take(5);
    const [binary, text, empty, json, view] = subscription.messages;
    return {
      id: binary.id === (await published),
      destination: binary.destination,
      bytes: binary.body.buffer.byteLength === 300_000 && binary.body.every((byte, index) => byte === index % 256),
      headers: [binary.headers["键:\n"], binary.headers.empty, binary.headers.count, "absent" in binary.headers],
      bodies: [text.text(), empty.text(), json.json(), json.headers["content-type"], [...view.body]],
    };
  },
  {
    id: true,
    destination: "/queue/馒头 a:b\\c/🥟",
    bytes: true,
    headers: ["值\r\n:\\c ", "", "3", false],
    bodies: ["\ufeffnul\0\n\n包", "", { buns: [1, "二"] }, "application/json", [2, 1]],
  },
);

scenario(
  "a Blob or a File arrives whole and in its turn, and one that cannot be sent harms no other",
  async (broker) => {
    const subscription = await collect(broker, "/queue/photos");
    const unreadable = Object.assign(new Blob(["x"]), { arrayBuffer: () => Promise.reject(new Error("it was moved")) });
    const codes = await Promise.all(
      [
        broker.publish("/queue/photos", new File(["a\0", "包"], "a:b.jpg", { type: "image/jpeg" })),
        broker.publish("/queue/photos", "text"),
        broker.publish("/queue/photos", unreadable),
        broker.publish("/queue/photos", new Blob([new Uint8Array((16 << 20) + 1)])),
        broker.transaction((transaction) => transaction.publish("/queue/photos", new Blob([]))),
      ].map(codeOf),
    );
    await broker.publish("/queue/photos", new Blob(["own"], { type: "a/b" }), { headers: { "content-type": "c/d" } });
    await subscription.take(4);
    const about = (message) => [message.text(), message.headers["content-type"], message.headers.filename].join("|");
    return [codes, subscription.messages.map(about)];
  },
  [
    ["no error", "no error", "invalid", "too-large", "no error"],
    ["a\0包|image/jpeg|a:b.jpg", "text|text/plain|", "||", "own|c/d|"],
  ],
);

scenario(
  "what JSON would empty is refused wherever it is, and the rest is as in JSON",
  async (broker) => {
    class Price {
      #yuan = 3;
      get yuan() {
        return this.#yuan;
      }
    }
    class Ping {}
    class Order {
      bun = "taro";
      total() {}
    }
    const file = Object.assign(new File(["x"], "x.jpg"), { path: "./x.jpg" });
    const opaque = [new FormData(), new URLSearchParams("a=1"), new Set([1]), new Error("x"), /x/, new Price()];
    const nested = [...opaque, file, new ArrayBuffer(1), Promise.resolve()].map((value) => ({ list: [{ value }] }));
    const refusals = await Promise.all([...opaque, ...nested].map((body) => codeOf(broker.publish("/queue/q", body))));
    const why = await broker.publish("/queue/q", { photo: file }).catch((error) => error.message);
    await publishAll(broker, "/queue/q", [
      { absent: undefined, list: [undefined], empty: {}, bare: Object.create(null), boxed: Object(1) },
      { at: new Date(0), own: Object.assign(new Map(), { toJSON: () => "map" }), ping: new Ping(), order: new Order() },
    ]);
    return [[...new Set(refusals)], why.endsWith('the File in "photo"'), await drain(broker, "/queue/q")];
  },
  [
    ["invalid"],
    true,
    [
      '{"list":[null],"empty":{},"bare":{},"boxed":1}',
      '{"at":"1970-01-01T00:00:00.000Z","own":"map","ping":{},"order":{"bun":"taro"}}',
    ],
  ],
);

scenario(
  "a refused call says why, and harms no other",
  async (broker) => {
    const subscription = await collect(broker, "/queue/q");
    const tooLarge = broker.publish("/queue/q", new Uint8Array((16 << 20) + 1));
    const codes = await Promise.all(
      [
        tooLarge,
        broker.publish("/queue/q", "1"),
        broker.publish("/nowhere/q", "x"),
        broker.publish("/queue/q", undefined),
        broker.publish("/queue/q", new Map([["x", 1]])),
        broker.publish("/queue/q", "x", { headers: { a: "\0" } }),
        broker.publish("/queue/q", "x", { headers: { a: "x".repeat(100_000) } }),
        broker.publish("/queue/q", "x", { headers: { priority: "high" } }),
        broker.subscribe("/queue/q", () => {}, { selector: "a ==" }),
        broker.subscribe("/queue/q", () => {}, { concurrency: 0 }),
        broker.publish("/queue/q", "2"),
      ].map(codeOf),
    );
    return [codes, await tooLarge.catch((error) => /16 MiB|16777216/.test(error.message)), await subscription.take(2)];
  },
  [
    [
      "too-large",
      "no error",
      "invalid",
      "invalid",
      "invalid",
      "invalid",
      "too-large",
      "invalid",
      "invalid",
      "invalid",
      "no error",
    ],
    true,
    ["1", "2"],
  ],
);

scenario(
  "a refused publish makes no handler run twice, whether it acks alone or in a transaction",
  async (broker) => {
    const seen = [];
    await publishAll(broker, "/queue/in", range(20));
    const handler = async (message) => {
      seen.push(message.text());
      void broker.publish("/queue/out", "stored first");
      broker.publish("/nowhere/q", "x").catch(() => {});
      if (message.text() % 2 === 0) await broker.transaction((transaction) => transaction.ack(message));
    };
    const subscription = await broker.subscribe("/queue/in", handler);
    await eventually(() => seen.includes("19"));
    await broker.publish("/queue/in", "20");
    await eventually(() => seen.includes("20"));
    await subscription.close();
    return [seen, (await drain(broker, "/queue/in")).filter((text) => text !== "20")];
  },
  [range(21), []],
);

scenario(
  "a handler runs for one message at a time, unless concurrency says more",
  async (broker) => {
    const peaks = [];
    for (const concurrency of [undefined, 3]) {
      let [running, peak, done] = [0, 0, 0];
      await publishAll(broker, `/queue/${concurrency}`, range(9));
      await broker.subscribe(
        `/queue/${concurrency}`,
        async () => {
          peak = Math.max(peak, ++running);
          await eventually(() => peak >= (concurrency ?? 1));
          await pause(2);
          running--;
          done++;
        },
        { concurrency },
      );
      peaks.push(await eventually(() => done === 9 && peak));
    }
    return peaks;
  },
  [1, 3],
);

scenario(
  "a handler that throws gets the message again",
  async (broker) => {
    const [errors, seen] = [record(broker, "error"), []];
    await broker.subscribe("/queue/flaky", (message) => {
      if (seen.push(message.redelivered) === 1) throw new Error("not yet");
    });
    await broker.publish("/queue/flaky", "x");
    await eventually(() => seen.length === 2);
    return [seen, errors.map((error) => [error.code, error.cause.message])];
  },
  [[false, true], [["handler", "not yet"]]],
);

scenario(
  "close keeps the acks of finished handlers, and gives the rest back in order",
  async (broker) => {
    await publishAll(broker, "/queue/work", range(5));
    await new Promise((resolve) => {
      const subscribed = broker.subscribe("/queue/work", async (message) => {
        if (message.text() === "1") resolve(subscribed.then((subscription) => subscription.close()));
        if (message.text() === "2") await new Promise(() => {});
      });
    });
    return drain(broker, "/queue/work");
  },
  ["2", "3", "4"],
);

scenario(
  "manual acks, and dead letters that are retried or discarded",
  async (broker) => {
    const ids = await publishAll(broker, "/queue/sales", ["good", "retried", "discarded", "open"], {
      headers: { till: 7 },
    });
    const subscription = await collect(broker, "/queue/sales", { ack: "manual" });
    await subscription.take(4);
    await subscription.messages[0].ack();
    for (const message of subscription.messages.slice(1, 3)) await message.nack({ requeue: false });
    await subscription.close();
    const dead = await broker.deadLetters();
    await broker.retryDeadLetter(ids[1]);
    await broker.discardDeadLetter(ids[2]);
    return [
      dead.map((letter) => [ids.indexOf(letter.id), letter.destination, letter.headers.till, letter.reason !== ""]),
      await codeOf(broker.retryDeadLetter(ids[2])),
      await broker.deadLetters(),
      await drain(broker, "/queue/sales"),
    ];
  },
  [
    [
      [1, "/queue/sales", "7", true],
      [2, "/queue/sales", "7", true],
    ],
    "not-found",
    [],
    ["open", "retried"],
  ],
);

scenario(
  "for await acks as it goes, and ends on break or abort",
  async (broker) => {
    await publishAll(broker, "/queue/stream", range(4));
    const seen = [];
    for await (const message of await broker.subscribe("/queue/stream")) {
      if (seen.push(message.text()) === 2) break;
    }
    const controller = new AbortController();
    for await (const message of await broker.subscribe("/queue/stream", { signal: controller.signal })) {
      if (seen.push(message.text()) === 4) controller.abort();
    }
    const late = await broker.subscribe("/queue/stream", { signal: controller.signal }).catch((error) => error.name);
    return [seen, late, await drain(broker, "/queue/stream")];
  },
  [["0", "1", "1", "2"], "AbortError", ["3"]],
);

scenario(
  "a transaction happens whole or not at all",
  async (broker) => {
    await broker.publish("/queue/in", "x");
    const input = await collect(broker, "/queue/in", { ack: "manual" });
    await input.take(1);
    const move = (text, finish) =>
      broker.transaction((transaction) => {
        transaction.ack(input.messages[0]);
        transaction.publish("/queue/out", text);
        return finish(transaction);
      });
    const outcomes = [
      await move("thrown", () => Promise.reject(new Error("no"))).catch((error) => error.message),
      await codeOf(move("refused", (transaction) => transaction.publish("/nowhere/q", "x"))),
      await move("kept", () => "done"),
    ];
    await input.close();
    return [outcomes, await drain(broker, "/queue/in"), await drain(broker, "/queue/out")];
  },
  [["no", "invalid", "done"], [], ["kept"]],
);

scenario(
  "requests get their own replies, or time out",
  async (broker) => {
    await broker.subscribe("/queue/double", (message) => message.reply(2 * message.json()));
    const replies = await Promise.all([1, 2, 3].map((number) => broker.request("/queue/double", number)));
    return [replies.map((reply) => reply.json()), await codeOf(broker.request("/queue/nobody", "", { timeout: 10 }))];
  },
  [[2, 4, 6], "timeout"],
);

scenario(
  "close waits for publishes, and an upstream cannot be added to a broker that is running",
  async (broker, name) => {
    const second = await Broker.open({ name });
    const other = await codeOf(Broker.open({ name, upstream: { url: "ws://localhost:1/ws" } }));
    const published = second.publish("/queue/q", "last");
    await second.close();
    const afterwards = [second.publish("/queue/q", "x"), second.subscribe("/queue/q"), second.status()].map(codeOf);
    return [other, await codeOf(published), await Promise.all(afterwards), await drain(broker, "/queue/q")];
  },
  ["conflict", "no error", ["closed", "closed", "closed"], ["last"]],
);

scenario(
  "wipe deletes everything, and closes the broker for all who have it open",
  async (broker, name) => {
    const second = await Broker.open({ name });
    const errors = record(second, "error");
    await broker.publish("/queue/secret", "x");
    await broker.wipe();
    await eventually(() => errors.length > 0);
    const fresh = await Broker.open({ name });
    const left = await drain(fresh, "/queue/secret");
    await fresh.close();
    return [await codeOf(broker.status()), await codeOf(second.publish("/queue/q", "x")), left];
  },
  ["closed", "closed", []],
);

scenario(
  "bad options are refused with their cause",
  async (broker) => {
    const messageOf = (options) => Broker.open(options).catch((error) => `${error.code}: ${error.message}`);
    const { link, outbox } = await broker.status();
    return [
      link,
      outbox,
      await messageOf({ name: "" }),
      await messageOf({ upstream: { url: "tcp://localhost:61613" } }),
    ];
  },
  [
    "none",
    0,
    "invalid: name must be a non-empty string",
    'invalid: upstream.url must start with ws:// or wss://: "tcp://localhost:61613"',
  ],
);
