// Backlogs, limits, a full disk and damaged files.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { bodiesIn, startBroker, table, tempDir, until } from "../support/index.mjs";
import { drain, fill, folderBytes, MiB, numbered, numberOf, peakMemory, range, roundTrip, smallDisk } from "./helpers.mjs";

const limits = (settings) => table("[limits]", settings);
const impatient = { "producer-wait": "300 ms" };
const filesOf = (broker, kind) =>
  readdirSync(broker.dataDir).filter((name) => name.endsWith(kind)).sort().map((name) => join(broker.dataDir, name));

function flipBit(path) {
  const bytes = readFileSync(path);
  bytes[bytes.length >> 1] ^= 4;
  writeFileSync(path, bytes);
}

for (const persistent of [true, false]) {
  test(`a backlog of many times the memory limit stays on disk and drains in order (persistent:${persistent})`, async (t) => {
    const broker = await startBroker({ t, config: limits({ memory: "4 MiB", message: "1 MiB" }) });
    const client = await broker.connect();
    const atStart = peakMemory(broker.pid);
    for (const batch of range(20)) await client.sendAll("/queue/q", numbered(1000, 5000, 1000 * batch), { persistent });
    assert.ok(folderBytes(broker.dataDir, persistent ? /journal$/ : /temp$/) > 80 * MiB);
    assert.deepEqual(await drain(client, "/queue/q", 20_000), range(20_000));
    assert.ok(peakMemory(broker.pid) - atStart < 40 * MiB, `it grew by ${peakMemory(broker.pid) - atStart}`);
  });
}

test("the temp store has a limit, and is emptied at start", async (t) => {
  const broker = await startBroker({ t, config: limits({ memory: "1 MiB", temp: "2 MiB", ...impatient }) });
  const { error } = await fill(await broker.connect(), "/queue/q", 20_000, { persistent: false });
  assert.equal(error.code, "full");
  assert.notDeepEqual(filesOf(broker, ".temp"), []);
  await broker.kill9();
  await broker.start();
  assert.deepEqual(filesOf(broker, ".temp"), []);
});

test("the memory store stops at the memory limit instead of growing", async (t) => {
  const broker = await startBroker({ t, args: ["--store", "memory"], config: limits({ memory: "4 MiB", ...impatient }) });
  const { sent, error } = await fill(await broker.connect(), "/queue/q", 20_000);
  assert.equal(error.code, "full");
  assert.ok(sent * 20_000 < 5 * MiB);
  assert.deepEqual(await drain(await broker.connect(), "/queue/q", sent), range(sent));
});

test("at the store limit a producer is told, acks work, and then there is room again", async (t) => {
  const broker = await startBroker({ t, config: limits({ store: "2 MiB", ...impatient }) });
  const { sent, error } = await fill(await broker.connect(), "/queue/q", 20_000);
  assert.match(error.message, /store.*limit/);
  const client = await broker.connect({ errors: "recoverable" });
  assert.deepEqual(await drain(client, "/queue/q", sent), range(sent));
  await until(() => client.send("/queue/q", numbered(1, 20_000)[0]).catch(() => false));
});

test("a connection that waits at a full queue can still ack from it", async (t) => {
  const broker = await startBroker({ t, config: `[[policy]]\ndestination = "/queue/q"\nmax-messages = 2` });
  const client = await broker.connect();
  const subscription = await client.subscribe("/queue/q", { ack: "client-individual" });
  const sent = client.sendAll("/queue/q", numbered(20, 10));
  for (const number of range(20)) {
    const message = await subscription.next();
    assert.equal(numberOf(message), number);
    client.frame("ACK", client.ackHeaders(message));
  }
  await sent;
});

test("a subscriber that stops reading costs bounded memory, holds up nobody, and is told", async (t) => {
  const broker = await startBroker({ t, config: limits({ "subscriber-lag": "8 MiB" }) });
  const [stuck, reader] = [await broker.connect(), await broker.connect()];
  await stuck.subscribe("/topic/t");
  stuck.socket.pause();
  const subscription = await reader.subscribe("/topic/t");
  const atStart = peakMemory(broker.pid);
  for (const batch of range(100)) {
    await reader.sendAll("/topic/t", numbered(10, 100_000, 10 * batch));
    assert.deepEqual((await subscription.take(10)).map(numberOf), range(10, 10 * batch));
  }
  assert.ok(peakMemory(broker.pid) - atStart < 50 * MiB);
  stuck.socket.resume();
  await stuck.closed;
  assert.equal(stuck.error.code, "slow-consumer");
});

test("one unread message in each segment does not pin the segments", async (t) => {
  const broker = await startBroker({ t, config: limits({ segment: "256 KiB" }) });
  const client = await broker.connect();
  for (const number of range(100)) {
    await client.send("/queue/unread", String(number));
    await client.sendAll("/queue/busy", numbered(30, 10_000));
    await drain(client, "/queue/busy", 30);
  }
  await until(() => folderBytes(broker.dataDir, /^\d/) < 8 * MiB, "compaction");
  await broker.restart();
  assert.deepEqual(await drain(await broker.connect(), "/queue/unread", 100), range(100));
});

test("with an archive, finished segments move there", async (t) => {
  const archive = tempDir();
  const broker = await startBroker({ t, config: `archive = "${archive}"\n${limits({ segment: "64 KiB" })}` });
  const client = await broker.connect();
  for (const body of numbered(50, 10_000)) await client.send("/queue/q", body);
  await drain(client, "/queue/q", 50);
  await until(() => readdirSync(archive).some((name) => readFileSync(join(archive, name)).includes("7 .....")));
});

async function stoppedWithBacklog(t) {
  const broker = await startBroker({ t, config: limits({ segment: "64 KiB" }) });
  const client = await broker.connect();
  for (const body of numbered(100, 5000)) await client.send("/queue/q", body);
  await until(() => filesOf(broker, ".checkpoint").length > 2);
  await broker.stop();
  return broker;
}

test("damaged and missing checkpoints are rebuilt from the log", async (t) => {
  const broker = await stoppedWithBacklog(t);
  const [first, ...others] = filesOf(broker, ".checkpoint");
  rmSync(first);
  others.forEach(flipBit);
  await broker.start();
  assert.deepEqual(await drain(await broker.connect(), "/queue/q", 100), range(100));
});

test("a flipped bit in mid-log stops the start, naming the file and the repair command", async (t) => {
  const broker = await stoppedWithBacklog(t);
  filesOf(broker, ".checkpoint").forEach((file) => rmSync(file));
  const damaged = filesOf(broker, ".journal")[2];
  flipBit(damaged);
  await broker.start({ wait: false });
  assert.equal((await broker.exited).code, 1);
  assert.match(broker.logs, new RegExp(`error: .*${damaged.split("/").at(-1)}.*mantou store repair`));
});

test("on a full disk sends are refused, however often they are tried, and a drain makes room", async (t) => {
  const { folder, wrapper } = await smallDisk("16m", t);
  const broker = await startBroker({ t, wrapper, dataDir: folder, config: limits(impatient) });
  const connect = () => broker.connect({ errors: "recoverable" });
  let client = await connect();
  const filled = await fill(client, "/queue/q", 50_000);
  assert.match(filled.error.message, /disk.*full/);
  let { sent } = filled;
  for (const size of [50_000, 5000, 500]) {
    while (await client.send("/queue/q", numbered(1, size, sent)[0]).catch(() => false)) sent++;
  }
  assert.equal(await roundTrip(client), "alive");

  await broker.kill9();
  await broker.start();
  client = await connect();
  assert.deepEqual(await drain(client, "/queue/q", sent), range(sent));
  await until(() => client.send("/queue/q", numbered(1, MiB, -1)[0]).catch(() => false));
  assert.deepEqual(await drain(client, "/queue/q", 1), [-1]);
});

test("an ack falls with the send before it that a full disk refuses", async (t) => {
  const { folder, wrapper, outside } = await smallDisk("16m", t);
  const broker = await startBroker({ t, wrapper, dataDir: folder });
  const worker = await broker.connect();
  await worker.send("/queue/in", "0");
  const job = await (await worker.subscribe("/queue/in", { ack: "client" })).next();
  assert.throws(() => writeFileSync(join(outside, "other"), Buffer.alloc(16 * MiB)), { code: "ENOSPC" });
  const finished = Promise.all([worker.send("/queue/out", Buffer.alloc(15 * MiB)), worker.ack(job)]);
  await assert.rejects(finished, { code: "store-refused" });
  rmSync(join(outside, "other"));
  await broker.restart();
  assert.deepEqual(await bodiesIn(await broker.connect(), "/queue/in"), ["0"]);
});

test("when something else fills the disk and then frees it, sends go on", async (t) => {
  const { folder, wrapper, outside } = await smallDisk("16m", t);
  const broker = await startBroker({ t, wrapper, dataDir: folder, config: limits(impatient) });
  const client = await broker.connect({ errors: "recoverable" });
  assert.throws(() => writeFileSync(join(outside, "other"), Buffer.alloc(16 * MiB)), { code: "ENOSPC" });
  const { sent } = await fill(client, "/queue/q", 50_000);
  rmSync(join(outside, "other"));
  await until(() => client.send("/queue/q", numbered(1, 50_000, sent)[0]).catch(() => false));
  await broker.restart();
  assert.deepEqual(await drain(await broker.connect(), "/queue/q", sent + 1), range(sent + 1));
});
