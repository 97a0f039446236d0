// `mantou store export` and `import`.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { startAdmin } from "../admin/support.mjs";
import { freePort, mantou, mantouBin, numbers, startBroker, tempDir, until } from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { drain, drainTexts, startOn, tool } from "./brokers.mjs";
import { startPostgres } from "./postgres.mjs";

let cluster;
before(async () => (cluster = await startPostgres()));
after(() => cluster.stop());

const BINARY = Buffer.of(0, 255, 10, 128);
const HEADING = '{"mantou_export":{"version":1}}';
const durable = (name) => ({ "durable-subscription-name": name, ack: "client-individual" });
const parse = (text) => text.trim().split("\n").map((line) => JSON.parse(line));
const messagesOf = (text) => parse(text).flatMap((line) => line.message ?? []);

async function subscribeAs(broker, name, destination, headers) {
  return (await broker.connect({ "client-id": name })).subscribe(destination, { ...durable(name), ...headers });
}

/** Leaves a little of everything in a broker. Resolves with the id of the first message of /queue/orders. */
async function fill(broker) {
  const client = await broker.connect();
  await client.send("/topic/prices.tea", "retained", { "ActiveMQ.Retain": true });
  await client.sendAll("/queue/orders", ["acked", "nacked", "", "馒头\n\"x\""], { "a:b": "c\\d\ne", "content-type": "text/plain" });
  await client.send("/queue/orders", BINARY, { "producer-id": "p", "producer-seq": 7 });
  client.write(Buffer.from("SEND\ndestination:/queue/latin\nname:caf\xe9\nname:again\n\n\0", "latin1"));
  await client.sendAll("/queue/ranked", ["low", "high"], (i) => ({ "x-max-priority": 9, priority: 1 + 7 * i }));
  await client.send("/queue/later", "in a day", { AMQ_SCHEDULED_DELAY: 86_400_000 });
  await client.send("/queue/upstream", "outgoing");
  await broker.api("PUT", "exchanges/colours", { kind: "direct" });
  await broker.api("POST", "exchanges/colours/bindings", { queue: "bound", key: "red" });

  const ann = await subscribeAs(broker, "ann", "/topic/prices.>");
  const away = [
    await subscribeAs(broker, "bob", "/topic/prices.>"),
    await subscribeAs(broker, "cat", "/topic/prices.>", { selector: "n > 1" }),
    await subscribeAs(broker, "dan", "/topic/prices.tea", { "activemq.retroactive": true }),
  ];
  for (const subscription of away) await subscription.client.disconnect();
  await client.sendAll("/topic/prices.tea", ["tea 0", "tea 1", "tea 2"], (n) => ({ n }));
  await ann.client.ack((await ann.take(3))[1]);
  await ann.client.disconnect();

  const orders = await client.subscribe("/queue/orders", { ack: "client-individual", "prefetch-count": 2 });
  const [acked, nacked] = await orders.take(2);
  await client.ack(acked);
  await client.nack(nacked);
  await client.disconnect();
  return nacked.headers["message-id"];
}

async function assertFilled(broker, firstId) {
  const client = await broker.connect();
  await client.send("/queue/orders", "a duplicate", { "producer-id": "p", "producer-seq": 7 });
  const orders = await drain(broker, "/queue/orders");
  assert.deepEqual(orders.map(({ body }) => body), ["nacked", "", "馒头\n\"x\"", BINARY].map((body) => Buffer.from(body)));
  const { headers } = orders[0];
  assert.deepEqual([headers["a:b"], headers["message-id"], headers.redelivered], ["c\\d\ne", firstId, "true"]);
  await client.send("/queue/ranked", "middle", { priority: 5 });
  assert.deepEqual(await (await client.subscribe("/queue/ranked")).texts(3), ["high", "middle", "low"]);
  await client.send("/exchange/colours/red", "routed");
  assert.deepEqual(await drainTexts(broker, "/queue/bound"), ["routed"]);
  assert.deepEqual(await drainTexts(broker, "/queue/later"), []);
  assert.equal((await (await client.subscribe("/topic/prices.tea", { "activemq.retroactive": true })).next()).text, "retained");

  await client.send("/topic/prices.tea", "new", { n: 9 });
  const expected = [
    ["ann", "/topic/prices.>", {}, ["tea 0", "tea 2"]],
    ["bob", "/topic/prices.>", {}, ["tea 0", "tea 1", "tea 2"]],
    ["cat", "/topic/prices.>", { selector: "n > 1" }, ["tea 2"]],
    ["dan", "/topic/prices.tea", {}, ["retained", "tea 0", "tea 1", "tea 2"]],
  ];
  for (const [name, topic, more, texts] of expected) {
    assert.deepEqual(await (await subscribeAs(broker, name, topic, more)).texts(texts.length + 1), [...texts, "new"], name);
  }
}

test("everything survives a move from files to PostgreSQL and back, under a new store id", async (t) => {
  const hubPort = await freePort();
  const config = `[[upstream]]\nname = "hub"\nurl = "tcp://127.0.0.1:${hubPort}"\nshare = ["/queue/upstream"]`;
  const source = await startAdmin(t, { config });
  const firstId = await fill(source);
  const sourceId = (await source.connect()).connected["store-id"];
  const first = await tool(["export", "--data-dir", source.dataDir]);
  assert.equal(first.split('"body":"tea 2"').length - 1, 1, "a topic message is there once, as text");
  await source.stop();

  const { url } = await cluster.database();
  await tool(["import", "--store", url], { input: first });
  const middle = await startOn(t, url, { config });
  const second = await tool(["export", "--store", url]);
  const withoutFeedIds = (text) => messagesOf(text).map(({ feeds = {}, ...rest }) => [Object.values(feeds).sort(), rest]);
  assert.deepEqual(withoutFeedIds(second), withoutFeedIds(first));
  assert.ok(messagesOf(second).some((message) => message.delay && message.body === "in a day"));
  assert.ok(messagesOf(second).some((message) => message.headers_base64));
  await middle.stop();

  const dataDir = join(tempDir(), "new");
  await tool(["import", "--data-dir", dataDir], { input: second });
  assert.match(await tool(["check", "--data-dir", dataDir]), /is sound/);
  const hub = await startBroker({ t });
  const copy = await startBroker({ t, dataDir, config: config.replace(hubPort, hub.stompPort) });
  assert.notEqual((await copy.connect()).connected["store-id"], sourceId);
  await assertFilled(copy, firstId);
  assert.equal((await (await (await hub.connect()).subscribe("/queue/upstream")).next()).text, "outgoing");
});

for (const kind of ["files", "PostgreSQL"]) {
  test(`an export from ${kind} is of one moment, while the broker works`, async (t) => {
    const place = kind === "files" ? ["--data-dir", tempDir()] : ["--store", (await cluster.database()).url];
    const config = '[limits]\nsegment = "64 KiB"';
    const broker = await startBroker({ t, config, ...(kind === "files" ? { dataDir: place[1] } : { args: place }) });
    const client = await broker.connect();
    const tokens = numbers(100).map((number) => number.padEnd(2000));
    await client.sendAll("/queue/ring", tokens);

    // Each message is taken and put back in one transaction, so at every moment each is there once.
    const ring = await client.subscribe("/queue/ring", { ack: "client-individual" });
    let moves = 0;
    let isDone = false;
    const moving = (async () => {
      while (!isDone) {
        const [message, transaction] = [await ring.next(), `t${moves++}`];
        client.frame("BEGIN", { transaction });
        client.frame("ACK", { ...client.ackHeaders(message), transaction });
        client.frame("SEND", { destination: "/queue/ring", transaction }, message.body);
        client.frame("COMMIT", { transaction });
      }
    })();
    t.after(() => moving.catch(() => {}));
    for (let round = 1; round <= 5; round++) {
      await until(() => moves > 200 * round, "the messages to go round");
      const bodies = messagesOf(await tool(["export", ...place])).map(({ body }) => body);
      assert.deepEqual(bodies.sort(), tokens.toSorted());
    }
    isDone = true;
    await moving;
  });
}

test("an export to a file is private, and a failed one leaves the last", async (t) => {
  const broker = await startBroker({ t });
  await (await broker.connect()).send("/queue/q", "secret");
  const folder = tempDir();
  const file = join(folder, "backup.jsonl");
  await tool(["export", file, "--data-dir", broker.dataDir]);
  assert.equal(statSync(file).mode & 0o077, 0);
  const failed = await mantou(["store", "export", file, "--data-dir", tempDir()]);
  assert.match(failed.stderr, /there is no store in/);
  assert.deepEqual([readdirSync(folder), messagesOf(readFileSync(file, "utf8")).length], [["backup.jsonl"], 1]);
});

const message = (body, more) => JSON.stringify({ message: { destination: "/queue/q", body, ...more } });
const fileOf = (...lines) => [HEADING, ...lines, '{"end":{}}\n'].join("\n");

test("a file that was written by hand, on Windows, imports", async (t) => {
  const [dataDir, file] = [tempDir(), join(tempDir(), "by hand.jsonl")];
  writeFileSync(file, `\ufeff${fileOf(message("one"), "", message("two")).replaceAll("\n", "\r\n")}`);
  assert.match(await tool(["import", file, "--data-dir", dataDir]), /Imported 2 messages/);
  assert.deepEqual(await drainTexts(await startBroker({ t, dataDir }), "/queue/q"), ["one", "two"]);
});

test("all that any protocol can store comes back from an import as it was, after a broker has run on it", async (t) => {
  const base64 = (text) => Buffer.from(text, "latin1").toString("base64");
  const queue = "/queue/a,b/c";
  const queues = [{ name: queue }];
  const properties = [["a", "present"], ["b", { text: "x" }], ["c", { boolean: false }], ["d", { integer: -7 }], ["e", { float: 1 }]];
  const death = { queue: "q", reason: "expired", count: 2, time_ms: 5, exchange: "x", routing_keys: ["k"], original_expiration: "9" };
  const entries = [
    { exchange: { name: "a/b,c", kind: "headers", auto_delete: true, internal: true, delayed: true, alternate: "other", owner: "ann" } },
    { exchange: { name: "other", kind: "fanout" } },
    { queue: { name: queue, id: 7, declared: true, owner: "ann" } },
    { binding: { exchange: "a/b,c", key: "", to: { queue: "a,b/c" }, headers: { any: true, properties } } },
    { binding: { exchange: "other", key: "k", to: { exchange: "a/b,c" } } },
    { producer: { id: [255, 1], user: "ann", destination: "", seq: 3 } },
  ];
  const messages = [
    { destination: queue, undeclared_queue: true, sender: "ann", body_kind: "text", headers: { a: "b" }, body: "text" },
    { destination: queue, headers: { at: "10:30" }, properties_base64: base64("at:10:30\n"), body: "a bare colon" },
    { destination: { exchange: ["a/b,c", "k/1"] }, queues, more_keys: ["", "k,2"], encoding: 1, properties_base64: base64("\0\0"), body: "" },
    { destination: { topic: "" }, queues, encoding: 2, own_timestamp: true, body_kind: "map", group: 4e9, deaths: [death], body_base64: "AP8=" },
    { destination: "/remote-temp-queue/r", queues, encoding: 200, properties_base64: base64("\xff"), body_kind: "empty", body: "" },
  ].map((fields, index) => ({ message: { seq: 10 + index, timestamp_ms: Date.now(), ...fields } }));
  const dataDir = join(tempDir(), "data");
  await tool(["import", "--data-dir", dataDir], { input: fileOf(...[...entries, ...messages].map((line) => JSON.stringify(line))) });
  await (await startBroker({ t, dataDir })).stop();
  const lines = parse(await tool(["export", "--data-dir", dataDir]));
  assert.deepEqual(lines.slice(2, -1), [...entries, ...messages]);
});

test("an import refuses a store that is in use or not empty, and takes one that was only started", async (t) => {
  for (const args of [[], ["--store", (await cluster.database()).urlWith({ lease: "3s" })]]) {
    const broker = await startBroker({ t, args });
    const attempt = () => mantou(["store", "import", "--data-dir", broker.dataDir, ...args], { input: fileOf(message("new")) });
    assert.match((await attempt()).stderr, /in use/);
    await broker.stop();
    assert.equal((await attempt()).code, 0);
    assert.match((await attempt()).stderr, /not empty/);
    await broker.start();
    assert.deepEqual(await drainTexts(broker, "/queue/q"), ["new"]);
  }
});

test("a bad or cut file is refused by its line, and leaves nothing behind", async () => {
  const filler = message("x".repeat(5 << 20));
  const cases = [
    ["", /line 1: an export is JSON Lines/],
    ['{"mantou_export":{"version":2,"new":true}}', /line 1: it has version 2, which is newer/],
    [Buffer.from(`\ufeff${fileOf()}`, "utf16le"), /line 1: .*UTF-8/],
    [[HEADING, filler, ""].join("\n"), /line 3: the file is cut short/],
    [[HEADING, filler, filler.slice(0, 99)].join("\n"), /line 3: the line is cut short/],
    [[HEADING, message("a"), '{"end":{"messages":2}}'].join("\n"), /line 3: the export had 2 messages, and the file has 1/],
    [fileOf() + message("late"), /line 3: there is more after the end/],
    [fileOf(message("a"), "{oops}"), /line 3: key must be a string at column 2/],
    [fileOf(message("a", { colour: "red" })), /line 2: unknown field `colour`/],
    [fileOf('{"queue":{"name":"/queue/q","settings":{"max_mesages":1}}}'), /line 2: unknown field `max_mesages`/],
    [fileOf(message(undefined, { body_base64: "*" })), /line 2: `body_base64` is not Base64/],
    [fileOf(message("a", { destination: "/topic/t" })), /line 2: .*\/topic\/t.* is not a queue/],
    [fileOf(message("a", { queues: [{ name: "/queue/q" }, { name: "q" }] })), /line 2: it names one place twice/],
    [fileOf(message("a", { feeds: { 4: 0 } })), /line 2: no feed with the id 4/],
    [fileOf(message("a", { headers: { "content-length": "9" } })), /line 2: .*`content-length`/],
    [fileOf(message("a", { headers: { a: "b" }, properties_base64: "YTpjCg==" })), /line 2: `properties_base64` differs/],
    [fileOf(message("a", { headers: { a: "b" }, properties_base64: "YTpiCgo=" })), /line 2: .*not lines of headers/],
    [fileOf(message("a", { encoding: 1, headers: { a: "b" } })), /line 2: .*no headers/],
    [fileOf(message("a", { destination: { exchange: ["x".repeat(256), ""] } })), /line 2: .*255 bytes/],
    [fileOf(message("a", { more_keys: ["x".repeat(256)] })), /line 2: .*255 bytes/],
    [fileOf('{"exchange":{"name":"x","kind":"direct","colour":"red"}}'), /line 2: unknown field `colour`/],
    [fileOf('{"binding":{"exchange":"x","key":"k","to":{"queue":"q"}}}'), /line 2: no queue .*q.* has come before/],
    [fileOf(message("a", { seq: 1e19 })), /line 2: .*too large/],
    [fileOf('{"feed":{"id":1,"destination":"/topic/t","selector":"a ="}}'), /line 2: .*selector/],
  ];
  for (const [input, cause] of cases) {
    const dataDir = join(tempDir(), "data");
    const { code, stderr } = await mantou(["store", "import", "--data-dir", dataDir], { input });
    assert.equal(code, 1, stderr);
    assert.match(stderr, cause);
    assert.deepEqual(existsSync(dataDir) ? readdirSync(dataDir).filter((name) => /^\d/.test(name)) : [], []);
  }
});

test("an import that is killed leaves an empty store", async (t) => {
  const dataDir = tempDir();
  const importing = start(mantouBin, ["store", "import", "--data-dir", dataDir]);
  importing.stdin.on("error", () => {}).write(`${HEADING}\n${message("x".repeat(5 << 20))}\n`);
  await until(() => readdirSync(dataDir).some((name) => name.endsWith(".compacted")), "a segment");
  importing.kill("SIGKILL");
  await once(importing, "close");
  assert.deepEqual(await drainTexts(await startBroker({ t, dataDir }), "/queue/q"), []);
});
