// A page's broker as the fixtures need it: its database as plain data, and a TCP port for the raw STOMP client.
/* global broker, sockets, fromBroker */
import { once } from "node:events";
import { createServer } from "node:net";
import { openBroker } from "../browser/harness.mjs";
import { connect } from "../support/index.mjs";
import { PASSWORD } from "../support/users.mjs";
import { SHARE } from "./contents.mjs";

const NAME = "shop";

export const openAs = (page, login, port) =>
  openBroker(page, { name: NAME, upstream: { url: `ws://127.0.0.1:${port}/ws`, login, passcode: PASSWORD, share: SHARE } });

/** Relays a port to `broker.socket()` in the page. Resolves with a broker as `contents.mjs` takes it. */
export async function relayTo(t, page) {
  const clients = [];
  await page.exposeFunction("fromBroker", (id, bytes) => void clients[id].write(Buffer.from(bytes, "latin1")));
  await page.evaluate(() => void (globalThis.sockets = []));
  const server = createServer({ noDelay: true }, (client) => {
    const id = clients.push(client) - 1;
    let sent = page.evaluate(openSocket, id);
    client.on("data", (bytes) => (sent = sent.then(() => page.evaluate(sendToSocket, id, bytes.toString("latin1")))));
    client.on("error", () => {});
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close() && clients.forEach((client) => client.destroy()));
  return { connect: (headers) => connect(`tcp://127.0.0.1:${server.address().port}`, headers) };
}

function openSocket(id) {
  const socket = (sockets[id] = broker.socket());
  socket.onmessage = ({ data }) => {
    const bytes = typeof data === "string" ? new TextEncoder().encode(data) : new Uint8Array(data);
    fromBroker(id, Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
  };
  return new Promise((resolve) => (socket.onopen = () => resolve()));
}

function sendToSocket(id, text) {
  sockets[id].send(Uint8Array.from(text, (character) => character.charCodeAt(0)));
}

/** Each record as `[key, base64]`. Ballast is noise under a number, so only its length is kept. */
export function dumpDatabase(page) {
  return page.evaluate(async (name) => {
    const resultOf = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
    const database = await resultOf(indexedDB.open(name));
    const store = database.transaction("mantou").objectStore("mantou");
    const [keys, values] = await Promise.all([resultOf(store.getAllKeys()), resultOf(store.getAll())]);
    database.close();
    const base64 = (buffer) => btoa(Array.from(new Uint8Array(buffer), (byte) => String.fromCharCode(byte)).join(""));
    return keys.map((key, index) => [key, Array.isArray(key) ? base64(values[index]) : values[index].byteLength]);
  }, NAME);
}

export function restoreDatabase(page, records) {
  const restore = (name, records) => {
    const toBuffer = (value) =>
      typeof value === "number" ? new ArrayBuffer(value) : Uint8Array.from(atob(value), (byte) => byte.charCodeAt(0)).buffer;
    const opening = indexedDB.open(name);
    opening.onupgradeneeded = () => {
      const store = opening.result.createObjectStore("mantou");
      for (const [key, value] of records) store.put(toBuffer(value), key);
    };
    return new Promise((resolve) => (opening.onsuccess = () => resolve(opening.result.close())));
  };
  return page.evaluate(restore, NAME, records);
}
