// The till publishes each sale, and shows which ones have reached the server.
import { History, MENU, TOPIC } from "./orders.js";
import { bunPicture, byId, element, showList, timeOf } from "./view.js";

/** @import { Broker } from "mantou" */
/** @import { Order } from "./orders.js" */
/** @typedef {Order & { id: string }} Sale */

const STEAMER_HOLDS = 7;
const LABELS = { waiting: "In the outbox", synced: "On the server", refused: "Refused" };

/** @type {History<Sale>} */
const sales = new History("bun-sales");
/** @type {Map<string, "waiting" | "refused">} The sales that the server does not have, by id. */
const unsynced = new Map();

/** @param {Broker} till */
export async function startTill(till) {
  till.addEventListener("synced", ({ detail }) => {
    unsynced.delete(detail.id);
    show();
  });
  till.addEventListener("deadletter", () => askBroker(till));
  sales.watch(() => askBroker(till));
  await askBroker(till);
  byId("menu").replaceChildren(...MENU.map((item) => menuButton(item, () => sell(till, item))));
}

/**
 * @param {Broker} till
 * @param {(typeof MENU)[number]} item
 */
async function sell(till, { bun, name }) {
  const number = Number(localStorage.getItem("bun-last-number")) + 1;
  localStorage.setItem("bun-last-number", String(number));
  const order = { number, bun, name, soldAt: Date.now() };
  // Resolves once the order is safe in IndexedDB, with or without a network.
  const id = await till.publish(TOPIC, order);
  sales.add({ id, ...order });
  unsynced.set(id, "waiting");
  show();
}

/**
 * Catches up with what happened before this page loaded, or in another tab.
 * @param {Broker} till
 */
async function askBroker(till) {
  const refused = await till.deadLetters();
  const waiting = await till.outbox();
  unsynced.clear();
  for (const { id } of waiting) unsynced.set(id, "waiting");
  for (const { id } of refused) unsynced.set(id, "refused");
  show();
}

function show() {
  const recent = sales.read();
  showList(byId("sales"), recent, saleRow, (row, { id }) => {
    const state = unsynced.get(id) ?? "synced";
    row.dataset.state = state;
    row.lastElementChild?.replaceChildren(LABELS[state]);
  });
  const waiting = recent.filter(({ id }) => unsynced.get(id) === "waiting").reverse();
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

/** @param {Sale} sale */
function saleRow({ number, bun, name, soldAt }) {
  const label = [element("b", "number", `#${number}`), element("span", "name", name)];
  return element("li", "", bunPicture(bun), ...label, element("small", "", timeOf(soldAt)), element("span", "state"));
}
