// The browser package in Chromium, beside raw IndexedDB and @stomp/stompjs in the same run, on 128-byte messages.
//
//   npm run build && node bench/browser.mjs [publish|serial|consume|sync|open|size]...
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { dist, openTab, serveSite } from "../tests/browser/harness.mjs";
import { launchBrowser, startBroker } from "../tests/support/index.mjs";
import { median } from "./support/load.mjs";
import { runParts } from "./support/parts.mjs";

const ROUNDS = 5;
const browser = await launchBrowser();
const whole = (value) => Math.round(value).toLocaleString("en");

/** Runs a load on an origin of its own, so that no load pays for the garbage of another. */
async function load(name, ...args) {
  const site = await serveSite({}, { "/bench/": join(import.meta.dirname, "browser") });
  const page = await openTab(browser, site);
  const measured = await page.evaluate(
    async (name, args) => (await import("/bench/loads.js"))[name](...args),
    name,
    args,
  );
  await page.close();
  site.close();
  return measured;
}

async function compare(title, mantou, peerName, peer) {
  const [ours, theirs] = [[], []];
  for (let round = 0; round < ROUNDS; round++) {
    theirs.push(await peer());
    ours.push(await mantou());
  }
  const ratio = (median(ours) / median(theirs)).toFixed(2);
  console.log(`${title}: ${whole(median(ours))}/s, ${ratio}x ${peerName} (${whole(median(theirs))}/s)`);
}

const benchmarks = {
  publish: () =>
    compare(
      "publish, 256 in flight",
      () => load("mantouPublish", 153_600, 256),
      "raw IndexedDB, 256 records to a strict transaction",
      () => load("rawPublish", 15_360, 256),
    ),
  serial: () =>
    compare(
      "publish, awaiting each",
      () => load("mantouPublish", 1500, 1),
      "a raw strict transaction each",
      () => load("rawPublish", 1500, 1),
    ),
  consume: () =>
    compare(
      "consume and ack a backlog",
      () => load("mantouConsume", 102_400),
      "a raw read and range delete",
      () => load("rawConsume", 20_480),
    ),

  async sync() {
    const server = await startBroker();
    let longestTaskMs = 0;
    const sync = async () => {
      const measured = await load("mantouSync", server.wsUrl, 100_000);
      longestTaskMs = Math.max(longestTaskMs, measured.longestTaskMs);
      return measured.rate;
    };
    await compare("sync an outbox of 100,000", sync, "@stomp/stompjs with receipts", () =>
      load("stompjsSend", server.wsUrl, 100_000),
    );
    console.log(`longest task of the page meanwhile: ${longestTaskMs > 0 ? whole(longestTaskMs) : "under 50"} ms`);
    await server.stop();
  },

  async open() {
    for (const backlog of [1, 200_000]) {
      const rounds = [];
      while (rounds.length < ROUNDS) rounds.push(await load("mantouOpen", backlog));
      const [open, first] = ["openMs", "firstMessageMs"].map((key) => whole(median(rounds.map((round) => round[key]))));
      console.log(`warm open on a backlog of ${whole(backlog)}: ${open} ms, first message after ${first} ms`);
    }
  },

  size() {
    const names = ["mantou.js", "mantou-worker.js", "mantou.wasm"];
    const sizes = names.map((name) => gzipSync(readFileSync(join(dist, name))).length / 1000);
    const parts = names.map((name, index) => `${name} ${whole(sizes[index])}`).join(", ");
    console.log(`download: ${whole(sizes.reduce((sum, size) => sum + size))} kB gzipped (${parts})`);
  },
};

await runParts(benchmarks, process.argv.slice(2));
await browser.close();
