// The WebSocket port: handshakes, message types, pings, origins and the static folder.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { createConnection } from "node:net";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { bodiesIn, connect, encodeFrame, FrameParser, startBroker, tempDir, until } from "../support/index.mjs";
import { MiB, numbered, roundTrip } from "./helpers.mjs";

const CONNECT = encodeFrame("CONNECT", { "accept-version": "1.2" });
let broker;

before(async () => {
  const folder = tempDir();
  const site = join(folder, "site");
  mkdirSync(join(site, "shop"), { recursive: true });
  const names = ["index.html", "shop/index.html", "app.js", "app.mjs", "app.wasm", "app.css", "馒头 bun.txt", ".env"];
  for (const name of [...names, "../secret.txt"]) writeFileSync(join(site, name), `contents of ${name}`);
  broker = await startBroker({ args: ["--static", site] });
});
after(() => broker.kill9());

/** The WebSocket messages that `client` gets from now on. */
function record(client) {
  const messages = [];
  client.socket.on("message", (bytes, binary) => messages.push({ bytes, binary }));
  return messages;
}

test("any path upgrades", async () => {
  for (const path of ["/", "/stomp/websocket?token=1", "/index.html"]) {
    assert.equal(await roundTrip(await connect(new URL(path, broker.wsUrl).href)), "alive");
  }
});

test("the highest subprotocol on offer is echoed, or none", async () => {
  const offers = [[["v10.stomp", "v11.stomp"], "v11.stomp"], [["v10.stomp", "x", "v12.stomp"], "v12.stomp"], [[], ""]];
  for (const [protocols, chosen] of offers) {
    assert.equal((await broker.connectWs({}, { protocols })).socket.protocol, chosen);
  }
});

test("frames may be cut over messages and fragments at any offset", async () => {
  const client = await broker.connectWs();
  const subscription = await client.subscribe("/queue/cut");
  const frame = encodeFrame("SEND", { destination: "/queue/cut", persistent: false }, "馒\n头");
  for (let cut = 1; cut < frame.length; cut++) {
    client.socket.send(frame.subarray(0, cut), { fin: cut % 2 === 0 });
    client.socket.ping();
    client.socket.send(frame.subarray(cut));
  }
  assert.deepEqual(new Set(await subscription.texts(frame.length - 1)), new Set(["馒\n头"]));
});

test("answers are text, unless the client speaks binary or the bytes are not UTF-8", async () => {
  const [text, binary] = [await broker.connectWs(), await broker.connectWs({}, { binary: true })];
  const subscriptions = [await text.subscribe("/topic/types"), await binary.subscribe("/topic/types")];
  const records = [record(text), record(binary)];
  const producer = await broker.connect();
  for (const body of [Buffer.from("é"), Buffer.of(0xff, 0)]) {
    await producer.send("/topic/types", body);
    for (const subscription of subscriptions) assert.deepEqual((await subscription.next()).body, body);
  }
  assert.deepEqual(records.map((messages) => messages.map((it) => it.binary)), [[false, true], [true, true]]);
});

test("each message holds one frame", async () => {
  const bodies = [...numbered(2000, 300), "x".repeat(MiB), ...numbered(3, 70_000), ...numbered(200, 5000), "\xff"];
  await (await broker.connect()).sendAll("/queue/apart", bodies);
  const client = await broker.connectWs();
  const messages = record(client);
  assert.deepEqual(await (await client.subscribe("/queue/apart")).texts(bodies.length), bodies);
  assert.deepEqual(new Set(messages.map(({ bytes }) => new FrameParser().push(bytes).length)), new Set([1]));
});

test("with batch:true a message holds many frames, and stays under 64 KiB unless one frame is larger", async () => {
  const bodies = [...numbered(2000, 300), "x".repeat(MiB), ...numbered(10, 300)];
  await (await broker.connect()).sendAll("/queue/batches", bodies);
  const client = await broker.connectWs({ batch: true });
  const messages = record(client);
  assert.deepEqual(await (await client.subscribe("/queue/batches")).texts(bodies.length), bodies);
  assert.ok(messages.length < bodies.length / 4, "frames are joined");
  for (const { bytes } of messages) {
    const frames = new FrameParser().push(bytes);
    assert.equal(bytes.at(-1), 0);
    assert.ok(bytes.length < 65_536 || frames.length === 1);
  }
});

test("a ping gets its pong, and a close its close", async () => {
  const { socket } = await broker.connectWs();
  socket.ping("hello");
  assert.equal(String(await once(socket, "pong")), "hello");
  socket.close(1000);
  assert.equal((await once(socket, "close"))[0], 1000);
});

test("a hidden tab, whose heart-beats stop, stays connected by its pongs", async () => {
  const hidden = await broker.connectWs({ "heart-beat": "1000,0" });
  let pings = 0;
  hidden.socket.on("ping", () => pings++);
  const gone = await broker.connectWs({ "heart-beat": "1000,0" }, { autoPong: false });
  await gone.closed;
  assert.equal(gone.error.code, "timeout");
  const pingsSoFar = pings;
  await until(() => pings > pingsSoFar);
  assert.equal(await roundTrip(hidden), "alive");
});

test("a frame that breaks WebSocket's rules gets a close that says so", async () => {
  const { socket } = await broker.connectWs();
  socket.send("\n", { mask: false });
  const [code, reason] = await once(socket, "close");
  assert.deepEqual([code, String(reason)], [1002, "a client's frames must be masked"]);
});

/** A client's WebSocket frame, with a mask that changes nothing. `first` has the FIN bit and the opcode. */
const wsFrame = (first, ...payload) => Buffer.of(first, 0x80 | payload.length, 0, 0, 0, 0, ...payload);

/** The code with which the server closes after `act`. */
async function closeCode(act, server = broker) {
  const client = await server.connectWs();
  const closed = once(client.socket, "close");
  act(client);
  return (await closed)[0];
}

test("text must be UTF-8, and a close frame legal", async () => {
  const send = [...Buffer.from("SEND\ndestination:/queue/not-text\n\n")];
  for (const [code, ...frames] of [
    [1007, wsFrame(0x81, ...send, 0xff, 0)],
    [1007, wsFrame(0x01, ...send, 0xed), wsFrame(0x00, 0xa0)],
    [1007, wsFrame(0x01, ...send, 0xe9, 0xa6), wsFrame(0x80)],
    [1007, wsFrame(0x88, 0x03, 0xe8, 0xff)],
    [1002, wsFrame(0x88, 0x03)],
    [1002, wsFrame(0x88, 0x03, 0xed)],
    [1002, wsFrame(0x88, 0x03, 0xe7)],
    [4000, wsFrame(0x88, 0x0f, 0xa0)],
    [1000, wsFrame(0x01, ...send, 0xe9), wsFrame(0x89, 0xff), wsFrame(0x80, 0xa6, 0x92, 0), wsFrame(0x88)],
  ]) {
    assert.equal(await closeCode(({ socket }) => socket._socket.write(Buffer.concat(frames))), code);
  }
  assert.deepEqual(await bodiesIn(await broker.connect(), "/queue/not-text"), ["馒"]);
});

test("the close code tells how the broker ended a connection", async (t) => {
  const full = { destination: "/queue/full", "x-max-length": 1, "x-overflow": "reject-publish" };
  for (const [code, act] of [
    [1000, (client) => client.frame("DISCONNECT")],
    [1002, (client) => client.write("no frame!\n\n\0")],
    [1008, (client) => client.frame("SEND")],
    [1009, (client) => client.write("SEND\ndestination:q\ncontent-length:999999999\n\n")],
    [1013, (client) => [1, 2].forEach(() => client.frame("SEND", full))],
  ]) {
    assert.equal(await closeCode(act), code);
  }
  const stopping = await startBroker({ t });
  assert.equal(await closeCode(() => stopping.stop(), stopping), 1001);
});

test("a client on the wrong port is told the right one, in its own protocol", async () => {
  const response = await fetch(`http://127.0.0.1:${broker.stompPort}/ws`);
  assert.deepEqual([response.status, response.statusText], [400, `WebSocket is on port ${broker.wsPort}`]);
  assert.ok((await response.text()).includes(broker.wsUrl));
  await assert.rejects(connect(`ws://127.0.0.1:${broker.stompPort}/ws`), /400/);
  await assert.rejects(connect(`tcp://127.0.0.1:${broker.wsPort}`), new RegExp(`TCP is on port ${broker.stompPort}`));
});

test("a frame sent right behind the handshake is not lost", async () => {
  const socket = createConnection(broker.wsPort, "127.0.0.1");
  let received = "";
  socket.on("data", (bytes) => (received += bytes));
  const handshake =
    "GET /ws HTTP/1.1\r\nHost: localhost\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n" +
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
  socket.write(Buffer.concat([Buffer.from(handshake), Buffer.of(0x81, 0x80 | CONNECT.length, 0, 0, 0, 0), CONNECT]));
  await until(() => received.includes("CONNECTED"));
  socket.destroy();
});

test("a SockJS client is told the right URL", async () => {
  const response = await fetch(`${broker.httpUrl}/ws/info?t=1`);
  assert.match(await response.text(), new RegExp(`SockJS.*${broker.wsUrl}`));
});

test("static files come with their types", async () => {
  const files = [
    ["/", "index.html", "text/html"],
    ["/shop", "shop/index.html", "text/html"],
    ["/app.js", "app.js", "text/javascript"],
    ["/app.mjs", "app.mjs", "(text|application)/javascript"],
    ["/app.wasm?v=2", "app.wasm", "application/wasm"],
    ["/app.css", "app.css", "text/css"],
    ["/馒头 bun.txt", "馒头 bun.txt", "text/plain"],
  ];
  for (const [path, name, type] of files) {
    const response = await fetch(broker.httpUrl + path);
    assert.equal(await response.text(), `contents of ${name}`);
    assert.match(response.headers.get("content-type"), new RegExp(`^${type}`));
  }
});

test("nothing hidden or outside the static folder is served", async () => {
  for (const path of ["/missing", "/.env", "/%2eenv", "/../secret.txt", "/%2e%2e/secret.txt", "/shop/..%2f..%2fsecret.txt"]) {
    const [response] = await once(get({ host: "127.0.0.1", port: broker.wsPort, path }), "response");
    assert.equal(response.resume().statusCode, 404, path);
  }
});
