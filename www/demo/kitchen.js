// The kitchen watches the table of orders. After a break or a reload it gets only what has changed.
import { ORDERS, TILLS, toOrders } from "./orders.js";
import { bunPicture, byId, element, follow, showList, timeOf } from "./view.js";

/** @import { Broker, Watch } from "mantou" */

/** @param {Broker} kitchen */
export async function startKitchen(kitchen) {
  const breakButton = /** @type {HTMLButtonElement} */ (byId("break"));
  /** @type {Watch | undefined} */
  let orders = await listen(kitchen);

  async function showState() {
    const online = (await kitchen.status()).link === "online";
    byId("kitchen-wire").dataset.live = String(online && orders !== undefined);
    byId("kitchen-state").textContent = !orders ? "on a break" : online ? "listening" : "offline";
    byId("tills").hidden = !online;
    byId("break-note").hidden = orders !== undefined;
    breakButton.textContent = orders ? "Take a break" : "Come back";
  }

  breakButton.addEventListener("click", async () => {
    breakButton.disabled = true;
    orders = orders ? void (await orders.close()) : await listen(kitchen);
    breakButton.disabled = false;
    await showState();
  });
  kitchen.addEventListener("status", showState);
  follow(await kitchen.watch(TILLS), ({ length }) => {
    byId("tills").textContent = `${length} ${length === 1 ? "till" : "tills"} online`;
  });
  await showState();
  breakButton.disabled = false;
}

/** @param {Broker} kitchen */
async function listen(kitchen) {
  const since = Date.now();
  const orders = await kitchen.watch(ORDERS);
  follow(orders, (messages) => showList(byId("tickets"), toOrders(messages), (order) => ticket(order, since)));
  return orders;
}

/**
 * @param {import("./orders.js").Order} order
 * @param {number} listeningSince
 */
function ticket({ bun, name, soldAt }, listeningSince) {
  const isLate = soldAt < listeningSince;
  const note = isLate ? element("small", "caught-up", "caught up") : element("small", "", timeOf(soldAt));
  return element("li", "", element("b", "number"), bunPicture(bun), element("b", "name", name), note);
}
