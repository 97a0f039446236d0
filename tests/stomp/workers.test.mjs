// "Send the result, then ack the input" on one connection: no job may be lost, and no limit may deadlock it.
import assert from "node:assert/strict";
import { bodiesIn, numbers, table } from "../support/index.mjs";
import { as, unrestricted } from "../support/users.mjs";
import { fill } from "../server/helpers.mjs";
import { errorOf, INDIVIDUAL, prefetch, scenario, scenarios, textsOf, withConfig } from "./scenario.mjs";

const [IN, OUT] = ["/queue/in", "/queue/out"];
const bounded = (destination, limit, more) => table("[[policy]]", { destination, "max-messages": limit, ...more });
const IMPATIENT = table("[limits]", { "producer-wait": "300 ms" });

/** Sends each job's result and then its ack, and waits for neither. */
function finish(client, jobs, destination, headers) {
  for (const job of jobs) {
    client.frame("SEND", { destination, ...headers }, job.body);
    client.frame("ACK", client.ackHeaders(job));
  }
}

/** Takes `count` jobs and finishes each as it comes. Resolves once all of that is stored. */
async function work(subscription, count, destination, headers) {
  for (let i = 0; i < count; i++) finish(subscription.client, [await subscription.next()], destination, headers);
  await subscription.client.request("BEGIN", { transaction: "only for its receipt" });
}

/** A worker that has finished 20 jobs while `OUT` is full. */
async function blockedWorker(s, connectHeaders) {
  await s.send(OUT, "in the way");
  await s.send(IN, numbers(21));
  const worker = await s.subscribe(IN, prefetch(20), connectHeaders);
  finish(worker.client, await worker.take(20), OUT);
  // Only an ack makes room for this one, so the broker has read them.
  await worker.next();
  return worker;
}

const inOrder = (texts) => texts.toSorted((a, b) => a - b);

scenarios("an ack behind a send that waits", () => {
  scenario("is not stored, so a crash loses no job", withConfig(bounded(OUT, 1)), async (s) => {
    await blockedWorker(s);
    await s.send(s.queue, "synced after the acks came");
    await s.crash();
    assert.deepEqual(await s.drain(IN), numbers(21));
  });

  scenario("is void when the wait times out", withConfig(IMPATIENT + bounded(OUT, 1)), async (s) => {
    const worker = await blockedWorker(s);
    assert.equal((await errorOf(worker.client)).code, "full");
    assert.deepEqual(await s.drain(IN), numbers(21));
  });

  scenario("is void when its connection is lost", withConfig(IMPATIENT + bounded(OUT, 1)), async (s) => {
    await (await blockedWorker(s)).client.destroy();
    assert.deepEqual(await (await s.subscribe(IN)).texts(21), numbers(21));
  });

  scenario("takes effect once the send does", withConfig(bounded(OUT, 1)), async (s) => {
    const worker = await blockedWorker(s);
    assert.deepEqual(await (await s.subscribe(OUT)).texts(21), ["in the way", ...numbers(20)]);
    await worker.client.disconnect();
    await s.crash();
    assert.deepEqual(await s.drain(IN), ["20"]);
  });

  for (const [refusal, config] of [
    ["at once", bounded(OUT, 1, { overflow: "reject" })],
    ["after a wait", IMPATIENT + bounded(OUT, 1)],
  ]) {
    scenario(`is answered as void where errors are recoverable: refused ${refusal}`, withConfig(config), async (s) => {
      await s.send(`${IN},${OUT}`, "job");
      const worker = await s.subscribe(IN, INDIVIDUAL, { errors: "recoverable" });
      const job = await worker.next();
      const answers = await Promise.allSettled([worker.client.send(OUT, "result"), worker.client.ack(job)]);
      assert.deepEqual(answers.map(({ reason }) => reason?.code), ["full", "out-of-order"]);
      const again = await worker.next();
      assert.deepEqual([again.text, again.headers.redelivered], ["job", "true"]);
      await worker.client.ack(again);
      await worker.unsubscribe();
      assert.deepEqual(await s.drain(IN), []);
    });
  }

  const DISCARDING = IMPATIENT + bounded(OUT, 1) + table("[[policy]]", { destination: IN, "dead-letter": "" });
  scenario("and so is a NACK that would discard its message", withConfig(DISCARDING), async (s) => {
    await s.send(`${IN},${OUT}`, "job");
    const worker = await s.subscribe(IN, INDIVIDUAL);
    const job = await worker.next();
    await assert.rejects(Promise.all([worker.client.send(OUT, "failed"), worker.client.nack(job, { requeue: false })]));
    assert.deepEqual(await s.drain(IN), ["job"]);
  });
});

scenarios("a held ack counts as room", () => {
  scenario("for the sends before it, which pass the limit with it", withConfig(bounded(IN, 2)), async (s) => {
    await s.send(IN, numbers(2));
    const worker = await s.subscribe(IN, prefetch(1));
    const job = await worker.next();
    await Promise.all([worker.client.sendAll(IN, numbers(5, 2)), worker.client.ack(job)]);
    await worker.unsubscribe();
    assert.deepEqual(await bodiesIn(worker.client, IN), numbers(6, 1));
    const other = await s.connect({ flow: "refuse" });
    await assert.rejects(other.send(IN, "no ack behind it"), { code: "full" });
  });

  scenario("for others, so workers on a ring of full queues go on", withConfig(bounded("/queue/*", 3)), async (s) => {
    await s.send(`${IN},${OUT}`, numbers(3));
    const [forth, back] = [await s.subscribe(IN, prefetch(1)), await s.subscribe(OUT, prefetch(1))];
    await Promise.all([work(forth, 50, OUT), work(back, 50, IN)]);
    await Promise.all([forth.unsubscribe(), back.unsubscribe()]);
    assert.equal([...(await bodiesIn(forth.client, IN)), ...(await bodiesIn(forth.client, OUT))].length, 6);
  });

  scenario("but not without end", withConfig(IMPATIENT + bounded(IN, 2)), async (s) => {
    await s.send(IN, "seed");
    const worker = await s.subscribe(IN, prefetch(1));
    worker.push = (job) => {
      for (let i = 0; i < 3; i++) worker.client.frame("SEND", { destination: IN }, "x".repeat(50_000));
      worker.client.frame("ACK", worker.client.ackHeaders(job));
    };
    worker.frames.forEach(worker.push);
    assert.equal((await errorOf(worker.client)).code, "full");
    assert.ok((await bodiesIn(await s.connect(), IN)).length < 50);
  });

  const fullLimits = {
    store: [{ store: "4 MiB" }, {}],
    "temp store": [{ memory: "1 MiB", temp: "3 MiB" }, { persistent: false }],
    quota: [{ "user-storage": "3 MiB" }, {}],
  };
  for (const [name, [limits, headers]] of Object.entries(fullLimits)) {
    const config = table("[limits]", limits) + unrestricted("ann");
    scenario(`in a full ${name}, so a worker moves all that fills it`, withConfig(config), async (s) => {
      const { sent } = await fill(await s.connect(as("ann", { flow: "refuse" })), IN, 20_000, headers);
      const worker = await s.subscribe(IN, prefetch(5), as("ann"));
      await work(worker, sent, OUT, headers);
      const results = textsOf(await (await worker.client.subscribe(OUT)).take(sent));
      assert.deepEqual(inOrder(results.map((text) => String(parseInt(text)))), numbers(sent));
    });
  }
});
