// What the till and the kitchen agree on.

export const TOPIC = "/topic/buns";

export const MENU = [
  { bun: "pork", name: "Pork", price: "2.80" },
  { bun: "custard", name: "Custard", price: "2.40" },
  { bun: "taro", name: "Taro", price: "2.40" },
  { bun: "matcha", name: "Matcha", price: "2.60" },
];

/**
 * The body of a message.
 * @typedef {{ number: number, bun: string, name: string, soldAt: number }} Order
 */

/**
 * The latest entries of a list, newest first, which outlives a reload and is shared between tabs.
 * @template Entry
 */
export class History {
  static LENGTH = 60;

  /** @param {string} key */
  constructor(key) {
    this.key = key;
  }

  /** @returns {Entry[]} */
  read() {
    return JSON.parse(localStorage.getItem(this.key) ?? "[]");
  }

  /** @param {Entry} entry */
  add(entry) {
    localStorage.setItem(this.key, JSON.stringify([entry, ...this.read()].slice(0, History.LENGTH)));
  }

  /** @param {() => void} listener Called when another tab adds an entry. */
  watch(listener) {
    addEventListener("storage", (event) => event.key === this.key && listener());
  }
}
