import { mantouBin, run } from "../../tests/support/index.mjs";

const LONGEST_RUN_MS = 30 * 60_000;

/** The command line that runs `command` on one core, or on any if `core` is undefined. */
export const pinned = (core, command) => (core === undefined ? command : ["taskset", "-c", String(core), ...command]);

/**
 * Runs `mantou bench` against `url`, and resolves with its figures. The load is uniform unless `mixed` is set.
 * @param {string} url
 * @param {(string | number)[]} args
 * @param {{ mixed?: boolean, core?: number, env?: Record<string, string>, wrapper?: string[] }} [options]
 */
export async function load(url, args, { mixed = false, core, env, wrapper = [] } = {}) {
  const traffic = mixed ? [] : ["--uniform"];
  const command = [...wrapper, mantouBin, "bench", "--json", "--url", url, ...traffic, ...args.map(String)];
  const [program, ...rest] = pinned(core, command);
  const { code, stdout, stderr } = await run(program, rest, { env, timeout: LONGEST_RUN_MS });
  if (code !== 0) throw new Error(`mantou bench: ${stderr.trim() || "killed"}`);
  return JSON.parse(stdout);
}

/** The middle one, or the lower of the two in the middle. */
export const median = (figures) => figures.toSorted((a, b) => a - b)[(figures.length - 1) >> 1];
