// Users for a config file. It is not in index.mjs, since importing it runs `mantou hash-password`.
import assert from "node:assert/strict";
import { mantou } from "./broker.mjs";
import { table } from "./config.mjs";

export const PASSWORD = "correct horse: 电池";

export async function hash(password) {
  const { code, stdout, stderr } = await mantou(["hash-password"], { input: `${password}\n` });
  assert.equal(code, 0, stderr);
  return stdout.trim();
}

export const HASH = await hash(PASSWORD);

export const user = (name, entries = {}) => table("[[user]]", { name, password: HASH, ...entries });

const EVERYWHERE = ["/queue/>", "/topic/>", "/exchange/>"];
export const unrestricted = (name) => user(name, { send: EVERYWHERE, subscribe: EVERYWHERE });

/** The CONNECT headers of a user whose password is `PASSWORD`. */
export const as = (login, headers) => ({ login, passcode: PASSWORD, ...headers });
