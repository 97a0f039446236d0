import assert from "node:assert/strict";
import { until } from "../support/index.mjs";

/** Waits until the texts of the elements that match, joined by `|`, are or match what is expected. */
export async function shows(page, selector, expected) {
  const texts = () => page.$$eval(selector, (found) => found.map((element) => element.textContent).join("|"));
  const check = async () => (expected instanceof RegExp ? assert.match : assert.equal)(await texts(), expected);
  // The page may be loading again.
  await until(() => check().then(() => true, () => false)).catch(check);
}
