// The CPU time of a broker's threads, which other processes on the machine hardly change. Linux only.
import { readdirSync, readFileSync } from "node:fs";

/** @type {(pid: number, file: string) => string[]} */
const threadFiles = (pid, file) => readdirSync(`/proc/${pid}/task`).map((id) => `/proc/${pid}/task/${id}/${file}`);
const millisecondsIn = (/** @type {string} */ path) => parseInt(readFileSync(path, "latin1")) / 1e6;

/** The milliseconds that all its threads have run. @param {number} pid */
export const processMs = (pid) => threadFiles(pid, "schedstat").reduce((sum, path) => sum + millisecondsIn(path), 0);

/** Gives a function that says for how many milliseconds the thread that takes the turns has run. @param {number} pid */
export function threadClock(pid) {
  const name = threadFiles(pid, "comm").find((path) => readFileSync(path, "latin1") === "broker\n");
  if (!name) throw new Error(`the process ${pid} has no thread named "broker"`);
  return () => millisecondsIn(name.replace(/comm$/, "schedstat"));
}
