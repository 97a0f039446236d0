// The kitchen reads a durable subscription, which keeps orders for it while it is away.
import { History, TOPIC } from "./orders.js";
import { bunPicture, byId, element, showList, timeOf } from "./view.js";

/** @import { Broker, Message, Subscription } from "mantou" */
/** @import { Order } from "./orders.js" */
/** @typedef {Order & { id: string, caughtUp: boolean }} Ticket */

/** @type {History<Ticket>} */
const tickets = new History("bun-tickets");

/**
 * Resolves once the server keeps orders for this kitchen.
 * @param {Broker} kitchen
 */
export async function startKitchen(kitchen) {
  const breakButton = /** @type {HTMLButtonElement} */ (byId("break"));
  /** @type {Subscription | undefined} */
  let subscription = await listen(kitchen);

  async function showState() {
    const online = (await kitchen.status()).link === "online";
    byId("kitchen-wire").dataset.live = String(online && subscription !== undefined);
    byId("kitchen-state").textContent = !subscription ? "on a break" : online ? "listening" : "offline";
    byId("break-note").hidden = subscription !== undefined;
    breakButton.textContent = subscription ? "Take a break" : "Come back";
  }

  breakButton.addEventListener("click", async () => {
    breakButton.disabled = true;
    subscription = subscription ? void (await subscription.close()) : await listen(kitchen);
    breakButton.disabled = false;
    await showState();
  });
  kitchen.addEventListener("status", showState);
  tickets.watch(showTickets);
  showTickets();
  await showState();

  // A topic keeps nothing for a subscription that the server has yet to hear of.
  if (!localStorage.getItem("bun-kitchen-known")) await subscription.mirrored;
  localStorage.setItem("bun-kitchen-known", "yes");
  breakButton.disabled = false;
}

/** @param {Broker} kitchen */
function listen(kitchen) {
  const since = Date.now();
  return kitchen.subscribe(TOPIC, (message) => pinTicket(message, since), { durable: "tickets" });
}

/**
 * @param {Message} message
 * @param {number} listeningSince
 */
function pinTicket(message, listeningSince) {
  // A handler runs again if the page died before its ack.
  if (tickets.read().some(({ id }) => id === message.id)) return;
  const { number, bun, name, soldAt } = /** @type {Order} */ (message.json());
  tickets.add({ id: message.id, number, bun, name, soldAt, caughtUp: soldAt < listeningSince });
  showTickets();
}

function showTickets() {
  showList(byId("tickets"), tickets.read(), ({ number, bun, name, soldAt, caughtUp }) => {
    const note = caughtUp ? element("small", "caught-up", "caught up") : element("small", "", timeOf(soldAt));
    return element("li", "", element("b", "number", `#${number}`), bunPicture(bun), element("b", "name", name), note);
  });
}
