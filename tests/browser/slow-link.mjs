// What a page and an edge must both do on a slow link. `MANTOU_FULL_SIZE=1` runs it at full size, for about six minutes.
//
// A busy machine stretches times, so at the small size only bytes are asserted: a link that wastes none, and lets few
// go ahead of a small message, is as quick as its rate allows.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { numbers, startBroker, until } from "../support/index.mjs";
import { PATIENCE_MS } from "../support/system.mjs";
import { FaultyProxy } from "./proxy.mjs";

const isFullSize = Boolean(process.env.MANTOU_FULL_SIZE);
const size = isFullSize ? { photo: 3_000_000, cutMs: 20_000, backlog: 300 } : { photo: 150_000, cutMs: 3000, backlog: 40 };
const patience = isFullSize ? 600_000 : 2 * PATIENCE_MS;

export const share = ["/queue/photos", "/queue/orders", "/topic/photos", "/topic/orders"];

/** A text as it is, and of a large body its hash. */
const summary = (bytes) => (bytes.length > 1000 ? createHash("sha256").update(bytes).digest("hex") : bytes.toString());

/** One end of a link, at a server: it publishes, and lists a summary of each message from these subscriptions. */
export async function serverEnd(server, subscriptions) {
  const client = await server.connect({ "client-id": "test" });
  const inbox = client.listen("all");
  for (const [destination, headers] of Object.entries(subscriptions)) {
    const subscription = await client.subscribe(destination, headers);
    subscription.push = (frame) => inbox.push(frame);
    if (headers["mirror-receipt"]) await client.next(patience);
  }
  return {
    publish: (destination, bodies) => client.sendAll(destination, bodies),
    received: () => inbox.frames.map(({ body }) => summary(body)),
  };
}

/** `openEnd(url)` gives the far end, with durable subscriptions to both topics, and `offlineReason()` besides. */
async function connect(t, throttle, openEnd) {
  const server = await startBroker({ t });
  const proxy = Object.assign(await FaultyProxy.start(t, server.wsPort), { throttle });
  const [near, far] = [await serverEnd(server, { "/queue/photos": {}, "/queue/orders": {} }), await openEnd(proxy.url)];
  const directions = [
    { direction: "up", from: far, to: near, prefix: "/queue" },
    { direction: "down", from: near, to: far, prefix: "/topic" },
  ];
  return { proxy, far, directions };
}

const untilReceived = (end, count) => until(async () => (await end.received()).length >= count, `${count} messages`, patience);

export async function photosResumeAndOrdersPass(t, openEnd) {
  const bytesPerSecond = 20_000;
  const { proxy, directions } = await connect(t, { bytesPerSecond, roundTripMs: 100 }, openEnd);
  const photo = createHash("shake256", { outputLength: size.photo }).update("photo").digest();
  const cutter = setInterval(() => proxy.cut(), size.cutMs);
  t.after(() => clearInterval(cutter));
  for (const { direction, from, to, prefix } of directions) {
    const measure = () => ({ ms: performance.now(), bytes: proxy.carried[direction], connections: proxy.connections });
    const since = (then) => Object.fromEntries(Object.entries(measure()).map(([key, now]) => [key, Math.round(now - then[key])]));
    const start = measure();
    await from.publish(`${prefix}/photos`, [photo]);
    await until(() => since(start).bytes > size.photo / 4, "a quarter of the photo", patience);
    const beforeOrder = measure();
    await from.publish(`${prefix}/orders`, ["order"]);
    await untilReceived(to, 1);
    const order = since(beforeOrder);
    await untilReceived(to, 2);
    const whole = since(start);
    t.diagnostic(`${direction}: the photo ${JSON.stringify(whole)}, the order ${JSON.stringify(order)}`);
    assert.deepEqual(await to.received(), ["order", summary(photo)]);
    assert.ok(whole.connections >= 2 && whole.bytes < 1.3 * size.photo && order.bytes < 2 * bytesPerSecond);
    if (isFullSize) assert.ok(whole.ms < (1300 * size.photo) / bytesPerSecond && order.ms < 2000);
  }
}

export async function backlogsDrainAndDeathIsNoticed(t, openEnd) {
  const { proxy, far, directions } = await connect(t, { bytesPerSecond: 2000, roundTripMs: 2000 }, openEnd);
  const [bodies, startMs] = [numbers(size.backlog).map((number) => number.padStart(300)), performance.now()];
  for (const { from, prefix } of directions) await from.publish(`${prefix}/orders`, bodies);
  for (const { to } of directions) {
    await untilReceived(to, bodies.length);
    assert.deepEqual(await to.received(), bodies);
  }
  t.diagnostic(`${JSON.stringify(proxy.carried)} bytes in ${Math.round(performance.now() - startMs)} ms`);
  assert.equal(proxy.connections, 1);

  proxy.swallow();
  const deathMs = performance.now();
  await far.publish("/queue/orders", ["last"]);
  const reason = await until(far.offlineReason, "the dead link to be noticed");
  t.diagnostic(`noticed after ${Math.round(performance.now() - deathMs)} ms`);
  assert.ok(Number(reason.match(/silent for (\d+) ms/)[1]) < 15_000, reason);
  await untilReceived(directions[0].to, bodies.length + 1);
}
