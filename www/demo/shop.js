// Opens a broker for the till and one for the kitchen, as if they were two devices.
import { Broker } from "mantou";
import { startKitchen } from "./kitchen.js";
import { startLinkSwitch } from "./link.js";
import { ORDERS, TILLS } from "./orders.js";
import { startTill } from "./till.js";
import { showProblem } from "./view.js";

const upstream = { url: "/ws", share: [ORDERS, TILLS] };

addEventListener("unhandledrejection", (event) => showProblem(event.reason));

async function openTill() {
  // Asked for before each attempt to connect, which makes it the place to wait for how the switch was left.
  const passcode = () => switchReady.then(() => "");
  const opening = Broker.open({ name: "bun-till", upstream: { ...upstream, passcode } });
  /** @type {Promise<void>} */
  const switchReady = opening.then(startLinkSwitch);
  const till = await opening;
  till.addEventListener("gap", () => showProblem("The server has lost its data, and with it the earlier orders."));
  await startTill(till);
}

openTill().catch(showProblem);
Broker.open({ name: "bun-kitchen", upstream }).then(startKitchen).catch(showProblem);
navigator.serviceWorker?.register("service-worker.js").catch(showProblem);
