// The bun shop of www/demo, in Chromium.
import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { launchBrowser, mantouBin, repoRoot, startBroker, tempDir, until } from "../support/index.mjs";
import { killBrowser } from "../browser/harness.mjs";
import { useWideFont } from "../support/browser.mjs";
import { start } from "../support/system.mjs";
import { shows } from "./page.mjs";

const serveShop = (t) => startBroker({ t, args: ["--static", join(repoRoot, "www/demo")] });

async function openShop(t) {
  const server = await serveShop(t);
  const page = await (await launchBrowser({ t })).newPage();
  const requested = [];
  page.on("request", (request) => requested.push(new URL(request.url()).origin));
  await page.setCacheEnabled(false);
  await page.goto(server.httpUrl);
  await shows(page, "#link-state", "Link is up");
  return { server, page, requested };
}

async function openTab(browser, server) {
  const page = await browser.newPage();
  // With no GPU, the wires' animation would take most of a core.
  await page.emulateMediaFeatures([{ name: "prefers-reduced-motion", value: "reduce" }]);
  await page.goto(server.httpUrl);
  return page;
}

async function sell(page, ...buns) {
  for (const bun of buns) await page.locator(`#menu button[data-bun=${bun}]`).click();
}

test("sales wait in the outbox while the link is cut, through a reload, and then reach the kitchen", async (t) => {
  const { server, page, requested } = await openShop(t);
  await sell(page, "pork");
  await shows(page, "#tickets .name", "Pork");

  await page.click("#link-switch");
  await shows(page, "#link-state", "Link is cut");
  await shows(page, "#tills", "0 tills online");
  await sell(page, "taro", "matcha");
  await shows(page, "#sales .state", "In the outbox|In the outbox|On the server");
  await page.reload();
  await shows(page, "#outbox-count", "2");
  await shows(page, "#sales .state", "In the outbox|In the outbox|On the server");
  await shows(page, "#tickets .name", "Pork");
  assert.equal((await page.$$("#steamer .bun")).length, 2);

  await page.locator("#link-switch").click();
  await shows(page, "#outbox-count", "0");
  await shows(page, "#sales .state", "On the server|On the server|On the server");
  await shows(page, "#tickets .name", "Matcha|Taro|Pork");
  await shows(page, "#tills", "1 till online");
  await shows(page, "#problem", "");
  assert.deepEqual([...new Set(requested)], [server.httpUrl]);
});

test("the kitchen catches up after a reload, and shows what it is sent as text", async (t) => {
  const { server, page } = await openShop(t);
  await page.locator("#break").click();
  await shows(page, "#kitchen-state", "on a break");
  await sell(page, "custard");
  await shows(page, "#sales .state", "On the server");
  await shows(page, "#tickets .name", "");

  await page.goto("about:blank");
  await (await server.connect()).send("/topic/buns", JSON.stringify({ name: "<img src=x>", soldAt: 0 }), { "mantou-key": "k" });
  await page.goto(server.httpUrl);
  await shows(page, "#tickets .name", "<img src=x>|Custard");
  await shows(page, "#tickets small", "caught up|caught up");
});

test("with the server gone the shop loads and sells, and syncs when it is back", async (t) => {
  const { server, page } = await openShop(t);
  await page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));
  await server.kill9();
  await page.reload();
  await shows(page, "#link-state", "No server");
  await sell(page, "pork");
  await shows(page, "#outbox-count", "1");
  await server.start();
  await shows(page, "#tickets .name", "Pork");
  await shows(page, "#problem", "");

  await server.kill9();
  rmSync(server.dataDir, { recursive: true });
  await sell(page, "taro");
  await server.start();
  await shows(page, "#problem", /The server has lost its data/);
  for (const side of ["#sales", "#tickets"]) await shows(page, `${side} .name`, "Taro");
});

test("through a long break, two browsers, two tabs and a kill, each sale is once on both sides, under its own number", async (t) => {
  const [server, browser] = [await serveShop(t), await launchBrowser({ t })];
  const page = await openTab(browser, server);
  const elsewhere = await openTab(await launchBrowser({ t }), server);
  await elsewhere.locator("#break").click();
  await shows(elsewhere, "#kitchen-state", "on a break");
  const tabs = [page, await openTab(browser, server), elsewhere];
  const sellMany = async (tab) => {
    await shows(tab, "#menu b", /Pork/);
    await tab.$eval("#menu button", (button) => Array.from({ length: 25 }, () => button.click()));
  };
  await Promise.all(tabs.map(sellMany));
  const all = Array.from({ length: 75 }, (_, index) => `#${75 - index}`).join("|");
  for (const tab of tabs) await shows(tab, "#sales .number", all);
  await shows(page, "#tickets .number", all);
  await elsewhere.click("#break");
  await shows(elsewhere, "#tickets .number", all);
  const idsOn = (tab, side) => tab.$$eval(`${side} li`, (rows) => rows.map((row) => row.dataset.id));
  const ids = await idsOn(elsewhere, "#tickets");

  await page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));
  await server.stop();
  await killBrowser(browser);
  const reopened = await openTab(await launchBrowser({ t, profile: browser.profile }), server);
  for (const side of ["#sales", "#tickets"]) {
    await shows(reopened, `${side} .number`, all);
    assert.deepEqual(await idsOn(reopened, side), ids);
  }
  assert.equal(await reopened.evaluate(() => localStorage.length), 0);
});

test("it fits the screen, from a small phone's up, whatever the fonts", async (t) => {
  const { page } = await openShop(t);
  await sell(page, "custard", "matcha");
  await shows(page, "#tickets .name", "Matcha|Custard");
  await page.click("#break");
  await shows(page, "#kitchen-state", "on a break");
  for (const [font, width] of ["own", "wide"].flatMap((font) => [320, 412, 1100].map((width) => [font, width]))) {
    await page.setViewport({ width, height: 640 });
    if (font === "wide") await useWideFont(page);
    const overflowing = await page.$$eval("html, section, section > *, li, button", (all) =>
      all.filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.id || it.className || it.localName),
    );
    if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `demo-${font}-${width}.png`), fullPage: true });
    assert.deepEqual(overflowing, [], `${font} font, ${width} px`);
  }
});

test("scripts/run prints addresses and a password that work, and ends with the broker", async (t) => {
  const ports = ["--stomp", "--ws", "--admin"].flatMap((flag) => [flag, "127.0.0.1:0"]);
  const script = start(join(repoRoot, "scripts/run"), ports, { cwd: tempDir(), env: { MANTOU_BIN: mantouBin } });
  t.after(() => script.kill("SIGKILL"));
  let output = "";
  script.stdout.on("data", (text) => (output += text));
  const printed = () => output.match(/Demo +(\S+)\nConsole +(\S+)\nUser +(\S+)\nPassword +(\S+)\n/);
  const [, demo, console, user, password] = await until(printed);

  assert.match(await (await fetch(demo)).text(), /The bun shop/);
  const headers = { authorization: `Basic ${btoa(`${user}:${password}`)}` };
  assert.equal((await fetch(new URL("api/queues", console), { headers })).status, 200);
  script.kill("SIGTERM");
  assert.deepEqual(await once(script, "close"), [0, null]);
});
