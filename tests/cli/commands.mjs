import assert from "node:assert/strict";
import { mantou } from "../support/index.mjs";

/** Ways to run `mantou` against `broker`. Each takes the arguments as a list, or as one string of words. */
export function commandsFor(broker) {
  const command = (words, { env, ...options } = {}) =>
    mantou(Array.isArray(words) ? words : words.split(" "), { env: { MANTOU_URL: broker.tcpUrl, ...env }, ...options });

  async function succeeds(words, options) {
    const { code, stdout, stderr } = await command(words, options);
    assert.equal(code, 0, stderr);
    return stdout;
  }

  async function fails(words, cause, options) {
    const { code, stderr } = await command(words, options);
    assert.equal(code, 1, stderr);
    assert.match(stderr, cause);
    return stderr;
  }

  return { command, succeeds, fails };
}
