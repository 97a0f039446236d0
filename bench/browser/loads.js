// The loads of bench/browser.mjs, which run in the page. Each starts from an empty database.
import { Broker } from "/dist/mantou.js";
import { eventually, noise } from "/helpers.js";
import { Client } from "/stompjs/index.js";

const QUEUE = "/queue/bench";
const BATCH = 256;
const BODY_BYTES = 128;
const bodies = Array.from({ length: 8192 }, () => noise(BODY_BYTES));
let bodiesUsed = 0;
const body = () => bodies[bodiesUsed++ % bodies.length];

const completed = (transaction) => new Promise((resolve) => (transaction.oncomplete = resolve));
const result = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));

async function seconds(work) {
  const start = performance.now();
  await work();
  return (performance.now() - start) / 1000;
}

async function withDatabase(work) {
  const opening = indexedDB.open("raw");
  opening.onupgradeneeded = () => opening.result.createObjectStore("messages");
  const database = await result(opening);
  const measured = await work((mode) => database.transaction("messages", mode, { durability: "strict" }));
  database.close();
  await result(indexedDB.deleteDatabase("raw"));
  return measured;
}

async function withBroker(options, work) {
  const broker = await Broker.open(options);
  const measured = await work(broker);
  await (await Broker.open(options)).wipe({ force: true });
  return measured;
}

async function putRaw(begin, count, perTransaction) {
  for (let key = 0; key < count;) {
    const transaction = begin("readwrite");
    const store = transaction.objectStore("messages");
    for (const end = key + perTransaction; key < end;) store.put(body(), key++);
    transaction.commit();
    await completed(transaction);
  }
}

function publish(broker, count, inFlight) {
  let left = count;
  const producer = async () => {
    while (left-- > 0) await broker.publish(QUEUE, body());
  };
  return Promise.all(Array.from({ length: inFlight }, producer));
}

export const rawPublish = (count, perTransaction) =>
  withDatabase(async (begin) => count / (await seconds(() => putRaw(begin, count, perTransaction))));

export const mantouPublish = (count, inFlight) =>
  withBroker({}, async (broker) => count / (await seconds(() => publish(broker, count, inFlight))));

export const rawConsume = (count) =>
  withDatabase(async (begin) => {
    await putRaw(begin, count, 16 * BATCH);
    const consume = async () => {
      for (let key = 0; key < count; key += BATCH) {
        const transaction = begin("readwrite");
        const range = IDBKeyRange.bound(key, key + BATCH - 1);
        const reading = result(transaction.objectStore("messages").getAll(range));
        transaction.objectStore("messages").delete(range);
        const [bodies] = await Promise.all([reading, completed(transaction)]);
        if (bodies.length !== BATCH) throw new Error(`${bodies.length} records came`);
      }
    };
    return count / (await seconds(consume));
  });

/** From a store that was just opened, so the messages come from IndexedDB, until the last ack is stored. */
export const mantouConsume = (count) =>
  withBroker({}, async (filler) => {
    await publish(filler, count, 4 * BATCH);
    await filler.close();
    const broker = await Broker.open();
    let left = count;
    const consume = () =>
      new Promise((resolve) =>
        broker.subscribe(QUEUE, (message) => void (message.body && --left === 0 && resolve(message.ack()))),
      );
    return count / (await seconds(consume));
  });

/** Milliseconds to open, and to the first message, with no broker running. */
export const mantouOpen = (backlog) =>
  withBroker({}, async (filler) => {
    await publish(filler, backlog, 4 * BATCH);
    await filler.close();
    let broker;
    const open = await seconds(async () => (broker = await Broker.open()));
    const first = await seconds(() => new Promise((resolve) => broker.subscribe(QUEUE, resolve, { ack: "manual" })));
    return { openMs: 1000 * open, firstMessageMs: 1000 * (open + first) };
  });

export async function stompjsSend(url, count) {
  const client = new Client({ brokerURL: url });
  await new Promise((resolve) => Object.assign(client, { onConnect: resolve }).activate());
  let [sent, receipts] = [0, 0];
  const send = () => client.publish({ destination: QUEUE, binaryBody: body(), headers: { receipt: String(sent++) } });
  const sendAll = () =>
    new Promise((resolve) => {
      client.onUnhandledReceipt = () => (++receipts === count ? resolve() : sent < count && send());
      while (sent < 4 * BATCH) send();
    });
  const rate = count / (await seconds(sendAll));
  await client.deactivate();
  return rate;
}

export const mantouSync = (url, count) =>
  withBroker({ upstream: { url, share: [QUEUE] } }, async (broker) => {
    await broker.setLinkEnabled(false);
    await publish(broker, count, 4 * BATCH);
    let [synced, longestTaskMs] = [0, 0];
    broker.addEventListener("synced", () => synced++);
    // Reports only tasks of over 50 ms.
    const observer = new PerformanceObserver((tasks) => {
      longestTaskMs = Math.max(longestTaskMs, ...tasks.getEntries().map((task) => task.duration));
    });
    observer.observe({ type: "longtask" });
    const rate =
      count / (await seconds(() => broker.setLinkEnabled(true).then(() => eventually(() => synced >= count))));
    observer.disconnect();
    return { rate, longestTaskMs };
  });
