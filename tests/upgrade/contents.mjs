// What a release's fixtures hold: how a broker is filled, and how a client reads all of it back.
//
// A `broker` is anything with `connect(headers)`. Only a server has `api`.
import { createHash } from "node:crypto";
import { numbers, until } from "../support/index.mjs";

const BINARY = Buffer.of(0, 255, 10, 13, 128, 0);
const DAY_MS = 86_400_000;
const CENTURY_MS = 36_500 * DAY_MS;
const MANUAL = { ack: "client-individual" };
/** Comes after all that is stored, whatever the priority or the selector. */
const MARKER = { marker: "end", priority: 0, size: 99 };

/** The clock while `fill` runs. What is due a day later is thus overdue whenever a test opens it. */
export const PAST = new Date("2020-01-01T00:00:00Z");
/** The clock while `fillIdle` and `fillLink` run, so that what a broker forgets after 90 idle days is still there. */
export const FUTURE = new Date("2200-01-01T00:00:00Z");

export const SHARE = ["/queue/shared.>", "/topic/shared.>"];

/** Each kind of durable subscription: the headers of its CONNECT, its destination, and those of its SUBSCRIBE. */
const DURABLES = {
  "partly acked": [{ "client-id": "till" }, "/topic/prices.>", { "activemq.subscriptionName": "all" }],
  selector: [{ "client-id": "scale" }, "/topic/prices.>", { "activemq.subscriptionName": "big", selector: "size > 2" }],
  shared: [{}, "/topic/prices.*", { "durable-subscription-name": "team", shared: true }],
  "by id": [{}, "/topic/prices.#", { id: "rabbit", durable: true, "auto-delete": false, "x-max-length": 3 }],
  retroactive: [{ "client-id": "late" }, "/topic/prices.tea", { "activemq.subscriptionName": "tea", "activemq.retroactive": true }],
};
const MIRROR = [{ "client-id": "reader" }, "/topic/shared.news", { "activemq.subscriptionName": "news" }];

async function attach(broker, [connectHeaders, destination, headers], more) {
  return (await broker.connect(connectHeaders)).subscribe(destination, { ...MANUAL, ...headers, ...more });
}

/** Takes a queue's first `count` messages, has `settle(client, messages)` deal with some, and gives the rest back. */
async function consume(broker, queue, count, settle) {
  const client = await broker.connect();
  const messages = await (await client.subscribe(queue, { ...MANUAL, "prefetch-count": count })).take(count);
  await settle(client, messages);
  await client.disconnect();
}

export async function fillIdle(broker) {
  const client = await broker.connect();
  await client.send("/queue/once", "first", { "producer-id": "till:1", "producer-seq": 2n ** 40n });
  await client.disconnect();
}

/** `segmentBytes` is the store's, so that old segments are compacted and removed. */
export async function fill(broker, segmentBytes) {
  const client = await broker.connect();
  await fillQueues(broker, client);
  await fillTopics(broker, client);
  await fillExchanges(broker, client);
  await client.sendAll("/queue/sparse", numbers(120).map((number) => number.padEnd(segmentBytes / 30, ".")));
  await consume(broker, "/queue/sparse", 120, (consumer, messages) =>
    Promise.all(messages.filter((_, index) => index % 40 !== 7).map((message) => consumer.ack(message))),
  );
  await client.send("/queue/large", numbers(1000).join().repeat(150));

  // These stay in the newest journal, as changes after its snapshot.
  await client.send("/queue/orders", "newest");
  await client.sendAll("/queue/recent", ["acked", "kept"], { "x-max-priority": 3 });
  await consume(broker, "/queue/recent", 2, (consumer, [first]) => consumer.ack(first));
  await client.send("/queue/orders", "not persistent", { persistent: false });
  await client.disconnect();
}

async function fillQueues(broker, client) {
  await client.sendAll("/queue/orders", numbers(6));
  await consume(broker, "/queue/orders", 6, async (consumer, messages) => {
    for (const index of [0, 1, 4]) await consumer.ack(messages[index]);
    await consumer.nack(messages[3], { requeue: false });
  });
  await client.send("/queue/orders", BINARY, { "content-type": "application/octet-stream" });
  await client.send("/queue/orders", "", { "a:b": "c\\d\ne\r", 馒头: " 包子 ", empty: "" });
  await client.send("/queue/orders", "馒头\n", {
    "correlation-id": "7",
    "reply-to": "/queue/answers",
    JMSXGroupID: "table 4",
    type: "order",
    priority: 7,
    expires: +PAST + 3 * CENTURY_MS,
  });
  await client.send("/queue/orders", "own time", { timestamp: 12345, expiration: 3 * CENTURY_MS });
  await client.send("/queue/a name: 馒头\\*", "odd name");
  await client.send("/queue/left,/queue/right", "to both");

  await client.sendAll("/queue/ranked", ["low", "high", "highest", "also low"], (index) => ({
    "x-max-priority": 9,
    priority: [1, 8, 200, 1][index],
  }));
  await client.sendAll("/queue/bounded", numbers(5), { "x-max-length": 4, "x-message-ttl": 3 * CENTURY_MS });

  const deadLettersTo = (queue) => ({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });
  await client.send("/queue/tries", "nacked once", { "x-delivery-limit": 1, ...deadLettersTo("given-up") });
  await consume(broker, "/queue/tries", 1, (consumer, [message]) => consumer.nack(message));
  await client.send("/queue/perishable", "stale", { expires: +PAST + DAY_MS, ...deadLettersTo("expired") });

  await client.send("/queue/due", BINARY, { AMQ_SCHEDULED_DELAY: DAY_MS, AMQ_SCHEDULED_REPEAT: 2, AMQ_SCHEDULED_PERIOD: 1 });
  await client.send("/queue/not-due", "much later", { AMQ_SCHEDULED_DELAY: 3 * CENTURY_MS });
}

async function fillTopics(broker, client) {
  await client.sendAll("/topic/prices.tea", ["replaced", "retained"], { "ActiveMQ.Retain": true, size: 0 });
  await client.sendAll("/topic/prices.buns", ["cleared", ""], { "ActiveMQ.Retain": true });
  for (const durable of Object.values(DURABLES)) await (await attach(broker, durable)).client.disconnect();
  await client.sendAll("/topic/prices.tea", ["tea 1", "tea 2", "tea 3", BINARY], (index) => ({ size: index + 1 }));
  const subscription = await attach(broker, DURABLES["partly acked"]);
  await subscription.client.ack((await subscription.take(4))[1]);
  await subscription.client.disconnect();
}

async function fillExchanges(broker, client) {
  for (const [destination, queue] of [["/exchange/amq.direct/red", "red"], ["/topic/audit.#", "audit"]]) {
    const binding = { "x-queue-name": queue, durable: true, "auto-delete": false };
    await (await attach(broker, [{}, destination, binding])).client.disconnect();
  }
  await client.send("/exchange/amq.direct/red", "stored red");
  await client.send("/topic/audit.till.1", "stored audit");
  if (!broker.api) return;
  await broker.api("PUT", "exchanges/events", { kind: "topic" });
  await broker.api("POST", "exchanges/events/bindings", { queue: "billing", key: "order.*" });
  await client.send("/exchange/events/order.paid", "stored event");
  await broker.api("PUT", "queues/declared", { max_messages: 7, overflow: "reject", prefetch: 2, exclusive: true });
  await broker.api("POST", "queues/declared/pause");
}

/** Leaves a link in mid-work. `network` has `loseReplies()` and `goDown()`. */
export async function fillLink(edge, hub, network) {
  const [atEdge, atHub] = [await edge.connect(), await hub.connect()];
  await (await attach(hub, MIRROR)).client.disconnect();
  const mirror = await attach(edge, MIRROR, { "mirror-receipt": "mirrored" });
  await mirror.client.next();
  await atHub.send("/topic/shared.news", "came down");
  await mirror.next();
  await mirror.client.disconnect();

  const arrivals = await atHub.subscribe("/queue/shared.orders", MANUAL);
  await atEdge.send("/queue/shared.orders", "synced");
  await arrivals.next();
  await until(async () => (await edge.outboxLength()) === 0);
  network.loseReplies();
  await atEdge.send("/queue/shared.orders", "arrived, but its receipt was lost");
  await arrivals.next();
  network.goDown();

  await atEdge.sendAll("/queue/shared.orders", ["unsent", BINARY]);
  await atEdge.send("/topic/shared.news", "waits to go up");
  await atHub.send("/topic/shared.news", "waits to come down");
  await Promise.all([atEdge.disconnect(), atHub.disconnect()]);
}

/** A body as short text. */
function describeBody(body) {
  if (body.length > 100) return `${body.length} bytes with SHA-256 ${createHash("sha256").update(body).digest("hex")}`;
  return body.includes(0) ? `hex ${body.toString("hex")}` : body.toString();
}

/** A message that `fill` stored is known by all of its headers. Another has some that differ from run to run. */
function describe({ headers, body }) {
  if (Number(headers.timestamp) > +PAST + DAY_MS / 2) return describeBody(body);
  const lasting = Object.entries(headers).filter(([name]) => name !== "subscription" && name !== "ack");
  return { body: describeBody(body), headers: Object.fromEntries(lasting.sort()) };
}

/** For a message whose id depends on the run. */
const bodyOf = (message) => message.body ?? message;

async function untilMarker(subscription) {
  const messages = [];
  for (let message; !(message = await subscription.next()).headers.marker; ) messages.push(describe(message));
  return messages;
}

/** Empties a queue. `sender` is the client that sends the marker. */
export async function readQueue(client, queue, sender = client) {
  await sender.send(queue, "", MARKER);
  const subscription = await client.subscribe(queue);
  const messages = await untilMarker(subscription);
  await subscription.unsubscribe();
  return messages;
}

/** All that clients can learn of what `fill` and `fillIdle` left. New messages show that stored rules still hold. */
export async function observe(broker) {
  const client = await broker.connect();
  const found = {};
  await client.send("/queue/once", "a duplicate", { "producer-id": "till:1", "producer-seq": 2n ** 40n });
  await client.send("/queue/once", "second", { "producer-id": "till:1", "producer-seq": 2n ** 40n + 1n });
  await client.send("/queue/ranked", "middle", { priority: 5 });
  await client.send("/exchange/amq.direct/red", "new red");
  await client.send("/topic/audit.till.2", "new audit");
  await consume(broker, "/queue/tries", 1, (consumer, [message]) => consumer.nack(message));

  for (const [queue, count] of [["due", 3], ["expired", 1], ["given-up", 1]]) {
    const messages = await (await client.subscribe(`/queue/${queue}`)).take(count);
    found[queue] = messages.map(({ body, headers }) => [describeBody(body), headers["dead-letter-reason"] ?? "due"]);
  }
  const queues = ["orders", "a name: 馒头\\*", "left", "right", "ranked", "tries", "perishable", "not-due", "once"];
  for (const queue of [...queues, "sparse", "large", "recent", "red", "audit", "DLQ", "bounded"]) {
    found[queue] = await readQueue(client, `/queue/${queue}`);
  }

  const retained = await client.subscribe("/topic/prices.>", { "activemq.retroactive": true });
  await client.send("/topic/prices.tea", "", MARKER);
  found.retained = (await untilMarker(retained)).map(bodyOf);
  for (const [name, durable] of Object.entries(DURABLES)) {
    found[`durable: ${name}`] = await untilMarker(await attach(broker, durable));
  }

  if (broker.api) {
    await client.send("/exchange/events/order.sent", "new event");
    found.billing = await readQueue(client, "/queue/billing");
    const { paused, settings } = await broker.api("GET", "queues/declared");
    const { max_messages, overflow, prefetch, exclusive } = settings;
    found.declared = { paused, settings: [max_messages, overflow, prefetch, exclusive] };
  }
  return found;
}

/** What each side has once the link that `fillLink` left is up again. */
export async function observeLink(edge, hub) {
  const [atEdge, atHub] = [await edge.connect(), await hub.connect()];
  const orders = await readQueue(atHub, "/queue/shared.orders", atEdge);
  const [down, up] = [await attach(edge, MIRROR), await attach(hub, MIRROR)];
  const newsAtHub = await up.texts(3);
  await atHub.send("/topic/shared.news", "", MARKER);
  return { orders, newsAtHub: [...newsAtHub, ...(await untilMarker(up))], newsAtEdge: await untilMarker(down) };
}

/** What a replay of the archive has published. */
export async function observeReplay(broker) {
  const client = await broker.connect();
  const [orders, sparse] = [await readQueue(client, "/queue/orders"), await readQueue(client, "/queue/sparse")];
  return { orders: orders.map(bodyOf), sparse: sparse.length };
}
