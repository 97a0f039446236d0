// A site that serves the built package, and tabs that have it loaded.
import { once } from "node:events";
import { join } from "node:path";
import { after, before } from "node:test";
import { launchBrowser, repoRoot, serveStatic } from "../support/index.mjs";
import { PATIENCE_MS } from "../support/system.mjs";

export const dist = join(repoRoot, "web-client/dist");

/** Each site has a port, and so storage, of its own. */
export function serveSite(options, moreFolders) {
  const stompjs = join(repoRoot, "node_modules/@stomp/stompjs/esm6");
  const folders = { "/": join(import.meta.dirname, "page"), "/dist/": dist, "/stompjs/": stompjs };
  return serveStatic({ ...folders, ...moreFolders }, options);
}

/** Opens a tab on a site. Without `sharedWorker`, it is like a browser that has none. */
export async function openTab(browser, site, { t, sharedWorker = true } = {}) {
  const page = await browser.newPage();
  t?.after(() => browser.connected && !page.isClosed() && page.close());
  page.on("pageerror", (error) => console.error("in the page:", error));
  await page.evaluateOnNewDocument(`globalThis.PATIENCE_MS = ${PATIENCE_MS}`);
  if (!sharedWorker) await page.evaluateOnNewDocument(() => delete globalThis.SharedWorker);
  await page.goto(site.url);
  return page;
}

/** Runs one browser for a file's tests. Returns a function that gives a test its own site, with `openTab()`. */
export function useBrowser(options) {
  let browser;
  before(async () => void (browser = await launchBrowser(options)));
  after(() => browser.close());
  return async (t, tabOptions, moreFolders) => {
    const site = await serveSite({ t }, moreFolders);
    return { ...site, browser, openTab: () => openTab(browser, site, { t, ...tabOptions }) };
  };
}

/** Opens a broker as the page's global `broker`. */
export const openBroker = (page, options) =>
  page.evaluate(async (options) => void (globalThis.broker = await globalThis.Broker.open(options)), options);

/** Sends SIGKILL to all of a browser's processes, which Puppeteer has put in a group of their own. */
export async function killBrowser(browser) {
  const exited = once(browser.process(), "exit");
  process.kill(-browser.process().pid, "SIGKILL");
  await exited;
}

export async function devTools(page, method, parameters) {
  return (await page.createCDPSession()).send(method, parameters);
}

export async function crashTab(page) {
  const crashed = new Promise((resolve) => page.once("error", resolve));
  devTools(page, "Page.crash").catch(() => {});
  await crashed;
}

/** Waits until a field of the status of the page's `broker` has this value, and resolves with the whole status. */
export const untilStatus = (page, key, value) =>
  page.evaluate(
    (key, value) => globalThis.eventually(() => globalThis.broker.status().then((now) => now[key] === value && now)),
    key,
    value,
  );
