// The servers that write and open the fixtures, and the fixtures' own files.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import { startAdmin } from "../admin/support.mjs";
import { repoRoot, run, table, tempDir } from "../support/index.mjs";
import { as, PASSWORD, unrestricted } from "../support/users.mjs";
import { SHARE } from "./contents.mjs";

export const SEGMENT_BYTES = 64 << 10;

export const fixture = (name) => join(repoRoot, "tests/fixtures/release-0.1.0", name);
export const unzip = (name) => gunzipSync(readFileSync(fixture(name))).toString();

/** What the release itself gave its clients when it opened this fixture. */
export const expected = (name) => JSON.parse(readFileSync(fixture(`${name}.expected.json`), "utf8"));

export async function succeed(command, args, options) {
  const { code, stdout, stderr } = await run(command, args, options);
  assert.equal(code, 0, stderr);
  return stdout;
}

/** Unpacks a fixture's folders into a new one. */
export async function unpack(name) {
  const folder = tempDir();
  await succeed("tar", ["-xzf", fixture(`${name}.tar.gz`), "--no-same-owner", "-C", folder]);
  return folder;
}

/** Makes a database from the dump, and resolves with it. */
export async function restore(cluster) {
  const database = await cluster.database();
  const dump = join(tempDir(), "dump.sql");
  writeFileSync(dump, unzip("postgres.sql.gz"));
  await database.sql(`SET ROLE ${database.name}`, `\\include ${dump}`);
  return database;
}

/** Starts a server whose clients log in as Ann. */
export async function startServer(t, { config = "", ...options } = {}) {
  const users = unrestricted("ann") + unrestricted("bob");
  const server = await startAdmin(t, { ...options, config: `${config}\n[limits]\nsegment = ${SEGMENT_BYTES}\n${users}` });
  const connect = server.connect.bind(server);
  return Object.assign(server, { connect: (headers) => connect(as("ann", headers)) });
}

export const upstreamAt = (port) =>
  table("[[upstream]]", { name: "hub", url: `tcp://127.0.0.1:${port}`, login: "ann", passcode: PASSWORD, share: SHARE });
