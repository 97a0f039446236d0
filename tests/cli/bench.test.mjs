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

/** A broker for one producer and one consumer, which passes the list of bodies through `tamper` once it has `count`. */
async function faultyBroker(t, count, tamper) {
  const bodies = [];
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
          if (command !== "SEND" || bodies.push(text) !== count) continue;
          for (const body of tamper(bodies)) consumer.write(encodeFrame("MESSAGE", {}, body, "1.2"));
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
    await fails(`bench --count 3 -u ${await faultyBroker(t, 3, tamper)}`, cause);
  }
});

test("bench measures latency from when each message was due", async (t) => {
  // None is delivered before the last is sent, which is due 490 ms after the first and 250 ms after the median.
  const { latency_ms } = await bench(`--count 50 --rate 100 -u ${await faultyBroker(t, 50, (bodies) => bodies)}`);
  assert.ok(latency_ms.p50 >= 239 && latency_ms.p999 >= 489, JSON.stringify(latency_ms));
});
