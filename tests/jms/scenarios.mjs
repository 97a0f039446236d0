// What a JMS program can tell of its broker. Each scenario holds on ActiveMQ too: to check, set JMS_PEER_URL to one.
import { after, before, describe, test } from "node:test";
import { java, startForJms } from "./support.mjs";

const CLASSES = ["Messages", "Queues", "Topics", "Acks", "Temporaries", "Extras", "Spring"];
const scenarios = await Promise.all(CLASSES.map(java.scenariosOf));

/** @param {string} method */
const inWords = (method) => method.replace(/[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`);

describe("as on ActiveMQ", () => {
  let broker;
  before(async () => (broker = process.env.JMS_PEER_URL ? { openwireUrl: process.env.JMS_PEER_URL } : await startForJms()));
  after(() => broker.stop?.());
  for (const [index, name] of CLASSES.entries()) {
    for (const method of scenarios[index]) {
      test(`${name}: ${inWords(method)}`, () => java.call(`${name}.${method}`, broker.openwireUrl));
    }
  }
});
