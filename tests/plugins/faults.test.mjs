// A plugin that goes wrong costs the one message that it was looking at.
import assert from "node:assert/strict";
import { test } from "node:test";
import { bodiesIn, until } from "../support/index.mjs";
import { FAULTS, faulty, startWith } from "./support.mjs";

const guarded = (timeout) => [{ path: faulty(), destinations: ["/queue/guarded"], timeout }];

test("each fault rejects one message, the next gets a fresh instance, and no receipted one is lost", async (t) => {
  const { broker, client } = await startWith(t, guarded("30ms"));
  const bystander = await broker.connect();
  const receipted = [];
  for (const [name, { body, told }] of Object.entries(FAULTS)) {
    await assert.rejects(client.send("/queue/guarded", body), { code: "rejected", message: told }, name);
    await bystander.send("/queue/guarded", `after ${name}`);
    receipted.push(`after ${name}`);
  }
  await broker.kill9();
  await broker.start();
  assert.deepEqual(await bodiesIn(await broker.connect(), "/queue/guarded"), receipted);
});

test("others go on while one client sends thousands of messages that loop", async (t) => {
  const { broker, client: flooder } = await startWith(t, guarded("50ms"));
  const bystander = await broker.connect();
  for (let i = 0; i < 5000; i++) flooder.frame("SEND", { destination: "/queue/guarded" }, FAULTS.loop.body);
  assert.match((await flooder.next()).headers.message, /time limit/);

  const bodies = Array.from({ length: 100 }, (_, i) => `sound ${i}`);
  for (const body of bodies) {
    await bystander.send("/queue/guarded", body);
    await bystander.send("/queue/free", body);
  }
  // Were the two served turn about, the flooder would have had 200 verdicts by now.
  assert.ok(flooder.frames.length < bodies.length, `${flooder.frames.length} of the flooder's messages were judged`);
  assert.deepEqual(await bodiesIn(bystander, "/queue/guarded"), bodies);
  const judged = flooder.frames.length;
  await until(() => flooder.frames.length > judged, "the flooder to have its turn");
});

test("others go on while many connections send messages that loop", async (t) => {
  const { broker, client: bystander } = await startWith(t, guarded("50ms"));
  const flooders = await Promise.all(Array.from({ length: 100 }, () => broker.connect()));
  for (const flooder of flooders) flooder.frame("SEND", { destination: "/queue/guarded" }, FAULTS.loop.body);
  const judged = () => flooders.filter((flooder) => flooder.error).length;
  await until(judged);
  for (let i = 0; i < 20; i++) await bystander.send("/queue/free", "sound");
  assert.ok(judged() < flooders.length, "the bystander waited for every flooder");
});
