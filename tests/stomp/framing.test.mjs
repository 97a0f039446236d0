import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { encodeFrame, sleep, until } from "../support/index.mjs";
import { assertHeaders, errorOf, EVERYWHERE, LIKE_ACTIVEMQ, LIKE_RABBITMQ, MANTOU_ONLY } from "./scenario.mjs";
import { INDIVIDUAL, lastingScenario, PERSISTENT, scenario, scenarios, withConfig } from "./scenario.mjs";

const SCRIPTS = "饅頭 まんとう 만두 манты مانتو 🥟 e\u0301";

scenarios("a message arrives whole", () => {
  lastingScenario("with any bytes in its body", EVERYWHERE, async (s) => {
    const everyByte = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    const bodies = [everyByte, "", "\0", "\n", "\r\n\r\n", "\0\nSEND\n\n\0", SCRIPTS, randomBytes(300_000)].map(
      (body) => Buffer.from(body),
    );
    await s.send(s.queue, bodies, PERSISTENT);
    await s.interlude();
    const messages = await (await s.subscribe(s.queue)).take(bodies.length);
    assert.deepEqual(
      messages.map((message) => message.body),
      bodies,
    );
  });

  lastingScenario("with any script and any separator in its headers", LIKE_RABBITMQ, async (s) => {
    const headers = {
      [SCRIPTS]: SCRIPTS,
      "a:b": "c:d",
      "line\nfeed": "x\ny\r",
      "back\\slash": "C:\\new\\c",
      empty: "",
      padded: " x ",
    };
    await s.send(s.queue, "body", { ...headers, ...PERSISTENT });
    await s.interlude();
    assertHeaders(await (await s.subscribe(s.queue)).next(), headers);
  });

  lastingScenario("with any script, a colon or a slash in its destination", LIKE_ACTIVEMQ, async (s) => {
    const destination = `${s.queue}/${SCRIPTS}:1`;
    await s.send(destination, "body", PERSISTENT);
    await s.interlude();
    assertHeaders(await (await s.subscribe(destination)).next(), { destination });
  });

  for (const [mebibytes, options] of [
    [3, EVERYWHERE],
    [16, LIKE_ACTIVEMQ],
  ]) {
    scenario(`at ${mebibytes} MiB`, options, async (s) => {
      const body = randomBytes(mebibytes << 20);
      await s.send(s.queue, body);
      assert.ok((await (await s.subscribe(s.queue)).next()).body.equals(body));
    });
  }

  scenario("or is refused, naming the size limit", withConfig('[limits]\nmessage = "1 MiB"'), async (s) => {
    const limit = 1 << 20;
    const tooLarge = Buffer.alloc(limit + 1, "x");
    for (const length of [{}, { "content-length": undefined }]) {
      const error = await s.refusal("SEND", { destination: s.queue, ...length }, tooLarge);
      assert.equal(error.code, "too-large");
      assert.match(error.message, /1 MiB|1048576/);
      await s.send(s.queue, tooLarge.subarray(1), length);
    }
    assert.deepEqual(
      (await s.drain(s.queue)).map((text) => text.length),
      [limit, limit],
    );
  });

  scenario("a huge content-length is refused from the header alone", MANTOU_ONLY, async (s) => {
    for (const url of [s.broker.tcpUrl, s.broker.wsUrl]) {
      const client = await s.connect({}, url);
      client.write(`SEND\ndestination:${s.queue}\ncontent-length:999999999\n\n`);
      assert.match((await errorOf(client)).message, /16 MiB|16777216/);
    }
  });
});

scenarios("framing", () => {
  scenario("frames may be cut anywhere, and an LF is a heart-beat only between them", EVERYWHERE, async (s) => {
    const client = await s.connect();
    const send = (body, headers) => encodeFrame("SEND", { destination: s.queue, ...headers }, body);
    const stream = [send("\né\0\n"), "\n\n", send("\nb\n", { "content-length": undefined })];
    for (const byte of Buffer.concat(stream.map((part) => Buffer.from(part)))) {
      client.write([byte]);
      await sleep(1);
    }
    await client.send(s.queue, "c");
    assert.deepEqual(await s.drain(s.queue), ["\né\0\n", "\nb\n", "c"]);
  });

  scenario("lines may end in CRLF", LIKE_RABBITMQ, async (s) => {
    const subscription = await s.subscribe(s.queue);
    (await s.connect()).write(`SEND\r\ndestination:${s.queue}\r\nkey:value\r\n\r\nbody\r\n\0\r\n`);
    const message = await subscription.next();
    assert.deepEqual([message.headers.key, message.text], ["value", "body\r\n"]);
  });

  scenario("of a repeated header, the first counts", EVERYWHERE, async (s) => {
    const subscription = await s.subscribe(s.queue);
    (await s.connect()).write(`SEND\ndestination:${s.queue}\ndestination:${s.topic}\nkey:first\nkey:second\n\n\0`);
    assertHeaders(await subscription.next(), { destination: s.queue, key: "first" });
  });

  scenario("an unescaped colon is part of a value", EVERYWHERE, async (s) => {
    const subscription = await s.subscribe(s.queue);
    (await s.connect()).write(`SEND\ndestination:${s.queue}\nat:12:30\n\n\0`);
    assertHeaders(await subscription.next(), { at: "12:30" });
  });

  scenario("an ACK that echoes its message's content-length takes effect", EVERYWHERE, async (s) => {
    await s.send(s.queue, "hello");
    const subscription = await s.subscribe(s.queue, INDIVIDUAL, { "accept-version": "1.0" });
    const { headers } = await subscription.next();
    await subscription.client.request("ACK", { "message-id": headers["message-id"], "content-length": 5 });
    await subscription.client.disconnect();
    assert.deepEqual(await s.drain(s.queue), []);
  });
});

scenarios("between versions", () => {
  scenario("a backslash from a 1.0 client is literal", MANTOU_ONLY, async (s) => {
    const subscribers = [await s.subscribe(s.topic), await s.subscribe(s.topic, {}, { "accept-version": "1.0" })];
    await (await s.connect({ "accept-version": "1.0" })).send(s.topic, "", { path: "C:\\new\\table" });
    for (const subscriber of subscribers) assertHeaders(await subscriber.next(), { path: "C:\\new\\table" });
  });

  scenario("a newline in a header cannot forge another for a 1.0 client", LIKE_RABBITMQ, async (s) => {
    const subscription = await s.subscribe(s.queue, {}, { "accept-version": "1.0" });
    await s.send(s.queue, "body", { note: "a\nforged:yes\n\nb", "c\nforged": "yes" });
    const message = await subscription.next();
    assert.deepEqual([message.headers.forged, message.text], [undefined, "body"]);
  });

  scenario("a 1.1 client is sent no \\r escape, which it does not know", MANTOU_ONLY, async (s) => {
    const subscription = await s.subscribe(s.queue, {}, { "accept-version": "1.1" });
    let wire = "";
    subscription.client.socket.on("data", (bytes) => (wire += bytes));
    await s.send(s.queue, "body", { note: "a\rb:c" });
    await subscription.next();
    assert.match(wire, /\nnote:a[^\\]b\\cc\n/);
  });

  scenario("a 1.0 client gets a line end after each frame, which php-stomp needs", EVERYWHERE, async (s) => {
    const subscription = await s.subscribe(s.queue, {}, { "accept-version": "1.0" });
    await s.send(s.queue, "body");
    await subscription.next();
    await until(() => subscription.client.heartBeats === 3);
  });

  scenario("a 1.0 client may subscribe and unsubscribe by destination", EVERYWHERE, async (s) => {
    const client = await s.connect({ "accept-version": "1.0" });
    await client.request("SUBSCRIBE", { destination: s.queue });
    await s.send(s.queue, "first");
    assert.equal((await client.next()).text, "first");
    await client.request("UNSUBSCRIBE", { destination: s.queue });
    await s.send(s.queue, "second");
    assert.deepEqual(await s.drain(s.queue), ["second"]);
  });
});

scenarios("a malformed frame", () => {
  const MALFORMED = [
    ["an unknown command", "PUBLISH\n\n\0", /PUBLISH/],
    ["a header with no colon", "SEND\ndestination:/queue/a\nno colon here\n\n\0", /no colon here/],
    ["an undefined escape", "SEND\ndestination:/queue/a\nkey:a\\tb\n\n\0", /escape/],
    ["a length that counts characters", "SEND\ndestination:/queue/a\ncontent-length:1\n\né\0", /bytes/],
    ["a length that is no number", "SEND\ndestination:/queue/a\ncontent-length:-5\n\n\0", /-5/],
    ["endless headers", `SEND\ndestination:/queue/a\nkey:${"x".repeat(70_000)}`, /64 KiB|65536/],
    ["too many headers", `SEND\ndestination:/queue/a\n${"k:v\n".repeat(1001)}\n\0`, /1000/],
    ["100 kB after it", `PUBLISH\n\n\0${"x".repeat(100_000)}`, /PUBLISH/],
  ];
  for (const [what, text, explanation] of MALFORMED) {
    scenario(`with ${what} gets an ERROR that says so, and harms nobody else`, MANTOU_ONLY, async (s) => {
      const bystander = await s.subscribe("/queue/a");
      const client = await s.connect();
      client.write(text);
      const error = await errorOf(client);
      assert.match(error.message, explanation);
      await client.closed;
      assert.deepEqual(await s.rest(bystander), []);
    });
  }
});
