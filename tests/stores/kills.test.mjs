// The master is killed over and over while three kinds of client work.
import assert from "node:assert/strict";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { launchBrowser, numbers, repoRoot, serveStatic, sleep, until } from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { drainTexts, serving, startOn, startStandby } from "./brokers.mjs";
import { startPostgres } from "./postgres.mjs";

const KILLS = 20;

/** Runs `work` on a connection to whichever broker takes one, again and again, until the result is stopped. */
function keepWorking(brokers, work) {
  let stopped = false;
  let client;
  const loop = (async () => {
    for (let turn = 0; !stopped; turn++) {
      try {
        client = await brokers[turn % brokers.length].connect();
        while (!stopped) await work(client);
      } catch {
        await sleep(20);
      }
    }
  })();
  return () => {
    stopped = true;
    client.destroy();
    return loop;
  };
}

function startPython(t, brokers) {
  const ports = brokers.map((broker) => String(broker.stompPort));
  const python = start(join(repoRoot, "target/venv/bin/python"), [join(import.meta.dirname, "failover_client.py"), ...ports]);
  t.after(() => python.kill());
  python.stderr.resume();
  const receipted = [];
  createInterface(python.stdout).on("line", (line) => receipted.push(line));
  return { receipted, stop: () => python.kill() };
}

async function startPage(t, brokers) {
  const site = await serveStatic(join(repoRoot, "web-client/dist"), { t });
  const page = await (await launchBrowser({ t })).newPage();
  await page.goto(`${site.url}/mantou.js`);
  await page.evaluate(async (url) => {
    const { Broker } = await import("/mantou.js");
    const broker = await Broker.open({ name: "kills", upstream: { url, share: ["/queue/browser"] } });
    const publishes = [];
    const timer = setInterval(() => publishes.push(broker.publish("/queue/browser", String(publishes.length))), 50);
    globalThis.outbox = async () => (await broker.status()).outbox;
    globalThis.finish = async () => {
      clearInterval(timer);
      return (await Promise.all(publishes)).length;
    };
  }, brokers.map((broker) => broker.wsUrl));
  return page;
}

test(`the master is killed ${KILLS} times under load, and every receipted message is delivered`, async (t) => {
  const cluster = await startPostgres();
  t.after(() => cluster.stop());
  const url = (await cluster.database()).urlWith({ lease: "700ms" });
  const brokers = [await startOn(t, url), await startStandby(t, url)];
  const python = startPython(t, brokers);
  const page = await startPage(t, brokers);

  const [receipted, delivered] = [[], new Set()];
  let sent = 0;
  const stopProducer = keepWorking(brokers, (client) =>
    Promise.all(numbers(50, (sent += 50)).map((text) => client.send("/queue/load", text).then(() => receipted.push(text)))),
  );
  const stopConsumer = keepWorking(brokers, async (client) => {
    client.work ??= await client.subscribe("/queue/load", { ack: "client-individual" });
    const message = await client.work.next();
    delivered.add(message.text);
    client.frame("ACK", client.ackHeaders(message));
  });

  for (let kill = 0; kill < KILLS; kill++) {
    const before = receipted.length;
    await until(() => receipted.length > before + 200, "receipts from the new master");
    const master = await serving(...brokers);
    await master.kill9();
    await master.start({ wait: false });
  }

  const pythonBefore = python.receipted.length;
  await until(() => python.receipted.length > pythonBefore + 1, "stomp.py to carry on");
  python.stop();
  const published = await page.evaluate(() => globalThis.finish());
  await until(async () => (await page.evaluate(() => globalThis.outbox())) === 0, "the browser to sync");
  await Promise.all([stopProducer(), stopConsumer()]);

  // The short lease has done its job, and could now only interrupt the count.
  await Promise.all(brokers.map((broker) => broker.stop()));
  await brokers[0].start({ args: ["--store", url.replace("700ms", "30s")], wait: true });
  for (const text of await drainTexts(brokers[0], "/queue/load")) delivered.add(text);
  assert.deepEqual(receipted.filter((text) => !delivered.has(text)), []);
  const fromPython = new Set(await drainTexts(brokers[0], "/queue/python"));
  assert.deepEqual(python.receipted.filter((text) => !fromPython.has(text)), []);
  assert.deepEqual(await drainTexts(brokers[0], "/queue/browser"), numbers(published));
});
