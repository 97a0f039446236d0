import { Client } from "@stomp/stompjs";
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import webstomp from "webstomp-client";
import WebSocket from "ws";
import { LIKE_RABBITMQ, LOGIN, MANTOU_ONLY, scenario, scenarios } from "../stomp/scenario.mjs";
import { Inbox } from "../support/inbox.mjs";
import { numbers } from "../support/index.mjs";

// Node 20 has no WebSocket of its own, and both clients look for the browser's.
globalThis.WebSocket = WebSocket;

const LONG_TEXT = "饅頭 🥟 ".repeat(20_000);

/** Subscribes with either library, and returns an inbox of its messages. */
function subscribe(client, destination, headers) {
  const inbox = new Inbox(destination);
  client.subscribe(destination, (message) => inbox.push(message), headers);
  return inbox;
}

const bodies = async (inbox, count) => (await inbox.take(count)).map((message) => message.body);

scenarios("@stomp/stompjs", () => {
  async function activate(stage, onConnect = () => {}) {
    const client = new Client({ brokerURL: stage.broker.wsUrl, connectHeaders: LOGIN });
    stage.atEnd(() => client.deactivate({ force: true }));
    await new Promise((resolve, reject) => {
      client.onConnect = () => resolve(onConnect(client));
      client.onStompError = (frame) => reject(new Error(frame.headers.message));
      client.activate();
    });
    return client;
  }

  scenario("sends, commits, acks, nacks and gets receipts", LIKE_RABBITMQ, async (s) => {
    const client = await activate(s);
    const inbox = subscribe(client, s.queue, { ack: "client-individual" });
    client.publish({ destination: s.queue, body: LONG_TEXT, headers: { note: "a:b\nc\\d" } });
    const first = await inbox.next();
    assert.deepEqual([first.body, first.headers.note], [LONG_TEXT, "a:b\nc\\d"]);
    const transaction = client.begin();
    first.ack({ transaction: transaction.id });
    client.publish({ destination: s.queue, body: "second", headers: { transaction: transaction.id } });
    transaction.commit();
    (await inbox.next()).nack();
    const again = await inbox.next();
    assert.deepEqual([again.body, again.headers.redelivered], ["second", "true"]);
    const receipt = new Promise((resolve) => client.watchForReceipt("acked", resolve));
    again.ack({ receipt: "acked" });
    await receipt;
    await client.deactivate();
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("gets a burst from a TCP client, in order", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(3000));
    assert.deepEqual(await bodies(subscribe(await activate(s), s.queue), 3000), numbers(3000));
  });

  scenario("exchanges binary bodies", MANTOU_ONLY, async (s) => {
    const client = await activate(s);
    const inbox = subscribe(client, s.topic);
    const binaryBody = randomBytes(200_000);
    client.publish({ destination: s.topic, binaryBody });
    assert.ok(binaryBody.equals((await inbox.next()).binaryBody));
  });

  scenario("reconnects after a crash, and its durable subscription has what it missed", MANTOU_ONLY, async (s) => {
    const inbox = new Inbox("the durable subscription");
    const durable = { id: "prices", durable: "true", "auto-delete": "false", ack: "client" };
    const client = await activate(s, (client) => client.subscribe(s.topic, (message) => inbox.push(message), durable));
    client.publish({ destination: s.topic, body: "unacked" });
    await inbox.next();
    await s.crash();
    await s.send(s.topic, "missed");
    assert.deepEqual(await bodies(inbox, 2), ["unacked", "missed"]);
  });
});

scenarios("webstomp-client", () => {
  async function connect(stage) {
    const client = webstomp.client(stage.broker.wsUrl);
    // It prints every frame unless told not to.
    client.debug = () => {};
    stage.atEnd(() => client.ws.terminate());
    await new Promise((resolve, reject) => client.connect(LOGIN.login, LOGIN.passcode, resolve, reject));
    return client;
  }

  scenario("sends, commits, acks and nacks", LIKE_RABBITMQ, async (s) => {
    const client = await connect(s);
    const inbox = subscribe(client, s.queue, { ack: "client" });
    const transaction = client.begin();
    client.send(s.queue, "饅頭 🥟", { transaction: transaction.id });
    transaction.commit();
    (await inbox.next()).nack();
    const again = await inbox.next();
    assert.deepEqual([again.body, again.headers.redelivered], ["饅頭 🥟", "true"]);
    const receipt = new Promise((resolve) => (client.onreceipt = resolve));
    again.ack({ receipt: "acked" });
    await receipt;
    await new Promise((resolve) => client.disconnect(resolve));
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("gets a burst, and a long text that it sent in pieces", LIKE_RABBITMQ, async (s) => {
    await s.send(s.queue, numbers(3000));
    const client = await connect(s);
    const inbox = subscribe(client, s.queue);
    // It cuts by UTF-16 units, which would split an emoji.
    const long = "饅頭 ".repeat(30_000);
    client.send(s.queue, long);
    assert.deepEqual(await bodies(inbox, 3001), [...numbers(3000), long]);
  });
});
