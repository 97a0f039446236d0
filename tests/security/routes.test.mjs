// Every route to a message, tried by a user who may not have it. `root` may do anything, and is served throughout.
import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { bodiesIn, browse, startBroker, table } from "../support/index.mjs";
import { as, unrestricted, user } from "../support/users.mjs";
import { refused, served } from "./support.mjs";

const OWN = ["/queue/own.>", "/topic/own.>", "/queue/inbox.{user}", "/queue/home.{user}.>"];
const ODD_NAMES = ["*", "#", ">", "ann.x", "ann,secret", "ann/x", "ann%2Ex"];
const config = [
  unrestricted("root"),
  user("nobody"),
  user("ann", {
    send: [...OWN, "/queue/drop", "/exchange/shop/own.>", "/topic/VirtualTopic.own"],
    subscribe: [
      ...OWN,
      "/queue/Consumer.ann.>",
      "/exchange/shop/own.>",
      "/exchange/all/own",
      "/exchange/amq.fanout",
      "/topic/one.*",
    ],
  }),
  ...["bob", ...ODD_NAMES].map((name) => user(name, { send: OWN, subscribe: OWN })),
  table("[[exchange]]", { name: "shop", type: "topic" }),
  table("[[exchange]]", { name: "all", type: "fanout" }),
  table("[[binding]]", { exchange: "shop", key: "secret.#", queue: "/queue/secret" }),
].join("");

const broker = await startBroker({ config });
after(() => broker.kill9());
const root = await broker.connect(as("root"));
await root.send("/queue/secret", "secret");

afterEach(async () => {
  await served(root);
  assert.deepEqual(await bodiesIn(root, "/queue/secret"), ["secret"]);
});

async function logIn(t, name, headers) {
  const client = await broker.connect(as(name, { errors: "recoverable", ...headers }));
  t.after(() => client.disconnect().catch(() => {}));
  return client;
}

const forbidden = (attempt) => refused(attempt, "forbidden");

/** Asserts that nothing reaches `subscription` before a message that `root` now sends to `destination`. */
async function gotNothing(subscription, destination) {
  await root.send(destination, "marker");
  assert.equal((await subscription.next()).text, "marker");
}

test("what is not listed is denied, with an ERROR that names it and then closes", async (t) => {
  const nobody = await logIn(t, "nobody");
  for (const destination of ["/queue/own.a", "/topic/own.a", "/exchange/shop/own.a", "/queue/DLQ"]) {
    await forbidden(nobody.send(destination));
    await forbidden(nobody.subscribe(destination));
  }
  const plain = await broker.connectWs(as("ann"));
  await refused(plain.send("/queue/secret", "x"), "forbidden", /\/queue\/secret/);
  await plain.closed;
});

test("sending and subscribing are separate, and so are queues and topics", async (t) => {
  const ann = await logIn(t, "ann");
  await ann.send("/queue/drop", "x");
  await forbidden(ann.subscribe("/queue/drop"));
  await forbidden(ann.send("/topic/drop"));
  await ann.subscribe("/topic/one.a");
  await forbidden(ann.send("/topic/one.a"));
});

test("a wildcard must lie wholly within what is allowed", async (t) => {
  const ann = await logIn(t, "ann");
  for (const pattern of [">", "#", "*", "*.a", "#.own.a", "one.>", "one.#", "one.*.*", "inbox.*", "home.*.a"]) {
    for (const space of ["/topic/", "/queue/"]) await forbidden(ann.subscribe(space + pattern));
  }
  for (const pattern of ["/topic/one.*", "/topic/own.#", "/topic/own.*.a", "/queue/home.ann.*"])
    await ann.subscribe(pattern);
});

test("each part of a composite destination is checked, and none is used if one is refused", async (t) => {
  const ann = await logIn(t, "ann");
  for (const other of [
    "secret",
    "/queue/secret",
    " /queue/secret",
    "queue://secret",
    "/topic/secret",
    "topic://secret",
  ]) {
    await forbidden(ann.send(`/queue/own.composite,${other}`, "x"));
    await forbidden(ann.subscribe(`/queue/own.composite,${other}`));
  }
  assert.deepEqual(await browse(root, "/queue/own.composite"), []);
});

test("an alias is checked as what it stands for", async (t) => {
  const ann = await logIn(t, "ann");
  for (const alias of ["secret", "/amq/queue/secret", "/exchange/amq.topic/secret"]) {
    await forbidden(ann.send(alias, "x"));
    await forbidden(ann.subscribe(alias));
  }
  // In AMQP, the exchange with no name reaches every queue.
  await refused(ann.send("/exchange//secret", "x"), "invalid");
  await refused(ann.subscribe("/exchange//secret"), "invalid");
  for (const alias of ["own.alias", "/amq/queue/own.alias", "/exchange/amq.topic/own.alias"])
    await ann.send(alias, "x");
});

test("a repeated destination header, a transaction and a delay change nothing", async (t) => {
  const ann = await logIn(t, "ann");
  ann.write("SEND\ndestination:/queue/own.first\ndestination:/queue/secret\n\nx\0");
  await forbidden(ann.send("/queue/secret", "x", { AMQ_SCHEDULED_DELAY: 1 }));
  await ann.request("BEGIN", { transaction: "t" });
  await forbidden(ann.send("/queue/secret", "x", { transaction: "t" }));
  await forbidden(ann.request("COMMIT", { transaction: "t" }));
});

test("an exchange is checked by its name and its key", async (t) => {
  const ann = await logIn(t, "ann");
  for (const destination of [
    "/exchange/shop/secret.a",
    "/exchange/shop",
    "/exchange/shop/#",
    "/exchange/amq.direct/own.a",
  ]) {
    await forbidden(ann.send(destination, "x"));
    await forbidden(ann.subscribe(destination));
  }
  const own = await ann.subscribe("/exchange/shop/own.#");
  await ann.send("/exchange/shop/own.a", "mine");
  assert.equal((await own.next()).text, "mine");
});

test("a fanout exchange ignores keys, so a permission for one key does not open it", async (t) => {
  const ann = await logIn(t, "ann");
  await forbidden(ann.subscribe("/exchange/all/own"));
  await ann.subscribe("/exchange/amq.fanout");
});

test("a virtual topic's queue needs the topic too", async (t) => {
  const ann = await logIn(t, "ann");
  await forbidden(ann.subscribe("/queue/Consumer.ann.VirtualTopic.secret"));
  await forbidden(ann.subscribe("/queue/Consumer.ann.VirtualTopic.>"));
  await forbidden(ann.send("/topic/VirtualTopic.secret"));
  await forbidden(ann.subscribe("/queue/Consumer.bob.VirtualTopic.own"));
});

test("x-queue-name needs both the topic and the queue", async (t) => {
  const ann = await logIn(t, "ann");
  const durable = (queue) => ({ durable: "true", "auto-delete": "false", "x-queue-name": queue });
  await forbidden(ann.subscribe("/topic/own.a", durable("secret")));
  await forbidden(ann.subscribe("/topic/own.a", { "x-queue-name": "secret" }));
  await forbidden(ann.subscribe("/topic/secret", durable("own.bound")));
  await assert.rejects(ann.request("UNSUBSCRIBE", { id: "x", destination: "/topic/own.a", ...durable("secret") }));
  await ann.subscribe("/topic/own.a", durable("own.bound"));
  await forbidden(ann.subscribe("/topic/own.a", durable("Consumer.ann.new")));
  await ann.subscribe("/topic/one.a", durable("Consumer.ann.new"));
  await root.send("/queue/Consumer.ann.jobs", "from root alone");
  await forbidden(ann.subscribe("/topic/one.a", durable("Consumer.ann.jobs")));
  await forbidden(ann.subscribe("/topic/own.a", durable("Consumer.ann.jobs")));
});

test("browsing and retained messages need the permission to subscribe", async (t) => {
  const ann = await logIn(t, "ann");
  await root.send("/topic/secret", "secret", { "ActiveMQ.Retain": "true" });
  for (const queue of ["/queue/secret", "/queue/drop", "/queue/>"])
    await forbidden(ann.subscribe(queue, { browser: "true" }));
  await forbidden(ann.subscribe("/topic/secret", { "activemq.retroactive": "true" }));
  await gotNothing(await ann.subscribe("/topic/own.>", { "activemq.retroactive": "true" }), "/topic/own.marker");
});

test("reply-to cannot make a responder send where the requester may not go", async (t) => {
  const ann = await logIn(t, "ann");
  for (const to of [
    "/queue/secret",
    "secret",
    "/queue/inbox.ann,/queue/secret",
    "/topic/one.a",
    "/exchange/shop/secret",
  ]) {
    await forbidden(ann.send("/queue/drop", "x", { "reply-to": to }));
  }
  for (const to of ["/queue/Consumer.ann.replies", "/topic/own.replies"])
    await ann.send("/queue/drop", "x", { "reply-to": to });
});

test("a temporary queue takes replies from anyone who was told of it, and is read by its owner alone", async (t) => {
  const [ann, bob] = [await logIn(t, "ann"), await logIn(t, "bob")];
  const replies = await ann.subscribe("/temp-queue/r");
  const requests = await bob.subscribe("/queue/own.requests");
  await ann.send("/queue/own.requests", "question", { "reply-to": "/temp-queue/r" });
  const address = (await requests.next()).headers["reply-to"];

  await refused(bob.subscribe(address), "invalid");
  await refused(bob.subscribe(address, { browser: "true" }), "invalid");
  const namesake = await bob.subscribe("/temp-queue/r");
  const everything = await root.subscribe("/queue/>", { selector: "answer = 'yes'" });
  await bob.send(address, "answer", { answer: "yes" });
  assert.equal((await replies.next()).text, "answer");
  await everything.unsubscribe();
  assert.deepEqual([...namesake.frames, ...everything.frames], []);
});

test("dead-letter arguments need the permission to send where they point", async (t) => {
  const ann = await logIn(t, "ann");
  const to = (exchange, key) => ({
    "x-message-ttl": 1,
    "x-dead-letter-exchange": exchange,
    "x-dead-letter-routing-key": key,
  });
  for (const headers of [to("", "secret"), to("shop", "secret.a"), to("amq.topic", "secret")]) {
    await forbidden(ann.send("/queue/own.dying", "x", headers));
    await forbidden(ann.subscribe("/queue/own.dying", headers));
  }
  await forbidden(ann.subscribe("/queue/own.dying", { "x-dead-letter-exchange": "shop" }));
  const dead = await ann.subscribe("/queue/own.dead");
  await ann.send("/queue/own.dying", "expired", to("", "own.dead"));
  assert.equal((await dead.next()).text, "expired");
});

test("a dead letter's origin cannot be forged", async (t) => {
  const ann = await logIn(t, "ann");
  await ann.send("/queue/own.forged", "x", { "original-destination": "/queue/secret", "dead-letter-count": 1 });
  await ann.nack(await (await ann.subscribe("/queue/own.forged", { ack: "client" })).next(), { requeue: "false" });
  assert.equal((await browse(root, "/queue/DLQ")).at(-1).headers["original-destination"], "/queue/own.forged");
});

test("one who may only send to a queue cannot set it to drop its messages or pass them on", async (t) => {
  const ann = await logIn(t, "ann");
  const diverted = { "x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "own.loot" };
  for (const headers of [diverted, { "x-max-length": 1 }, { "x-expires": 1 }]) {
    await forbidden(ann.send("/queue/drop", "x", headers));
  }
});

test("an ack cannot settle a message that went to someone else", async (t) => {
  const ann = await logIn(t, "ann");
  const holder = await logIn(t, "root");
  const message = await (await holder.subscribe("/queue/secret", { id: "s", ack: "client" })).next();
  await ann.subscribe("/queue/own.empty", { id: "s", ack: "client" });
  await ann.ack(message);
  await ann.nack(message, { requeue: "false" });
  await holder.disconnect();
});

const DURABLES = {
  "a client id and a name": { "activemq.subscriptionName": "n" },
  "a topic and an id": { durable: "true", "auto-delete": "false" },
  "a shared name": { "durable-subscription-name": "n", shared: "true" },
};

for (const [index, [identity, durable]] of Object.entries(DURABLES).entries()) {
  test(`another user's durable subscription cannot be read or removed by ${identity}`, async (t) => {
    const [topic, headers, clientId] = [
      `/topic/own.durable${index}`,
      { id: "d", ...durable },
      { "client-id": `c${index}` },
    ];
    await (await (await logIn(t, "bob", clientId)).subscribe(topic, headers)).client.disconnect();
    await root.send(topic, "for bob");

    const ann = await logIn(t, "ann", clientId);
    await refused(ann.request("UNSUBSCRIBE", { destination: topic, ...headers }), "not-found");
    await gotNothing(await ann.subscribe(topic, headers), topic);
    assert.equal((await (await (await logIn(t, "bob", clientId)).subscribe(topic, headers)).next()).text, "for bob");
  });
}

test("another user's client id can be neither blocked nor taken over", async (t) => {
  await logIn(t, "ann", { "client-id": "till" });
  const bob = await logIn(t, "bob", { "client-id": "till" });
  await logIn(t, "ann", { "client-id": "till", takeover: "true" });
  await bob.send("/queue/own.till");
});

test("another user's producer-id cannot make their messages pass for duplicates", async (t) => {
  for (const [name, seq] of [
    ["ann", 1000],
    ["bob", 1],
    ["bob", 1],
  ]) {
    await (await logIn(t, name)).send("/queue/own.numbered", name, { "producer-id": "p", "producer-seq": seq });
  }
  assert.deepEqual(await bodiesIn(root, "/queue/own.numbered"), ["ann", "bob"]);
});

test("a name with a dot or a wildcard in it is one literal word", async (t) => {
  for (const name of ODD_NAMES) {
    const client = await logIn(t, name);
    for (const queue of ["inbox.ann", "inbox.*", "inbox.>", "inbox.#", "home.ann.x", "home.ann.x.y", "secret"]) {
      await forbidden(client.subscribe(`/queue/${queue}`));
      await forbidden(client.send(`/queue/${queue}`));
    }
  }
  await (await logIn(t, "ann.x")).subscribe("/queue/inbox.ann%2Ex");
  await forbidden((await logIn(t, "ann%2Ex")).subscribe("/queue/inbox.ann%2Ex"));
});

test("the sender's name cannot be forged", async (t) => {
  const ann = await logIn(t, "ann");
  const subscription = await root.subscribe("/queue/own.stamped", { selector: `"user-id" = 'ann'` });
  await ann.send("/queue/own.stamped", "", { "user-id": "root", note: "x\nuser-id:root" });
  ann.write("SEND\nuser-id:root\ndestination:/queue/own.stamped\nuser-id:root\n\n\0");
  for (const message of await subscription.take(2)) assert.equal(message.headers["user-id"], "ann");
});

test("a subscriber cannot have a topic's sends refused unless it may send there", async (t) => {
  const ann = await logIn(t, "ann");
  const veto = { durable: true, "x-max-length": 0, "x-overflow": "reject-publish" };
  await forbidden(ann.subscribe("/topic/one.*", veto));
  await ann.send("/queue/own.full", "x", { "x-max-length": 1, "x-overflow": "reject-publish" });
  await forbidden(ann.subscribe("/topic/one.*", { "x-queue-name": "own.full" }));
  await ann.subscribe("/topic/own.veto", { ...veto, durable: false });
});
