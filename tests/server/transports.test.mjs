// What must hold alike on TCP and WebSocket, with and without TLS.
import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { certificate, connect, encodeFrame, open, startBroker } from "../support/index.mjs";
import { drain, MiB, numbered, range, roundTrip } from "./helpers.mjs";

const { ca, flags } = await certificate();
const options = { ca };
const config = `[limits]\nmessage = "4 MiB"\nconnect-time = "3 s"`;
const setups = [
  ["plain", { config }, ["tcp", "ws"]],
  ["TLS on other threads", { config, args: flags, env: { TOKIO_WORKER_THREADS: "4" } }, ["tls", "wss"]],
  ["TLS on the broker's thread", { config, args: flags, env: { TOKIO_WORKER_THREADS: "1" } }, ["tls", "wss"]],
];

describe("transports", { concurrency: true }, () => {
  for (const [name, settings, schemes] of setups) {
    for (const scheme of schemes) describe(`${name}, ${scheme}:`, { concurrency: true }, () => suite(settings, scheme));
  }
});

function suite(settings, scheme) {
  let broker, port, url;
  const client = (headers) => connect(url, headers, options);
  before(async () => {
    broker = await startBroker(settings);
    port = scheme.startsWith("ws") ? broker.wsPort : broker.stompPort;
    url = `${scheme}://127.0.0.1:${port}`;
  });
  after(() => broker.kill9());

  test("a body at the size limit arrives whole, and one byte more is refused by name", async () => {
    const sender = await client();
    const body = Buffer.alloc(4 * MiB, "\xff\0mantou", "latin1");
    await sender.send("/queue/large", body);
    assert.ok((await (await sender.subscribe("/queue/large")).next()).body.equals(body));
    await assert.rejects(sender.send("/queue/large", Buffer.alloc(4 * MiB + 1)), { code: "too-large" });
  });

  test("a huge content-length is refused from the header alone", async () => {
    const sender = await client();
    sender.write("SEND\ndestination:/queue/huge\ncontent-length:999999999\n\n");
    assert.equal((await sender.next()).headers.code, "too-large");
  });

  test("the ERROR for a bad frame arrives although much input follows it", async () => {
    const sender = await client();
    sender.write(`NONSENSE\n\n\0${"x".repeat(3 * MiB)}`);
    await sender.closed;
    assert.equal(sender.error.code, "malformed");
  });

  test("the receipt of a DISCONNECT arrives although input follows it", async () => {
    const sender = await client();
    sender.write(`DISCONNECT\nreceipt:bye\n\n\0${"\n".repeat(100_000)}`);
    assert.equal((await sender.next()).headers["receipt-id"], "bye");
    await sender.closed;
  });

  test("what a client sends just before it closes takes effect", async () => {
    const sender = await client();
    const frames = numbered(2000, 200).map((body) => encodeFrame("SEND", { destination: "/queue/last" }, body));
    sender.write(Buffer.concat(frames));
    if (scheme.startsWith("ws")) sender.socket.close();
    else sender.socket.end();
    await sender.closed;
    assert.deepEqual(await drain(await client(), "/queue/last", 2000), range(2000));
  });

  test("a CONNECT that never ends gets an ERROR that names the missing NUL", async () => {
    const cut = await open(url, options);
    cut.write("CONNECT\naccept-version:1.2\n\n");
    await cut.closed;
    assert.match(cut.error.message, /NUL/);
  });

  test("a socket that never starts its handshake is closed, and an idle client is not", async () => {
    const idle = await client({ "heart-beat": "0,0" });
    await (await open(`tcp://127.0.0.1:${port}`)).closed;
    assert.equal(await roundTrip(idle), "alive");
  });
}
