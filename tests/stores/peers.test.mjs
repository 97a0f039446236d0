// An edge of ActiveMQ or RabbitMQ, where they differ from Mantou. A scripted upstream stands in for them.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { Inbox } from "../support/inbox.mjs";
import { encodeFrame, FrameParser, freePort, startBroker, until } from "../support/index.mjs";

/** Starts an edge of an upstream that calls itself `server`, receipts every frame and keeps them in `heard`. */
async function startEdgeOf(t, server) {
  const upstream = { heard: new Inbox("the upstream"), sockets: [] };
  const listener = createServer((socket) => {
    const parser = new FrameParser();
    upstream.sockets.push(socket.on("error", () => {}));
    socket.on("data", (bytes) => {
      for (const frame of parser.push(bytes)) {
        if (frame.command === "CONNECT") socket.write(encodeFrame("CONNECTED", { version: "1.2", server }));
        else upstream.heard.push(frame);
        if (frame.headers.receipt) socket.write(encodeFrame("RECEIPT", { "receipt-id": frame.headers.receipt }));
      }
    });
  });
  const port = await freePort();
  await once(listener.listen(port, "127.0.0.1"), "listening");
  t.after(() => listener.close());
  const config = `[[upstream]]\nname = "old"\nurl = "tcp://127.0.0.1:${port}"\nshare = "/queue/q"`;
  return { upstream, client: await (await startBroker({ t, config })).connect() };
}

/** Subscribes at the edge, and has the upstream lend it one message. */
async function borrow({ upstream, client }) {
  const subscription = await client.subscribe("/queue/q", { ack: "client-individual" });
  const { id } = (await upstream.heard.next()).headers;
  const headers = { subscription: id, destination: "/queue/q", "message-id": "m1", ack: "a1" };
  upstream.sockets[0].write(encodeFrame("MESSAGE", headers, "work"));
  return subscription;
}

test("ActiveMQ gets a NACK only at the delivery limit, since it never delivers again", async (t) => {
  const edge = await startEdgeOf(t, "ActiveMQ/5.17.2");
  const subscription = await borrow(edge);
  for (let delivery = 1; delivery <= 3; delivery++) await edge.client.nack(await subscription.next());
  await edge.client.nack(await subscription.next(), { requeue: false });
  const { command, headers } = await edge.upstream.heard.next();
  assert.deepEqual([command, headers.id, headers.requeue], ["NACK", "a1", "false"]);
});

test("ActiveMQ gets text without a length, so that its Java consumers see text", async (t) => {
  const { upstream, client } = await startEdgeOf(t, "ActiveMQ/5.17.2");
  await client.sendAll("/queue/q", ["text", Buffer.of(0, 255)]);
  assert.deepEqual((await upstream.heard.take(2)).map(({ headers }) => headers["content-length"]), [undefined, "2"]);
});

test("what a consumer leaves unacked goes back to RabbitMQ, which takes it only at a close", async (t) => {
  const edge = await startEdgeOf(t, "RabbitMQ/4.2.5");
  await (await borrow(edge)).next();
  await edge.client.destroy();
  await until(() => edge.upstream.sockets.length === 2 && edge.upstream.sockets[0].destroyed, "a new connection");
});
