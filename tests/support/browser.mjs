import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { PATIENCE_MS, tempDir } from "./system.mjs";

const BROWSERS = {
  chromium: {
    kind: "chrome",
    setting: "CHROMIUM_BIN",
    commands: ["chromium", "chromium-browser", "google-chrome"],
    args: [
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-gpu",
      "--disable-quic",
      "--disable-sync",
      "--no-first-run",
      // Chromium's sandbox cannot start as root.
      ...(process.getuid?.() === 0 ? ["--no-sandbox"] : []),
    ],
  },
  // The profile that Puppeteer writes for Firefox already turns its background networking off.
  firefox: { kind: "firefox", setting: "FIREFOX_BIN", commands: ["firefox-esr", "firefox"], args: [] },
};

function findExecutable({ setting, commands }) {
  const folders = process.env.PATH.split(delimiter);
  const candidates = commands.flatMap((command) => folders.map((folder) => join(folder, command)));
  const found = process.env[setting] ?? candidates.find(existsSync);
  if (!found) throw new Error(`${commands[0]} is not on PATH: run scripts/setup, or set ${setting}`);
  return found;
}

/**
 * Launches headless `browser` ("chromium" or "firefox") and resolves with Puppeteer's Browser, plus `profile`: its
 * folder on disk, which a later launch can reuse. A test context `t` closes it; other options go to Puppeteer.
 */
export async function launchBrowser({ browser = "chromium", profile = tempDir(), args = [], t, ...options } = {}) {
  // Loaded on demand, since it is slow to load and most tests have no use for it.
  const { launch } = await import("puppeteer-core");
  const launched = await launch({
    browser: BROWSERS[browser].kind,
    executablePath: findExecutable(BROWSERS[browser]),
    userDataDir: profile,
    args: [...BROWSERS[browser].args, ...args],
    timeout: 4 * PATIENCE_MS,
    ...options,
  });
  t?.after(() => launched.connected && launched.close());
  return Object.assign(launched, { profile });
}

/** Makes all text wider than any font that a device is likely to have, so that a layout cannot lean on this machine's. */
export function useWideFont(page) {
  return page.evaluate(() => {
    const sheet = new CSSStyleSheet();
    sheet.replaceSync("* { font-family: monospace !important; letter-spacing: 0.08em !important }");
    document.adoptedStyleSheets = [sheet];
  });
}
