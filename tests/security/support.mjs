// Users and tokens for the tests of this folder.
import assert from "node:assert/strict";
import { createHmac, sign } from "node:crypto";
import { writeFileSync } from "node:fs";
import { mantou, until } from "../support/index.mjs";

export { browse } from "../support/index.mjs";

export const PASSWORD = "correct horse: 电池";

export async function hash(password) {
  const { code, stdout, stderr } = await mantou(["hash-password"], { input: `${password}\n` });
  assert.equal(code, 0, stderr);
  return stdout.trim();
}

export const HASH = await hash(PASSWORD);

/** One table of a config file. Strings, numbers and lists of them are the same in JSON and TOML. */
export function table(header, entries) {
  const lines = Object.entries(entries).map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`);
  return `${header}\n${lines.join("")}`;
}

export const user = (name, entries = {}) => table("[[user]]", { name, password: HASH, ...entries });

const EVERYWHERE = ["/queue/>", "/topic/>", "/exchange/>"];
export const unrestricted = (name) => user(name, { send: EVERYWHERE, subscribe: EVERYWHERE });

/** The CONNECT headers of a user whose password is `PASSWORD`. */
export const as = (login, headers) => ({ login, passcode: PASSWORD, ...headers });

/** Asserts that `attempt` gets an ERROR with this code, whose words match `words`. */
export function refused(attempt, code, words = /./) {
  return assert.rejects(attempt, (error) => {
    assert.equal(error.code, code, error.message);
    assert.match(error.message, words);
    return true;
  });
}

let probes = 0;

/** Asserts that a client who may use any topic is being served. */
export async function served(client) {
  const destination = `/topic/probe.${++probes}`;
  const subscription = await client.subscribe(destination);
  await client.send(destination, "still here");
  assert.equal((await subscription.next()).text, "still here");
  await subscription.unsubscribe();
}

/** Saves `config`, sends SIGHUP, and resolves with the log line that tells how it went. */
export function reload(broker, config) {
  const from = broker.logs.length;
  if (config !== undefined) writeFileSync(broker.configFile, config);
  process.kill(broker.pid, "SIGHUP");
  return until(() => broker.logs.slice(from).match(/(reloaded the|cannot reload).*\n/)?.[0], "the reload");
}

export const inSeconds = (seconds) => Math.floor(Date.now() / 1000) + seconds;

/** A JSON Web Token. `key` is a secret for HS256, and a private key otherwise. */
export function token(alg, key, claims) {
  const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const signed = `${encode({ alg, typ: "JWT" })}.${encode(claims)}`;
  const signature =
    alg === "HS256"
      ? createHmac("sha256", key).update(signed).digest()
      : sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" });
  return `${signed}.${signature.toString("base64url")}`;
}
