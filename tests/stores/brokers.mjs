// What the tests of stores have in common.
import assert from "node:assert/strict";
import { mantou, open, startBroker, until } from "../support/index.mjs";

/** The status of `/healthz`, or `undefined` while the admin port is closed. */
export const health = (broker) => fetch(`${broker.adminUrl}/healthz`).then(({ status }) => status, () => undefined);

export const isListening = (url) => open(url).then((client) => client.destroy().then(() => true), () => false);

export const startOn = (t, url, options) => startBroker({ t, args: ["--store", url], ...options });

/** Starts a broker on a database that has a master, and resolves once it says that it stands by. */
export async function startStandby(t, url, options) {
  const standby = await startOn(t, url, { ...options, wait: false });
  await until(() => standby.logs.includes("standby"), "the broker to stand by");
  return standby;
}

/** Whichever of `brokers` serves, as soon as one does. */
export function serving(...brokers) {
  return until(async () => {
    const statuses = await Promise.all(brokers.map(health));
    return brokers[statuses.indexOf(200)];
  }, "a broker to serve");
}

/** Takes all the messages of a queue. A marker of its own, sent last, shows that there are no more. */
export async function drain(broker, queue, headers) {
  const client = await broker.connect();
  await client.send(queue, "", { marker: "end" });
  const subscription = await client.subscribe(queue, headers);
  const messages = [];
  for (let message; (message = await subscription.next()).headers.marker !== "end"; ) messages.push(message);
  await client.disconnect();
  return messages;
}

export const drainTexts = async (broker, queue) => (await drain(broker, queue)).map((message) => message.text);

/** Runs `mantou store ARGS`, which must succeed, and resolves with what it prints. */
export async function tool(args, options) {
  const { code, stdout, stderr } = await mantou(["store", ...args], options);
  assert.equal(code, 0, stdout + stderr);
  return stdout;
}
