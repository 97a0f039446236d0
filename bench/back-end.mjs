// Persistent publishes a second: by mantou/client beside @stomp/stompjs, and over HTTP beside `persistent-64`.
//
//   node bench/back-end.mjs [client] [http]
import { once } from "node:events";
import { createConnection } from "node:net";
import { Client } from "@stomp/stompjs";
import { connect } from "mantou/client";
import WebSocket from "ws";
import { withBroker } from "./support/broker.mjs";
import { load, median } from "./support/load.mjs";
import { runParts } from "./support/parts.mjs";

const QUEUE = "/queue/bench";
const BODY = "x".repeat(128);
const ROUNDS = 3;
const SECONDS = 3;

/** Calls each of `senders` again as soon as it resolves, and gives the calls a second. */
async function rateOf(senders) {
  const end = performance.now() + 1000 * SECONDS;
  let count = 0;
  const repeat = async (send) => {
    for (; performance.now() < end; count++) await send();
  };
  await Promise.all(senders.map(repeat));
  return count / SECONDS;
}

/** Measures two ways in turn, and prints their medians and the ratio of those. */
async function compare(ways) {
  const rates = Object.keys(ways).map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, way] of Object.values(ways).entries()) rates[index].push(await withBroker({}, way));
  }
  const medians = rates.map((figures) => Math.round(median(figures)));
  const named = Object.keys(ways).map((name, index) => `${name} ${medians[index]}`);
  console.log(`${named.join(", ")}: ${(medians[0] / medians[1]).toFixed(2)}`);
}

async function byClient({ wsUrl }, window) {
  const client = await connect({ url: wsUrl });
  return rateOf(Array(window).fill(() => client.publish(QUEUE, BODY))).finally(() => client.close());
}

async function byStompjs({ wsUrl }, window) {
  const client = new Client({ webSocketFactory: () => new WebSocket(wsUrl) });
  await new Promise((onConnect) => Object.assign(client, { onConnect }).activate());
  let receipts = 0;
  const send = (resolve) => {
    const receipt = String(++receipts);
    client.watchForReceipt(receipt, resolve);
    client.publish({ destination: QUEUE, body: BODY, headers: { receipt, persistent: "true" } });
  };
  return rateOf(Array(window).fill(() => new Promise(send))).finally(() => client.deactivate());
}

/** On bare sockets, since Node's HTTP client would be the slower side. */
async function byHttp({ wsPort }) {
  const request = Buffer.from(`POST /publish${QUEUE} HTTP/1.1\r\nhost: x\r\ncontent-length: ${BODY.length}\r\n\r\n${BODY}`);
  const open = async () => {
    let answered;
    const callback = (length, bytes) => {
      if (bytes.latin1Slice(9, 12) !== "204") throw new Error(bytes.latin1Slice(0, length));
      answered();
    };
    const onread = { buffer: Buffer.alloc(4096), callback };
    const socket = createConnection({ host: "127.0.0.1", port: wsPort, noDelay: true, onread });
    await once(socket, "connect");
    return () => new Promise((resolve) => socket.write(request, void (answered = resolve)));
  };
  return rateOf(await Promise.all(Array.from({ length: 64 }, open)));
}

async function byStomp({ tcpUrl }) {
  const args = [QUEUE, "--persistent", "--producers", 64, "--window", 64, "--size", BODY.length, "--duration", `${SECONDS}s`];
  return (await load(tcpUrl, args)).per_second;
}

const parts = {
  async client() {
    for (const window of [100, 1000]) {
      const name = `mantou/client, ${window} at a time`;
      await compare({ [name]: (broker) => byClient(broker, window), stompjs: (broker) => byStompjs(broker, window) });
    }
  },
  http: () => compare({ "HTTP, 64 connections": byHttp, "persistent-64": byStomp }),
};
await runParts(parts, process.argv.slice(2));
