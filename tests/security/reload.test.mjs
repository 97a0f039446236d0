import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { get } from "node:https";
import { dirname } from "node:path";
import { test } from "node:test";
import { bodiesIn, certificate, connect, startBroker, table } from "../support/index.mjs";
import { as, hash, unrestricted, user } from "../support/users.mjs";
import { refused, served } from "./support.mjs";

const secure = (broker) => [`tls://127.0.0.1:${broker.stompPort}`, `wss://127.0.0.1:${broker.wsPort}/ws`];

test("every listener speaks TLS, and a reload changes the certificate without dropping anyone", async (t) => {
  const old = await certificate();
  const broker = await startBroker({ t, config: table("[tls]", old.files) });
  const clients = await Promise.all(secure(broker).map((url) => connect(url, {}, { ca: old.ca })));
  await assert.rejects(broker.connect());

  const { ca } = await certificate(dirname(old.files.key));
  assert.match(await broker.reload(), /reloaded/);
  for (const url of secure(broker)) {
    await assert.rejects(connect(url, {}, { ca: old.ca }), /certificate/);
    clients.push(await connect(url, {}, { ca }));
  }
  for (const client of clients) await served(client);
  const [response] = await once(get(`https://127.0.0.1:${broker.adminPort}/healthz`, { ca }), "response");
  assert.equal(response.resume().statusCode, 200);

  writeFileSync(old.files.certificate, old.ca);
  assert.match(await broker.reload(), /cannot reload.*certificate\.pem with the key/);
  await served(await connect(secure(broker)[0], {}, { ca }));
});

test("TLS can be left off some listeners", async (t) => {
  const { files, ca } = await certificate();
  const broker = await startBroker({ t, config: table("[tls]", { ...files, listeners: ["ws"] }) });
  await served(await broker.connect());
  await served(await connect(secure(broker)[1], {}, { ca }));
});

test("a reload adds and removes users, and drops only those who are no longer allowed", async (t) => {
  const broker = await startBroker({ t, config: ["ann", "bob", "cat"].map(unrestricted).join("") });
  const [ann, bob, cat] = await Promise.all(["ann", "bob", "cat"].map((name) => broker.connect(as(name))));
  const news = await ann.subscribe("/topic/news");

  await broker.reload(unrestricted("ann") + user("cat", { password: await hash("new") }) + unrestricted("dan"));
  for (const client of [bob, cat]) {
    await client.closed;
    assert.equal(client.error.code, "unauthorized");
  }
  for (const name of ["bob", "cat"]) await refused(broker.connect(as(name)), "unauthorized");
  await broker.connect({ login: "cat", passcode: "new" });
  await (await broker.connect(as("dan"))).send("/topic/news", "hello");
  assert.equal((await news.next()).text, "hello");
});

test("a reload takes permissions from those who are using them, and gives new ones", async (t) => {
  const ann = (pattern) => unrestricted("root") + user("ann", { send: pattern, subscribe: [`/queue/kept`, pattern] });
  const broker = await startBroker({ t, config: ann("/queue/old") });
  const recoverable = () => broker.connect(as("ann", { errors: "recoverable" }));
  const [root, reader, writer, committer] = await Promise.all([
    broker.connect(as("root")),
    ...[1, 2, 3].map(recoverable),
  ]);
  await writer.send("/queue/old", "before");
  const kept = await writer.subscribe("/queue/kept");
  const old = await reader.subscribe("/queue/old", { ack: "client" });
  await old.next();
  await committer.request("BEGIN", { transaction: "t" });
  await committer.send("/queue/old", "begun before", { transaction: "t" });

  await broker.reload(ann("/queue/new"));
  assert.equal((await reader.next()).headers.code, "forbidden");
  await refused(writer.send("/queue/old"), "forbidden");
  await refused(committer.request("COMMIT", { transaction: "t" }), "forbidden");
  await writer.send("/queue/new");
  await root.send("/queue/old", "after");
  await root.send("/queue/kept", "after");
  assert.equal((await kept.next()).text, "after");
  assert.deepEqual(await bodiesIn(root, "/queue/old"), ["before", "after"]);
  assert.deepEqual(old.frames, []);
});

test("a durable subscription cannot be resumed once its topic is forbidden", async (t) => {
  const config = (subscribe) => unrestricted("root") + user("ann", { subscribe });
  const broker = await startBroker({ t, config: config(["/topic/>"]) });
  const resume = async (topic) =>
    (await broker.connect(as("ann", { "client-id": "c", takeover: "true" }))).subscribe(topic, {
      "activemq.subscriptionName": "n",
    });
  await (await resume("/topic/old")).client.disconnect();
  await broker.reload(config(["/topic/new"]));
  const root = await broker.connect(as("root"));
  await root.send("/topic/old", "secret");

  await refused(resume("/topic/old"), "forbidden");
  const moved = await resume("/topic/new");
  await root.send("/topic/new", "allowed");
  assert.equal((await moved.next()).text, "allowed");
});

test("a wrong reload changes nothing, and one with no users left lets nobody in", async (t) => {
  const broker = await startBroker({ t, config: unrestricted("ann") });
  const ann = await broker.connect(as("ann"));
  assert.match(await broker.reload(`${unrestricted("bob")}sned = []`), /cannot reload.*line 6.*`send`/);
  await served(ann);
  await refused(broker.connect(as("bob")), "unauthorized");

  assert.match(await broker.reload(""), /reloaded/);
  await ann.closed;
  for (const headers of [as("ann"), {}]) await refused(broker.connect(headers), "unauthorized");
});
