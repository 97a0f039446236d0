// Measures how long a broker keeps an idle client waiting. It runs on a thread of its own, which the load cannot delay.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { BulkClient, frame } from "./bulk.mjs";

/**
 * Resolves with the longest round trip, in milliseconds, while `work` runs.
 * @param {{ stompPort: number }} broker
 * @param {() => Promise<unknown>} work
 */
export async function longestWait({ stompPort }, work) {
  const worker = new Worker(new URL(import.meta.url), { workerData: { stompPort } });
  await once(worker, "message");
  await work();
  worker.postMessage("report");
  const [milliseconds] = await once(worker, "message");
  await worker.terminate();
  return milliseconds;
}

if (!isMainThread && parentPort) {
  const [client, port] = [await BulkClient.connect(workerData), parentPort];
  // A delivery, since a receipt may wait for a sync.
  await client.request(1, () => frame("SUBSCRIBE", { id: 0, destination: "/topic/bystander" }));
  let longest = 0;
  port.on("message", () => port.postMessage(longest)).postMessage("ready");
  for (;;) {
    const start = performance.now();
    client.socket.write(frame("SEND", { destination: "/topic/bystander", persistent: false }));
    await client.receive(1);
    longest = Math.max(longest, performance.now() - start);
    await sleep(1);
  }
}
