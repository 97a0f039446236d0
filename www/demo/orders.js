// What the till and the kitchen agree on.

/** A table with an entry for each sale. An order's number is its place there, which the server decides. */
export const ORDERS = "/topic/buns";
/** A table with a presence entry for each till that is online. */
export const TILLS = "/topic/tills";

export const MENU = [
  { bun: "pork", name: "Pork", price: "2.80" },
  { bun: "custard", name: "Custard", price: "2.40" },
  { bun: "taro", name: "Taro", price: "2.40" },
  { bun: "matcha", name: "Matcha", price: "2.60" },
];

/**
 * The body of a message.
 * @typedef {{ bun: string, name: string, soldAt: number }} Order
 */

/**
 * The orders in a list of messages, newest first.
 * @param {readonly import("mantou").Envelope[]} messages
 */
export function toOrders(messages) {
  const orders = messages.map((message, index) => {
    const { bun, name, soldAt } = /** @type {Order} */ (message.json());
    return { id: message.id, number: index + 1, bun, name, soldAt };
  });
  return orders.reverse();
}
