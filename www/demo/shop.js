// Opens a broker for the till and one for the kitchen, as if they were two devices.
import { Broker } from "mantou";
import { startKitchen } from "./kitchen.js";
import { isLinkCut, startLinkSwitch } from "./link.js";
import { TOPIC } from "./orders.js";
import { startTill } from "./till.js";
import { showProblem } from "./view.js";

const upstream = { url: `${location.origin.replace(/^http/, "ws")}/ws`, share: [TOPIC] };

addEventListener("unhandledrejection", (event) => showProblem(event.reason));

async function openShop() {
  const kitchenReady = Broker.open({ name: "bun-kitchen", upstream }).then(startKitchen);
  // Asked for before each attempt to connect, which makes it the place to hold the till back.
  const passcode = async () => {
    if (isLinkCut()) throw new Error("the link is cut");
    await kitchenReady;
    return "";
  };
  const till = await Broker.open({ name: "bun-till", upstream: { ...upstream, passcode } });
  await Promise.all([startLinkSwitch(till), startTill(till), kitchenReady]);
}

openShop().catch(showProblem);
navigator.serviceWorker?.register("service-worker.js").catch(showProblem);
