// The frames of Spring's StompBrokerRelayMessageHandler, as read from its source: one "system" connection for what the
// application sends, and one connection for each browser, whose frames it forwards under a shared login.
import assert from "node:assert/strict";
import { assertHeaders, EVERYWHERE, scenario, scenarios } from "../stomp/scenario.mjs";
import { numbers } from "../support/index.mjs";

const JSON_TYPE = { "content-type": "application/json" };

// It sends `host` only if a virtual host is configured.
const connectSystem = (stage) =>
  stage.connect({ "accept-version": "1.1,1.2", "heart-beat": "10000,10000", host: undefined });
const connectSession = (stage) =>
  stage.connect({ "accept-version": "1.1,1.0", "heart-beat": "10000,10000", host: undefined });

/** It asks for no receipts, and gives every SEND a content-length, last. */
function send(client, destination, body, headers) {
  client.frame("SEND", { ...JSON_TYPE, ...headers, destination, "content-length": Buffer.byteLength(body) }, body);
}

/** A subscription to /user/queue/errors becomes one to a queue named after the session. */
const userQueue = (stage, session) => `${stage.queue}-errors-user${session}`;
const ORIGINAL = { simpOrigDestination: "/user/queue/errors" };

scenarios("Spring's broker relay", () => {
  scenario("broadcasts to sessions, and sends to one user", EVERYWHERE, async (s) => {
    const system = await connectSystem(s);
    assertHeaders({ headers: system.connected }, { version: "1.2", "heart-beat": "10000,10000" });
    const sessions = [];
    for (const name of ["4bd0xk1q", "zq7_c2mm"]) {
      const client = await connectSession(s);
      const prices = await client.subscribe(`${s.topic}.price.stock.*`, { id: "sub-0" });
      sessions.push({
        name,
        client,
        prices,
        errors: await client.subscribe(userQueue(s, name), { id: "sub-1", ...ORIGINAL }),
      });
    }
    system.write("\n");
    send(system, `${s.topic}.price.stock.TEA`, '{"price":3}');
    for (const { name } of sessions) send(system, userQueue(s, name), `"${name}"`, ORIGINAL);
    for (const { name, prices, errors } of sessions) {
      assertHeaders(await prices.next(), { destination: `${s.topic}.price.stock.TEA`, ...JSON_TYPE });
      const error = await errors.next();
      assert.deepEqual([error.text, error.headers.simpOrigDestination], [`"${name}"`, ORIGINAL.simpOrigDestination]);
    }
  });

  scenario(
    "passes on a message for a user of another server, with the headers that it came with",
    EVERYWHERE,
    async (s) => {
      const unresolved = `${s.topic}.unresolved-user`;
      const [here, there] = [await connectSystem(s), await connectSystem(s)];
      const broadcasts = await there.subscribe(unresolved, { id: "0" });
      const inbox = await (await connectSession(s)).subscribe(userQueue(s, "far"), { id: "sub-0" });
      send(here, unresolved, '"hello"', { simpOrigDestination: "/user/ann/queue/errors" });
      const { headers, text } = await broadcasts.next();
      // It finds its handler by this header.
      assert.equal(headers.destination, unresolved);
      send(there, userQueue(s, "far"), text, {
        ...headers,
        subscription: undefined,
        "message-id": undefined,
        ...ORIGINAL,
      });
      assert.equal((await inbox.next()).text, '"hello"');
    },
  );

  scenario("opens and closes many sessions, each leaving its queue behind", EVERYWHERE, async (s) => {
    const system = await connectSystem(s);
    for (const wave of numbers(4)) {
      const visits = numbers(50).map(async (i) => {
        const client = await connectSession(s);
        const errors = await client.subscribe(userQueue(s, `${wave}x${i}`), { id: "sub-0", ...ORIGINAL });
        send(system, userQueue(s, `${wave}x${i}`), i, ORIGINAL);
        assert.equal((await errors.next()).text, i);
        // With no receipt asked for, it closes the socket as soon as DISCONNECT is written.
        client.frame("DISCONNECT");
        await client.destroy();
      });
      await Promise.all(visits);
    }
    assert.deepEqual(system.frames, []);
  });
});
