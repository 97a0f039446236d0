// What the JMS tests that have a side in Node share.
import { after } from "node:test";
import { startBroker } from "../support/index.mjs";
import { PASSWORD } from "../support/users.mjs";
import { startJava } from "./java.mjs";

export const java = await startJava();
after(() => java.stop());

/** Starts a broker as `startBroker` does, that also has an `openwireUrl` and an `amqpUrl`. */
export async function startForJms(options) {
  const broker = await startBroker({ openwire: true, amqp: true, ...options });
  return Object.assign(broker, { openwireUrl: `tcp://127.0.0.1:${broker.openwirePort}`, amqpUrl: `amqp://127.0.0.1:${broker.amqpPort}` });
}

/**
 * The methods of `java/Steps.java`, for the broker at a URL.
 * @param {string} url
 * @param {Record<string, string | boolean>} options of the connection factory, without their `jms.`
 * @returns {Record<string, (...args: (string | number)[]) => Promise<string>>}
 */
export function jms(url, options = {}) {
  const query = Object.entries(options).map(([name, value]) => `jms.${name}=${encodeURIComponent(value)}`);
  const whole = query.length > 0 ? `${url}?${query.join("&")}` : url;
  return new Proxy({}, { get: (_, step) => (...args) => java.call(`Steps.${String(step)}`, whole, ...args) });
}

/** The same for a user whose password is `PASSWORD`. */
export const jmsAs = (broker, userName, options) => jms(broker.openwireUrl, { userName, password: PASSWORD, ...options });

/**
 * What `receiveHeaders` gives, as an object.
 * @param {string} lines
 */
export const asObject = (lines) => Object.fromEntries(lines.split("\n").map((line) => line.split(/=(.*)/, 2)));
