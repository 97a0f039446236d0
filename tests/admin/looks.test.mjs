// Every page, empty and with data, in light, in dark and on phones. SCREENSHOTS names a folder to keep pictures in.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { launchBrowser } from "../support/index.mjs";
import { useWideFont } from "../support/browser.mjs";
import { openConsole } from "./console-page.mjs";
import { deadLetter, durable, numbered, PASSWORD, startAdmin } from "./support.mjs";

const LOOKS = {
  light: { scheme: "light", width: 1280, height: 800 },
  dark: { scheme: "dark", width: 1280, height: 800 },
  phone: { scheme: "light", width: 360, height: 740 },
  "wide-font": { scheme: "light", width: 320, height: 640, hasWideFont: true },
};
const ROUTES = [
  "",
  "queues",
  "queues/orders",
  "topics",
  "subscriptions",
  "exchanges",
  "exchanges/amq.direct",
  "connections",
  "send",
];

const order = (id) => JSON.stringify({ id, table: id % 9, items: [{ bun: "pork", count: 2 }], paid: true });

async function fill(broker) {
  const till = await broker.connect({ "client-id": "till-1" });
  await (await durable(broker, "/topic/prices.>", "menu-board", "tablet-7")).disconnect();
  const kitchen = await durable(broker, "/topic/prices.tea", "tea-prices", "kitchen");
  await kitchen.subscribe("/queue/orders", { ack: "client", "prefetch-count": 2 });
  await kitchen.subscribe("/queue/receipts");
  await till.sendAll("/queue/orders", [...Array(1204).keys()].map(order), { "content-type": "application/json" });
  await till.sendAll("/topic/prices.tea", numbered(340));
  await till.send(`/queue/${"a-very-long-name".repeat(8)}`, Buffer.from([0xff, 0, 1]));
  await till.send("/queue/馒头");
  await deadLetter(broker, "/queue/refunds", [order(7)]);
  await broker.api("POST", "exchanges/amq.direct/bindings", { queue: "orders", key: "order.placed" });
  await broker.stuck("orders", "prefetch-full");
}

async function inspect({ page }, name) {
  for (const [look, { scheme, width, height, hasWideFont }] of Object.entries(LOOKS)) {
    await page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: scheme }]);
    await page.setViewport({ width, height });
    if (hasWideFont) await useWideFont(page);
    const seen = await page.evaluate(() => ({
      overflows: [...document.querySelectorAll("html, dialog, .card")].some((it) => it.scrollWidth > it.clientWidth),
      isDark: Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)[0]) < 128,
      problem: document.querySelector(".problem").textContent,
    }));
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}-${look}.png`) });
    await page.evaluate(() => void (document.adoptedStyleSheets = []));
    assert.deepEqual(seen, { overflows: false, isDark: scheme === "dark", problem: "" }, `${name}, ${look}`);
  }
}

test("no page overflows or fails, and each follows the colour scheme", async (t) => {
  const broker = await startAdmin(t);
  const browser = await launchBrowser();
  const operator = await openConsole(t, browser, broker, { password: null });
  t.after(() => browser.close());
  await inspect(operator, "login");
  await operator.logIn("admin", PASSWORD);
  for (const state of ["empty", "data"]) {
    if (state === "data") await fill(broker);
    for (const route of ROUTES) {
      if (route === "queues/orders") await broker.api("PUT", route);
      await operator.visit(route);
      await operator.page.waitForNetworkIdle({ idleTime: 100 });
      await inspect(operator, `${state}-${route.replace("/", "-") || "overview"}`);
    }
  }
  await operator.visit("queues/orders");
  await operator.click(`#${(await broker.messages("orders"))[3].sequence}`);
  await operator.sees("pork", "pre");
  await inspect(operator, "message");
  await operator.click("Delete");
  await inspect(operator, "confirmation");
});
