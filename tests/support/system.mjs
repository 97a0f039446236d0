// Processes, folders and waiting. What is made here is gone when the test process ends.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export { sleep };
export const repoRoot = fileURLToPath(new URL("../..", import.meta.url));

/** How long to wait for something that must happen. Only a failing test waits this long. */
export const PATIENCE_MS = Number(process.env.MANTOU_TEST_PATIENCE_MS ?? 30_000);

const children = new Set();
const folders = [];

process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** Makes an empty folder. */
export function tempDir() {
  folders.push(mkdtempSync(join(tmpdir(), "mantou-test-")));
  return folders.at(-1);
}

/** A developer's own settings for Mantou or PostgreSQL must not steer a test, least of all to their own store. */
const isInherited = ([name]) => !/^(PG|MANTOU_(?!BIN$|TEST_))/.test(name);

/** No broker of a test takes these default ports. */
const PORTS_OFF = { MANTOU_AMQP: "off", MANTOU_OPENWIRE: "off" };

/** Starts a process with `env` added to ours. */
export function start(command, args, { env, cwd } = {}) {
  const inherited = Object.fromEntries(Object.entries(process.env).filter(isInherited));
  const child = spawn(command, args, { cwd, env: { ...inherited, ...PORTS_OFF, ...env } });
  children.add(child);
  child.on("close", () => children.delete(child));
  return child;
}

/** Runs a process to its end, with `input` on its standard input: `{ code, stdout, stderr }`. */
export async function run(command, args, { input, timeout = 4 * PATIENCE_MS, ...options } = {}) {
  const child = start(command, args, options);
  const timer = setTimeout(() => child.kill("SIGKILL"), timeout).unref();
  const output = { stdout: "", stderr: "" };
  for (const name of Object.keys(output)) child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
  // A process may end without reading its input.
  child.stdin.on("error", () => {}).end(input);
  const [code] = await once(child, "close");
  clearTimeout(timer);
  return { code, ...output };
}

/** Calls `probe` until it gives something truthy, and returns that. */
export async function until(probe, what = String(probe), timeout = PATIENCE_MS) {
  const deadline = Date.now() + timeout;
  for (let pause = 5; ; pause = Math.min(2 * pause, 100)) {
    const result = await probe();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`timed out waiting for ${what}`);
    await sleep(pause);
  }
}
