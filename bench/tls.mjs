// TLS with many connections, with the broker on one core and on all: `node bench/tls.mjs`. Linux only.
import { certificate, tempDir } from "../tests/support/index.mjs";
import { withBroker } from "./support/broker.mjs";
import { load, median, pinned } from "./support/load.mjs";
import { timed } from "./support/parts.mjs";

const ROUNDS = 3;
const ARRIVALS = 3000;
const { files, flags } = await certificate(tempDir(), "rsa:3072");

const LOADS = {
  async "Connections made and closed"(drive) {
    return (
      (1000 * ARRIVALS) / (await timed(() => drive("--mode", "idle", "--consumers", ARRIVALS, "--duration", "1ms")))
    );
  },
  async "Deliveries of 4 KiB to 200 subscribers"(drive) {
    return (await drive("--consumers", 200, "--window", 64, "--size", "4 KiB")).per_second;
  },
};

/** The load has a core of its own exactly when the broker has. */
function rate(measure, [brokerCore, core]) {
  return withBroker({ args: flags, wrapper: pinned(brokerCore, []) }, (broker) =>
    measure((...args) =>
      load(`tls://127.0.0.1:${broker.stompPort}`, ["/topic/a", "--ca", files.certificate, ...args], { core }),
    ),
  );
}

console.log("| A second | Pinned | Unpinned |");
for (const [title, measure] of Object.entries(LOADS)) {
  const [onOne, onAll] = [[], []];
  while (onOne.length < ROUNDS) {
    onOne.push(await rate(measure, [0, 1]));
    onAll.push(await rate(measure, []));
  }
  console.log(
    `| ${title} | ${[onOne, onAll].map((rates) => Math.round(median(rates)).toLocaleString("en")).join(" | ")} |`,
  );
}
