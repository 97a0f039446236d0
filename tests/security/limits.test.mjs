// Each limit that guards the broker from one client: a clear ERROR for that one, and service for another.
import assert from "node:assert/strict";
import { test } from "node:test";
import { browse, connect, open, sleep, startBroker, table, until } from "../support/index.mjs";
import { as, unrestricted } from "../support/users.mjs";
import { refused, served } from "./support.mjs";

/** A test with `ann`, who goes past `limits`, and `bob`, who must be served afterwards. */
function limit(name, limits, body) {
  test(name, async (t) => {
    const broker = await startBroker({
      t,
      config: table("[limits]", limits) + unrestricted("ann") + unrestricted("bob"),
    });
    const logIn = (name, headers) => broker.connect(as(name, { errors: "recoverable", flow: "refuse", ...headers }));
    // A login may run into a short time limit on a busy machine.
    const [ann, bob] = await Promise.all(["ann", "bob"].map((name) => until(() => logIn(name).catch(() => false))));
    const restarted = async () => {
      await served(bob);
      await broker.restart();
      return logIn("ann");
    };
    await body({ broker, ann, bob, logIn, restarted });
    if (!bob.isClosed) await served(bob);
    else assert.equal(bob.error?.code, "shutdown");
  });
}

async function closedWith(client, code, words) {
  await client.closed;
  assert.equal(client.error?.code, code);
  assert.match(client.error.message, words);
}

limit("connections in all", { connections: 3 }, async ({ broker, ann }) => {
  await until(() => broker.connectWs(as("ann")).catch(() => false));
  await refused(broker.connect(as("ann")), "limit", /connections/);
  await ann.disconnect();
  await until(() => broker.connect(as("ann")).catch(() => false));
});

limit("connections from one address", { "connections-per-address": 8 }, async ({ broker }) => {
  const from = (localAddress) => connect(broker.tcpUrl, as("ann"), { localAddress });
  for (let count = 0; count < 8; count++) await from("127.0.0.2");
  await refused(from("127.0.0.2"), "limit", /address/);
  await served(await from("127.0.0.3"));
});

limit("the time to CONNECT", { "connect-time": "1s" }, async ({ broker }) => {
  const [silent, beating] = await Promise.all([open(broker.wsUrl), open(broker.tcpUrl)]);
  while (!beating.isClosed) await sleep(50, beating.write("\n"));
  for (const client of [silent, beating]) await closedWith(client, "timeout", /CONNECT/);
});

limit("the time to finish a frame", { "frame-time": "1s" }, async ({ ann }) => {
  ann.write("SEND\ndestination:/queue/a\n\n");
  while (!ann.isClosed) await sleep(50, ann.write("x"));
  await closedWith(ann, "timeout", /frame/);
});

limit("the number of headers", { headers: 10 }, async ({ ann }) => {
  const headers = (count) => Object.fromEntries(Array.from({ length: count }, (_, number) => [`h${number}`, "x"]));
  await ann.send("/queue/a", "", headers(7));
  await refused(ann.send("/queue/a", "", headers(11)), "too-large", /10/);
});

limit("the size of the headers", { "header-size": "1 KiB" }, async ({ ann, logIn }) => {
  await ann.send("/queue/a", "", { note: "x".repeat(900) });
  await refused(ann.send("/queue/a", "", { note: "x".repeat(1100) }), "too-large", /1024|1 KiB/);
  const endless = await logIn("ann");
  endless.write(`SEND\nnote:${"x".repeat(2000)}`);
  await closedWith(endless, "too-large", /header/);
});

limit("the size of a message", { message: "1 KiB" }, async ({ ann, logIn }) => {
  await ann.send("/queue/a", "x".repeat(1024));
  await refused(ann.send("/queue/a", "x".repeat(1025)), "too-large", /1024|1 KiB/);
  const endless = await logIn("ann", { errors: "fatal" });
  endless.write(`SEND\ndestination:/queue/a\n\n${"x".repeat(2000)}`);
  await closedWith(endless, "too-large", /1024|1 KiB/);
});

limit("a large frame before the login", {}, async ({ broker }) => {
  const stranger = await open(broker.tcpUrl);
  stranger.write("CONNECT\naccept-version:1.2\ncontent-length:16000000\n\n" + "x".repeat(100_000));
  await closedWith(stranger, "too-large", /CONNECT/);
  const eager = await open(broker.tcpUrl);
  eager.frame("CONNECT", { "accept-version": "1.2", ...as("ann") });
  await eager.send("/queue/a", "x".repeat(2_000_000));
});

limit("the copies of a composite message", { message: "1 KiB", "transaction-size": "1 KiB" }, async ({ ann }) => {
  await ann.send("/queue/a,/queue/b,/queue/c", "x".repeat(1024));
  await refused(ann.send("/queue/a,/queue/b,/queue/c,/queue/d,/queue/e", "x".repeat(1024)), "too-large", /each part/);
});

limit("the names that a connection keeps", {}, async ({ ann, logIn }) => {
  const long = "x".repeat(3000);
  await refused(logIn("ann", { "client-id": long }), "too-large", /client-id/);
  await refused(ann.subscribe("/topic/a", { id: long }), "too-large", /2048/);
  await refused(ann.request("BEGIN", { transaction: long }), "too-large", /transaction/);
});

limit("the bindings of a queue", { subscriptions: 2 }, async ({ ann }) => {
  const bind = (topic) => ann.subscribe(topic, { durable: "true", "x-queue-name": "bound" });
  for (const topic of ["/topic/a", "/topic/b", "/topic/a"]) await (await bind(topic)).unsubscribe();
  await refused(bind("/topic/c"), "limit", /bindings/);
});

limit("subscriptions on a connection", { subscriptions: 2 }, async ({ ann }) => {
  const first = await ann.subscribe("/topic/a");
  await ann.subscribe("/queue/b");
  await refused(ann.subscribe("/topic/c"), "limit", /subscriptions/);
  await refused(ann.send("/topic/a", "", { "reply-to": "/temp-queue/implicit" }), "limit", /subscriptions/);
  await first.unsubscribe();
  await ann.subscribe("/topic/c");
});

limit("open transactions", { transactions: 2 }, async ({ ann }) => {
  for (const transaction of ["a", "b"]) await ann.request("BEGIN", { transaction });
  await refused(ann.request("BEGIN", { transaction: "c" }), "limit", /transactions/);
  await ann.request("ABORT", { transaction: "a" });
  await ann.request("BEGIN", { transaction: "c" });
});

limit("the bytes of open transactions", { "transaction-size": "10 KiB" }, async ({ ann, bob }) => {
  for (const transaction of ["a", "b"]) await ann.request("BEGIN", { transaction });
  await ann.send("/queue/a", "x".repeat(6000), { transaction: "a" });
  await refused(ann.send("/queue/a", "x".repeat(6000), { transaction: "b" }), "too-large", /transaction/);
  await refused(ann.send("/queue/a,/queue/b,/queue/c", "x".repeat(2000), { transaction: "b" }), "too-large");
  await ann.request("COMMIT", { transaction: "a" });
  assert.equal((await browse(bob, "/queue/a")).length, 1);
});

limit("the destinations of one user", { "user-destinations": 2 }, async ({ ann, bob, logIn, restarted }) => {
  await ann.send("/queue/a");
  await ann.send("/queue/b");
  const again = await logIn("ann");
  await refused(again.send("/queue/c"), "limit", /destinations|queues/);
  await refused(again.subscribe("/queue/c"), "limit");
  await refused(again.send("/queue/a,/queue/c"), "limit");
  await refused(again.subscribe("/topic/t", { durable: "true", "x-queue-name": "c" }), "limit");
  await refused(again.send("/topic/retained", "x", { "ActiveMQ.Retain": "true" }), "limit");
  await bob.send("/queue/c");
  await again.send("/queue/c");
  await refused((await restarted()).send("/queue/d"), "limit");
});

limit("the durable subscriptions of one user", { "user-durables": 2 }, async ({ ann, bob, restarted }) => {
  const named = (name) => ({ "durable-subscription-name": name, shared: "true" });
  for (const name of ["a", "b"]) await (await ann.subscribe("/topic/t", named(name))).unsubscribe();
  await refused(ann.subscribe("/topic/t", named("c")), "limit", /durable/);
  await bob.subscribe("/topic/t", named("c"));
  const again = await restarted();
  await refused(again.subscribe("/topic/t", named("c")), "limit");
  await again.subscribe("/topic/t", named("b"));
  await again.request("UNSUBSCRIBE", { id: "x", ...named("a") });
  await again.subscribe("/topic/t", named("c"));
});

limit("the producer ids of one user", { "user-producers": 2 }, async ({ ann, bob, restarted }) => {
  const send = (client, id, seq = 1) => client.send("/queue/a", "", { "producer-id": id, "producer-seq": seq });
  for (const id of ["a", "b"]) await send(ann, id);
  await refused(send(ann, "c"), "limit", /producer/);
  await send(ann, "a", 2);
  await send(bob, "c");
  await refused(send(await restarted(), "c"), "limit");
});

const BODY = "x".repeat(40_000);

limit("the stored bytes of one user", { "user-storage": "100 kB" }, async ({ ann, bob, logIn, restarted }) => {
  await ann.send("/queue/a", BODY);
  await ann.send("/queue/b", BODY);
  await assert.rejects(ann.send("/queue/c", BODY), /user/);
  await bob.send("/queue/c", BODY);
  const again = await restarted();
  await assert.rejects(again.send("/queue/c", BODY), /user/);
  await refused(again.send("/queue/c", BODY.repeat(3)), "too-large");
  const waiting = (await logIn("ann", { flow: "wait" })).send("/queue/c", BODY);
  await again.ack(await (await again.subscribe("/queue/a", { ack: "client" })).next());
  await waiting;
});

const IN_A_TRANSACTION = {
  "stored bytes": [{ "user-storage": "100 kB" }, () => ["/queue/a", BODY, {}]],
  destinations: [{ "user-destinations": 2 }, (number) => [`/topic/t${number}`, "x", { "ActiveMQ.Retain": "true" }]],
  "producer ids": [{ "user-producers": 2 }, (number) => ["/queue/a", "x", { "producer-id": number, "producer-seq": 1 }]],
};

for (const [what, [limits, message]] of Object.entries(IN_A_TRANSACTION)) {
  limit(`a transaction is no way round the ${what} of one user`, limits, async ({ ann }) => {
    async function commit(transaction, numbers) {
      await ann.request("BEGIN", { transaction });
      for (const [destination, body, headers] of numbers.map(message)) {
        await ann.send(destination, body, { ...headers, transaction });
      }
      await ann.request("COMMIT", { transaction });
    }
    await assert.rejects(commit("three", [1, 2, 3]), new RegExp(`${what} for one user`));
    await commit("two", [4, 5]);
  });
}

const WAYS_TO_STORE = {
  "non-persistent messages": () => ["/queue/a", { persistent: "false" }],
  "delayed messages": () => ["/topic/nobody", { AMQ_SCHEDULED_DELAY: 600_000 }],
  "retained messages": (number) => [`/topic/retained.${number}`, { "ActiveMQ.Retain": "true" }],
  "messages kept for a durable subscriber": () => ["/topic/kept", {}],
};

for (const [what, way] of Object.entries(WAYS_TO_STORE)) {
  limit(`the stored bytes of one user count ${what}`, { "user-storage": "100 kB" }, async ({ ann, bob }) => {
    await (await bob.subscribe("/topic/kept", { durable: "true", "auto-delete": "false" })).unsubscribe();
    const send = (number) => ann.send(way(number)[0], BODY, way(number)[1]);
    await send(1);
    await send(2);
    await assert.rejects(send(3), /user/);
  });
}

const WAYS_ROUND = {
  "a delay": { AMQ_SCHEDULED_DELAY: 1 },
  "a dead-letter queue": { "x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "end" },
};

for (const [way, headers] of Object.entries(WAYS_ROUND)) {
  limit(`${way} is no way round the stored bytes of one user`, { "user-storage": "150 kB" }, async ({ ann, bob }) => {
    const send = () => ann.send(headers.AMQ_SCHEDULED_DELAY ? "/queue/end" : "/queue/start", BODY, headers);
    for (let held = 1; held <= 3; held++) {
      await until(() => send().catch(() => false));
      await until(async () => (await browse(bob, "/queue/end")).length === held);
    }
    // Long enough for any refund to have come.
    await sleep(500);
    await assert.rejects(send(), /user/);
  });
}

limit(
  "repeats stop at the stored bytes of one user, and go on later",
  { "user-storage": "150 kB" },
  async ({ ann, bob }) => {
    await ann.send("/queue/a", BODY, { AMQ_SCHEDULED_REPEAT: 4 });
    await until(async () => (await browse(bob, "/queue/a")).length > 0);
    await sleep(500);
    assert.ok((await browse(bob, "/queue/a")).length <= 3);
    await (await bob.subscribe("/queue/a")).take(5);
  },
);
