// A page, and then an edge, behind a proxy that throttles and cuts.
/* global broker */
import { describe, test } from "node:test";
import { startBroker } from "../support/index.mjs";
import { openBroker, useBrowser } from "./harness.mjs";
import { backlogsDrainAndDeathIsNoticed, photosResumeAndOrdersPass, serverEnd, share } from "./slow-link.mjs";

const newSite = useBrowser();
const topics = ["/topic/photos", "/topic/orders"];

async function openPage(t, url) {
  const page = await (await newSite(t)).openTab();
  await openBroker(page, { upstream: { url, share } });
  await page.evaluate(async (topics) => {
    globalThis.messages = [];
    const keep = (message) => void globalThis.messages.push(message);
    const subscriptions = await Promise.all(topics.map((topic) => broker.subscribe(topic, keep, { durable: topic })));
    await Promise.all(subscriptions.map(({ mirrored }) => mirrored));
  }, topics);
  const publish = (destination, bodies) =>
    Promise.all(bodies.map((body) => broker.publish(destination, new Blob([Uint8Array.fromBase64(body)]))));
  const summarise = async (message) =>
    message.body.length > 1000 ? new Uint8Array(await crypto.subtle.digest("SHA-256", message.body)).toHex() : message.text();
  return {
    publish: (destination, bodies) => page.evaluate(publish, destination, bodies.map((body) => Buffer.from(body).toString("base64"))),
    received: () => page.evaluate(`Promise.all(messages.map(${summarise}))`),
    offlineReason: () => page.evaluate(async () => (await broker.status()).linkError),
  };
}

async function openEdge(t, url) {
  const edge = await startBroker({ t, config: `[[upstream]]\nname = "hub"\nurl = "${url}"\nshare = ${JSON.stringify(share)}` });
  const durably = (topic) => [topic, { "durable-subscription-name": topic, "mirror-receipt": "mirrored" }];
  const end = await serverEnd(edge, Object.fromEntries(topics.map(durably)));
  return { ...end, offlineReason: () => edge.logs.match(/link is offline.*/)?.[0] };
}

// They wait for the proxy, and not for the processor.
describe("on a slow link", { concurrency: true }, () => {
  for (const [name, open] of Object.entries({ "a page": openPage, "an edge": openEdge })) {
    test(`${name} resumes a photo in each direction through cuts, and an order passes it`, (t) =>
      photosResumeAndOrdersPass(t, (url) => open(t, url)));

    test(`${name} drains backlogs at 2 kB/s with no redial, and notices when the link dies`, (t) =>
      backlogsDrainAndDeathIsNoticed(t, (url) => open(t, url)));
  }
});
