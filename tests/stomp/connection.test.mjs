import assert from "node:assert/strict";
import { sleep, until } from "../support/index.mjs";
import { assertHeaders, errorOf, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { scenario, scenarios, withConfig } from "./scenario.mjs";

const LOGIN_LINES = "login:guest\npasscode:guest\n";

async function answerTo(stage, text) {
  const client = await stage.open();
  client.write(text);
  return client.next();
}

scenarios("connecting", () => {
  for (const [offer, version] of [
    ["1.0", "1.0"],
    ["1.0,1.1", "1.1"],
    ["1.2,1.0,1.1", "1.2"],
    ["1.1,9.9", "1.1"],
    [undefined, "1.0"],
  ]) {
    scenario(`accept-version ${offer} gives ${version}`, EVERYWHERE, async (s) => {
      const { connected } = await s.connect({ "accept-version": offer });
      assert.equal(connected.version, version);
      assert.match(connected["heart-beat"], /^\d+,\d+$/);
      assert.ok(connected.session && connected.server);
    });
  }

  scenario("with no version in common, the ERROR lists the supported ones", LIKE_RABBITMQ, async (s) => {
    await assert.rejects(s.connect({ "accept-version": "2.0" }), (error) => error.headers.version === "1.0,1.1,1.2");
  });

  scenario("STOMP is another name for CONNECT", EVERYWHERE, async (s) => {
    assert.equal((await answerTo(s, `STOMP\naccept-version:1.2\nhost:/\n${LOGIN_LINES}\n\0`)).command, "CONNECTED");
  });

  scenario("CONNECT may have CRLF line ends and no host", EVERYWHERE, async (s) => {
    const connect = `CONNECT\naccept-version:1.1,1.2\n${LOGIN_LINES}\n\0`.replaceAll("\n", "\r\n");
    assertHeaders(await answerTo(s, connect), { version: "1.2" });
  });

  scenario("CONNECT may have a stray newline as its body", EVERYWHERE, async (s) => {
    assert.equal((await answerTo(s, `CONNECT\n${LOGIN_LINES}\n\n\0`)).command, "CONNECTED");
  });

  scenario("any host is accepted", LIKE_ACTIVEMQ, async (s) => {
    assert.equal((await s.connect({ host: "broker.example" })).connected.version, "1.2");
  });

  scenario("colons and backslashes in CONNECT are literal", LIKE_ACTIVEMQ, async (s) => {
    assert.equal((await s.connect({ login: "corp\\tom", passcode: "a:b\\" })).connected.version, "1.2");
  });

  scenario("a frame before CONNECT is an ERROR", EVERYWHERE, async (s) => {
    await s.refusal("SEND", { destination: s.queue }, "early", await s.open());
    assert.deepEqual(await s.drain(s.queue), []);
  });

  scenario("a second CONNECT is an ERROR", MANTOU_ONLY, async (s) => {
    assert.match((await s.refusal("CONNECT", { "accept-version": "1.2" })).message, /CONNECT/i);
  });

  scenario("the server header can be configured", withConfig('server-name = "ActiveMQ/5.17.2"'), async (s) => {
    assert.equal((await s.connect()).connected.server, "ActiveMQ/5.17.2");
  });

  scenario("store-id stays the same across a restart", MANTOU_ONLY, async (s) => {
    const before = (await s.connect()).connected["store-id"];
    assert.ok(before);
    await s.crash();
    assert.equal((await s.connect()).connected["store-id"], before);
  });
});

scenarios("client ids", () => {
  scenario("a second connection with an id in use is refused, and the first is untouched", LIKE_ACTIVEMQ, async (s) => {
    const first = await s.subscribe(s.topic, {}, { "client-id": s.id });
    await assert.rejects(s.connect({ "client-id": s.id }), new RegExp(s.id));
    await assert.rejects(s.connect({ "client-id": s.id }), new RegExp(s.id));
    await s.send(s.topic, "still here");
    assert.deepEqual(await s.rest(first), ["still here"]);
  });

  scenario("an id is free once its DISCONNECT has its receipt", EVERYWHERE, async (s) => {
    for (let round = 0; round < 5; round++) {
      const client = await s.connect({ "client-id": s.id });
      assert.equal((await client.request("DISCONNECT")).command, "RECEIPT");
    }
  });

  scenario("takeover replaces the first connection, and tells it why", MANTOU_ONLY, async (s) => {
    await s.send(s.queue, "held");
    const first = await s.subscribe(s.queue, { ack: "client" }, { "client-id": s.id });
    await first.next();
    const second = await s.subscribe(s.queue, {}, { "client-id": s.id, takeover: true });
    assertHeaders(await errorOf(first.client), { code: "taken-over", fatal: "true" });
    await first.client.closed;
    assert.deepEqual(await s.rest(second), ["held"]);
  });
});

scenarios("receipts", () => {
  scenario("receipts come in the order of their frames", LIKE_ACTIVEMQ, async (s) => {
    const client = await s.connect();
    client.frame("SEND", { destination: s.queue, persistent: true, receipt: "stored" }, "a");
    client.frame("SEND", { destination: s.topic, persistent: false, receipt: "passing" }, "b");
    client.frame("SUBSCRIBE", { destination: s.topic, id: "1", receipt: "a:b\\c" });
    client.frame("DISCONNECT", { receipt: "bye" });
    const receipts = await client.take(4);
    assert.deepEqual(
      receipts.map(({ headers }) => headers["receipt-id"]),
      ["stored", "passing", "a:b\\c", "bye"],
    );
  });

  scenario("what was sent just before closing still arrives", EVERYWHERE, async (s) => {
    const subscription = await s.subscribe(s.queue);
    const client = await s.connect();
    client.socket.end(`SEND\ndestination:${s.queue}\n\nlast words\0`);
    assert.equal((await subscription.next()).text, "last words");
  });
});

scenarios("heart-beats", () => {
  scenario("1000 ms is allowed each way, and the broker beats", EVERYWHERE, async (s) => {
    assert.equal((await s.connect({ "heart-beat": "1000,1000" })).connected["heart-beat"], "1000,1000");
    const listener = await s.connect({ "heart-beat": "0,1000" });
    await until(() => listener.heartBeats >= 3);
    assert.equal(listener.isClosed, false);
  });

  scenario("a silent client is closed; one that beats, or promised nothing, stays", EVERYWHERE, async (s) => {
    const [beating, idle] = [await s.connect({ "heart-beat": "1000,0" }), await s.connect({ "heart-beat": "0,0" })];
    const silent = await s.connect({ "heart-beat": "1000,0" });
    while (!silent.isClosed) {
      beating.write("\n");
      await sleep(100);
    }
    for (const client of [beating, idle]) assert.equal((await client.send(s.topic)).command, "RECEIPT");
  });
});
