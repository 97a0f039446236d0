// `mantou bench`.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { after, test } from "node:test";
import { browse, encodeFrame, FrameParser, startBroker } from "../support/index.mjs";
import { commandsFor } from "./commands.mjs";

const broker = await startBroker();
after(() => broker.kill9());
const { succeeds, fails } = commandsFor(broker);
const bench = async (words) => JSON.parse(await succeeds(`bench --json ${words}`));

test("bench counts every message of each kind of load", async () => {
  for (const [words, deliveries] of [
    [`-u ${broker.wsUrl} --window 1`, 500],
    ["--persistent --producers 3 --consumers 2 --destinations 7 --size 1kb", 500],
    ["--persistent --transaction 30 --producers 2", 500],
    ["--uniform --destinations 3", 500],
    ["/queue/spread --destinations 30 --size 16..2kb --producers 2 --mode fill", 0],
    ["/queue/spread --destinations 30 --size 16..2kb --mode drain", 500],
    ["/topic/bench --consumers 4", 2000],
    ["/topic/kept --persistent --durable --consumers 3 --mode fill", 0],
    ["/topic/kept --persistent --durable --consumers 3 --mode drain", 1500],
  ]) {
    const report = await bench(`${words} --count 500`);
    assert.deepEqual([report.messages, report.deliveries], [words.includes("drain") ? 0 : 500, deliveries], words);
  }
  await bench("/queue/part --mode fill --count 10 --persistent");
  await bench("/queue/part --mode drain --count 7 --persistent");
  assert.equal((await browse(await broker.connect(), "/queue/part")).length, 3);
});

/** A broker for one producer and one consumer. It delivers what `tamper` makes of the first `count` messages. */
async function faultyBroker(t, count, tamper) {
  const [bodies, heads] = [[], []];
  let consumer;
  const server = createServer((socket) => {
    const parser = new FrameParser();
    socket
      .on("error", () => {})
      .on("data", async (bytes) => {
        for (const { command, headers, text } of parser.push(bytes)) {
          if (command === "CONNECT") socket.write("CONNECTED\nversion:1.2\n\n\0");
          if (command === "SUBSCRIBE") consumer = socket;
          if (headers.receipt) socket.write(`RECEIPT\nreceipt-id:${headers.receipt}\n\n\0`);
          if (command !== "SEND") continue;
          heads.push(headers);
          if (bodies.push(text) !== count) continue;
          for (const body of tamper(bodies, heads)) consumer.write(encodeFrame("MESSAGE", {}, body, "1.2"));
        }
      });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());
  return `tcp://127.0.0.1:${server.address().port}`;
}

test("bench fails on a message that is lost, doubled, overtaken or changed", async (t) => {
  for (const [tamper, cause] of [
    [([a, , c]) => [a, c], /lost or out of order/],
    [([a, b]) => [a, b, b], /twice/],
    [([a, b, c]) => [b, a, c], /lost or out of order/],
    [([a, b, c]) => [a, b, c.slice(0, -1)], /changed/],
  ]) {
    await fails(`bench /queue/a --count 3 -u ${await faultyBroker(t, 3, tamper)}`, cause);
  }
});

/** The headers of each of 1,000 messages, as a broker gets them. */
async function headsOf(t, ...words) {
  let sent;
  const url = await faultyBroker(t, 1000, (bodies, heads) => {
    sent = heads;
    return bodies;
  });
  await bench([...words, "--count 1000 -u", url].join(" "));
  return sent;
}
const distinct = (heads, name) => [...new Set(heads.map((head) => head[name]))];

test("bench sends mixed traffic by default", async (t) => {
  const heads = await headsOf(t);
  assert.equal(distinct(heads, "destination").length, 100);
  assert.notDeepEqual(distinct(heads.slice(0, 100), "destination"), distinct(heads.slice(100, 200), "destination"));
  const sizes = distinct(heads, "content-length").map(Number);
  assert.ok(sizes.length > 100 && sizes.every((size) => size >= 64 && size <= 192), String(sizes));
  assert.deepEqual(distinct(heads, "content-type"), ["application/json"]);
  for (const [name, form] of [
    ["correlation-id", /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/],
    ["traceparent", /^00-[\da-f]{32}-[\da-f]{16}-01$/],
  ]) {
    assert.equal(distinct(heads, name).filter((id) => form.test(id)).length, 1000, name);
  }
});

test("bench uses a destination, a size and a header as they are given", async (t) => {
  const heads = await headsOf(t, "/queue/mine --size 200 --send-header correlation-id:c{n} --variants 2");
  assert.deepEqual(
    ["destination", "content-length", "correlation-id"].map((name) => distinct(heads, name)),
    [["/queue/mine"], ["200"], ["c0", "c1"]],
  );
});

test("bench --uniform repeats one head", async (t) => {
  const heads = await headsOf(t, "--uniform");
  const head = { destination: heads[0].destination, persistent: "false", "content-length": "128" };
  for (const each of heads) assert.deepEqual({ ...each }, head);
});

test("bench notices two messages of one destination that change places in mixed traffic", async (t) => {
  const url = await faultyBroker(t, 300, (bodies, heads) => {
    const next = heads.findIndex((head, index) => index > 0 && head.destination === heads[0].destination);
    return bodies.with(0, bodies[next]).with(next, bodies[0]);
  });
  await fails(`bench --count 300 -u ${url}`, /lost or out of order/);
});

test("bench refuses sizes that it cannot send", async () => {
  await fails("bench --size 8..100", /from 16 bytes to 512 MiB/);
  await fails("bench --size 200..100", /smaller size first/);
});

test("bench measures latency from when each message was due", async (t) => {
  // None is delivered before the last is sent, which is due 490 ms after the first and 250 ms after the median.
  const { latency_ms } = await bench(`--count 50 --rate 100 -u ${await faultyBroker(t, 50, (bodies) => bodies)}`);
  assert.ok(latency_ms.p50 >= 239 && latency_ms.p999 >= 489, JSON.stringify(latency_ms));
});
