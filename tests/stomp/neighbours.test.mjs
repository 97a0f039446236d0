// What one client or one destination does must not harm the others.
import assert from "node:assert/strict";
import { test } from "node:test";
import { startAdmin } from "../admin/support.mjs";
import { MiB, peakMemory } from "../server/helpers.mjs";
import { startBroker, until } from "../support/index.mjs";

const SMALL = '[limits]\nmemory = "32 MiB"\ntemp = "8 MiB"\nmessage = "4 MiB"\nproducer-wait = "300ms"\n';
const megabyte = Buffer.alloc(MiB, "a");

async function bind(client, destination, queue, headers) {
  const subscription = await client.subscribe(destination, { "x-queue-name": queue, durable: true, ...headers });
  await subscription.unsubscribe();
}

test("clients that stop reading large messages do not hold up another's", async (t) => {
  const broker = await startBroker({ t });
  const producer = await broker.connect();
  for (const name of ["a", "b", "c"]) {
    const stalled = await broker.connect();
    await stalled.subscribe(`/queue/${name}`);
    stalled.socket.pause();
    await producer.sendAll(`/queue/${name}`, Array(2).fill(Buffer.alloc(15 * MiB)), { persistent: false });
  }
  const healthy = await (await broker.connect()).subscribe("/queue/healthy");
  await producer.send("/queue/healthy", megabyte);
  assert.equal((await healthy.next()).body.length, MiB);
});

test("a topic subscriber that reads but never acks is closed at its lag limit", async (t) => {
  const broker = await startBroker({ t, config: SMALL });
  const [hoarder, producer] = [await broker.connect(), await broker.connect()];
  await hoarder.subscribe("/topic/t", { ack: "client", "prefetch-count": 1000 });
  for (let sent = 0; sent < 40; sent++) await producer.send("/topic/t", megabyte);
  await hoarder.closed;
  assert.match(broker.logs, /behind its topic/);
});

test("a large message for many queues is in memory once", async (t) => {
  const broker = await startBroker({ t, config: SMALL });
  const client = await broker.connect();
  for (let queue = 0; queue < 200; queue++) await bind(client, "/topic/t", `q${queue}`);
  await client.send("/topic/t", Buffer.alloc(2 * MiB, "a"));
  assert.equal((await (await client.subscribe("/queue/q199")).next()).body.length, 2 * MiB);
  assert.ok(peakMemory(broker.pid) < 100 * MiB);
});

test("a temporary queue counts against memory and the temp store", async (t) => {
  const client = await (await startBroker({ t, config: SMALL })).connect();
  await assert.rejects(client.sendAll("/temp-queue/x", Array(100).fill(megabyte)), /temp store at its limit/);
});

test("groups whose hashes collide reach consumers with different selectors", async (t) => {
  const client = await (await startBroker({ t })).connect();
  const both = await Promise.all([0, 1].map((k) => client.subscribe("/queue/g", { selector: `k = '${k}'` })));
  await client.sendAll("/queue/g", Array(2000).fill("x"), (i) => ({ k: i % 2, JMSXGroupID: `order-${i}` }));
  for (const subscription of both) assert.equal((await subscription.take(1000)).length, 1000);
});

test("dead letters that fan out to where they died do not multiply", async (t) => {
  const broker = await startAdmin(t);
  const client = await broker.connect();
  const cycle = { "x-message-ttl": 5, "x-dead-letter-exchange": "amq.fanout" };
  for (let queue = 0; queue < 7; queue++) await bind(client, "/exchange/amq.fanout", `q${queue}`, cycle);
  await client.send("/exchange/amq.fanout", "x");
  const held = async () => (await broker.api("GET", "queues")).items.filter((queue) => queue.ready > 0);
  await until(async () => (await held()).map((queue) => queue.name).join() === "/queue/DLQ");
  assert.ok((await broker.queue("/queue/DLQ")).ready <= 7 * 7);
});
