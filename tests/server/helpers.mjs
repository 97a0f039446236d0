import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { start, tempDir } from "../support/system.mjs";

export const MiB = 1 << 20;

/** `count` different bodies of `size` bytes, each starting with its number. */
export const numbered = (count, size, from = 0) =>
  Array.from({ length: count }, (_, index) => `${from + index} `.padEnd(size, "."));

export const numberOf = (frame) => parseInt(frame.body.toString("latin1", 0, 20));

export const range = (count, from = 0) => Array.from({ length: count }, (_, index) => from + index);

/** The most memory that a process has ever had resident, in bytes. */
export const peakMemory = (pid) => 1024 * /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1];

/** The bytes in those files of a folder whose names match. */
export function folderBytes(folder, names = /./) {
  const size = (name) => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0;
  return readdirSync(folder).reduce((sum, name) => sum + (names.test(name) ? size(name) : 0), 0);
}

/** Sends a message to itself, to show that the broker serves `client`. */
export async function roundTrip(client) {
  const destination = `/queue/round-trip.${Math.random()}`;
  const subscription = await client.subscribe(destination);
  await client.send(destination, "alive", { persistent: false });
  return (await subscription.next()).text;
}

/** Sends numbered messages, one at a time, until one is refused: `{ sent, error }`. */
export async function fill(client, destination, size, headers) {
  for (let sent = 0; sent < 100_000; sent++) {
    try {
      await client.send(destination, numbered(1, size, sent)[0], headers);
    } catch (error) {
      return { sent, error };
    }
  }
  throw new Error(`${destination} never filled`);
}

/** Takes and acks `count` messages, and returns their numbers. */
export async function drain(client, destination, count) {
  const subscription = await client.subscribe(destination, { ack: "client-individual" });
  const numbers = [];
  while (numbers.length < count) {
    const messages = await subscription.take(Math.max(1, Math.min(subscription.frames.length, count - numbers.length)));
    await Promise.all(messages.map((message) => client.ack(message)));
    numbers.push(...messages.map(numberOf));
  }
  await subscription.unsubscribe();
  return numbers;
}

/** A file system of its own, in a mount namespace that `wrapper` enters and `outside` looks into. */
export async function smallDisk(size, t) {
  const folder = tempDir();
  const script = `mount -t tmpfs -o size=${size} tmpfs "$0" && echo mounted && exec cat`;
  const holder = start("unshare", ["--map-root-user", "--mount", "sh", "-c", script, folder]);
  const release = () => holder.stdin.end();
  t?.after(release);
  const [said] = await Promise.race([once(holder.stdout, "data"), once(holder.stderr, "data")]);
  assert.equal(String(said), "mounted\n");
  const wrapper = ["nsenter", `--target=${holder.pid}`, "--user", "--mount", "--preserve-credentials"];
  return { folder, wrapper, release, outside: `/proc/${holder.pid}/root${folder}` };
}
