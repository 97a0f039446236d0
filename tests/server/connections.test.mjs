// Limits on connections, file descriptors and what stalled clients can hold.
import assert from "node:assert/strict";
import { test } from "node:test";
import { certificate, connect, open, run, startBroker, until } from "../support/index.mjs";
import { drain, MiB, numbered, peakMemory, range, roundTrip } from "./helpers.mjs";

const eventually = (attempt) => until(() => attempt().catch(() => false), "a connection to be let in");

for (const [key, words] of [["connections", /limit of 2 connections/], ["connections-per-address", /this address/]]) {
  test(`past the limit "${key}" a client hears why, until another leaves`, async (t) => {
    const broker = await startBroker({ t, config: `[limits]\n${key} = 2` });
    const [first, second] = [await eventually(() => broker.connect()), await eventually(() => broker.connectWs())];
    await assert.rejects(broker.connect(), { code: "limit", message: words });
    await assert.rejects(broker.connectWs(), { code: "limit", message: words });
    assert.equal((await fetch(`${broker.adminUrl}/healthz`)).status, 200);
    assert.equal(await roundTrip(first), "alive");
    await second.disconnect();
    assert.equal(await roundTrip(await eventually(() => broker.connect())), "alive");
  });
}

test("a low soft limit on open files is raised", async (t) => {
  const broker = await startBroker({ t, wrapper: ["prlimit", "--nofile=64:1024"] });
  const clients = await Promise.all(range(200).map(() => broker.connect()));
  assert.equal(await roundTrip(clients.at(-1)), "alive");
});

test("clients cannot take the descriptors that the store needs", async (t) => {
  const broker = await startBroker({ t, wrapper: ["prlimit", "--nofile=96"], config: `[limits]\nsegment = "16 KiB"` });
  const client = await broker.connect();
  const crowd = await Promise.allSettled(range(200).map(() => broker.connect()));
  assert.ok(crowd.some(({ reason }) => /open files/.test(reason?.message)));
  for (const body of numbered(50, 4000)) await client.send("/queue/q", body);
  assert.deepEqual(await drain(client, "/queue/q", 50), range(50));
  await Promise.all(crowd.map(({ value }) => value?.destroy()));
  assert.equal(await roundTrip(await eventually(() => broker.connect())), "alive");
});

test("with no descriptor left at all, the listeners and the store wait for one", async (t) => {
  const broker = await startBroker({ t, config: `[limits]\nsegment = "16 KiB"` });
  const client = await broker.connect();
  const limit = async (files) => assert.equal((await run("prlimit", [`-p${broker.pid}`, `-n${files}:`])).code, 0);
  await limit(3);
  const late = broker.connect();
  const sent = (async () => {
    for (const body of numbered(20, 4000)) await client.send("/queue/q", body);
  })();
  await until(() => /cannot accept/.test(broker.logs) && /waits for a file descriptor/.test(broker.logs));
  await limit(1000);
  await sent;
  assert.deepEqual(await drain(await late, "/queue/q", 20), range(20));
});

test("sockets have TCP keepalive", async (t) => {
  const broker = await startBroker({ t });
  await Promise.all([broker.connect(), broker.connectWs()]);
  for (const port of [broker.stompPort, broker.wsPort]) {
    await until(async () => /keepalive/.test((await run("ss", ["-tno", `sport = :${port}`])).stdout));
  }
});

test("a client that takes no output is dropped after the write timeout, and its messages go to another", async (t) => {
  const broker = await startBroker({ t, config: `[limits]\nwrite-time = "500 ms"` });
  const stuck = await broker.connect();
  await stuck.subscribe("/queue/q", { ack: "client" });
  stuck.socket.pause();
  const other = await broker.connect();
  await other.sendAll("/queue/q", numbered(3, 12 * MiB), { persistent: false });
  await until(() => /took no output/.test(broker.logs));
  assert.deepEqual(await drain(other, "/queue/q", 3), range(3));
  await stuck.destroy();
});

const START = "CONNECT\naccept-version:1.2\n\n\0SEND\ndestination:/queue/q\ncontent-length:16777216\n\n";

// The header of one binary message of a little over 16 MiB, with a mask of zeros.
const WEBSOCKET_HEADER = Buffer.of(0x82, 0xff, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 0);

/** A socket on which the first bytes of a 16 MiB body may follow. */
async function stall(url, options) {
  const { socket } = await open(url, options);
  const raw = socket._socket ?? socket;
  if (raw !== socket) raw.write(WEBSOCKET_HEADER);
  raw.write(START);
  return raw;
}

for (const scheme of ["tcp", "ws", "tls"]) {
  test(`1,000 stalled 16 MiB frames over ${scheme} stay within the memory limit plus 100 MiB`, async (t) => {
    const { ca, flags } = scheme === "tls" ? await certificate() : {};
    const broker = await startBroker({ t, args: flags, config: `[limits]\nmemory = "64 MiB"` });
    const url = `${scheme}://127.0.0.1:${scheme === "ws" ? broker.wsPort : broker.stompPort}`;
    const client = await connect(url, {}, { ca });
    const sockets = [];
    t.after(() => sockets.forEach((socket) => socket.destroy()));
    for (let count = 0; count < 1000; count++) sockets.push(await stall(url, { ca }));
    const part = Buffer.alloc(400_000, "x");
    for (const socket of sockets) socket.write(part);
    await until(() => peakMemory(broker.pid) > 40 * MiB);
    // A turn reads from every socket that is ready and wanted, so these outlast all that the broker will read.
    for (let turn = 0; turn < 20; turn++) assert.equal(await roundTrip(client), "alive");
    assert.ok(peakMemory(broker.pid) < 164 * MiB, `${peakMemory(broker.pid) / MiB} MiB`);
  });
}

test("an AMQP client is told to switch to STOMP", async (t) => {
  const client = await open((await startBroker({ t })).tcpUrl);
  client.write("AMQP\0\0\x09\x01");
  await client.closed;
  assert.match(client.error.message, /an AMQP client must switch/);
});
