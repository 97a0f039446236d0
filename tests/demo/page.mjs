import assert from "node:assert/strict";
import { until } from "../support/index.mjs";

/** Waits until the texts of the elements that match, joined by `|`, are as expected. */
export async function shows(page, selector, expected) {
  const texts = () => page.$$eval(selector, (found) => found.map((element) => element.textContent).join("|"));
  await until(async () => (await texts()) === expected).catch(async () => assert.equal(await texts(), expected));
}
