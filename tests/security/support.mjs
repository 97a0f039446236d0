// Checks and tokens for the tests of this folder.
import assert from "node:assert/strict";
import { createHmac, sign } from "node:crypto";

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
