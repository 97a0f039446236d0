// The till writes each sale to the table of orders, and shows which ones have reached the server.
import { MENU, ORDERS, TILLS, toOrders } from "./orders.js";
import { bunPicture, byId, element, inTurn, showList, timeOf } from "./view.js";

/** @import { Broker, Envelope } from "mantou" */
/** @import { Order } from "./orders.js" */

const STEAMER_HOLDS = 7;
const LABELS = { waiting: "In the outbox", synced: "On the server", refused: "Refused" };

/** @param {Broker} till */
export async function startTill(till) {
  const sales = await till.watch(ORDERS);
  const refresh = inTurn(() => show(till, sales.messages));
  sales.addEventListener("change", refresh);
  till.addEventListener("synced", refresh);
  till.addEventListener("deadletter", refresh);
  refresh();
  byId("menu").replaceChildren(...MENU.map((item) => menuButton(item, () => sell(till, item))));
  await till.publish(TILLS, true, { key: crypto.randomUUID(), presence: true });
}

/**
 * Resolves once the order is safe in IndexedDB, with or without a network.
 * @param {Broker} till
 * @param {(typeof MENU)[number]} item
 */
const sell = (till, { bun, name }) =>
  till.publish(ORDERS, { bun, name, soldAt: Date.now() }, { key: crypto.randomUUID() });

/**
 * @param {Broker} till
 * @param {readonly Envelope[]} entries
 */
async function show(till, entries) {
  // In the order in which a sale moves, so that one that is in neither list is on the server.
  const unsent = new Set((await till.outbox()).map(({ id }) => id));
  const refused = await till.deadLetters();
  const isRefused = new Set(refused.map(({ id }) => id));
  /** @param {string} id */
  const stateOf = (id) => (isRefused.has(id) ? "refused" : unsent.has(id) ? "waiting" : "synced");
  const sales = toOrders([...entries.filter(({ id }) => !isRefused.has(id)), ...refused]).map((sale) => {
    const state = stateOf(sale.id);
    return { ...sale, state, number: state === "synced" ? sale.number : undefined };
  });
  showList(byId("sales"), sales, saleRow, (row, { id }) => {
    row.dataset.state = stateOf(id);
    row.lastElementChild?.replaceChildren(LABELS[stateOf(id)]);
  });
  const waiting = sales.filter(({ state }) => state === "waiting").reverse();
  showList(byId("steamer"), waiting.slice(0, STEAMER_HOLDS), ({ bun }) => element("span", "", bunPicture(bun)));
}

/**
 * @param {(typeof MENU)[number]} item
 * @param {() => void} onClick
 */
function menuButton({ bun, name, price }, onClick) {
  const button = element("button", "", bunPicture(bun), element("b", "", name), element("small", "", price));
  button.dataset.bun = bun;
  button.addEventListener("click", onClick);
  return button;
}

/** @param {Order} order */
function saleRow({ bun, name, soldAt }) {
  const label = [element("b", "number"), element("span", "name", name)];
  return element("li", "", bunPicture(bun), ...label, element("small", "", timeOf(soldAt)), element("span", "state"));
}
