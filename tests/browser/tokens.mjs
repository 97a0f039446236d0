// A server whose users log in with tokens.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { inSeconds, token } from "../security/support.mjs";
import { startBroker, table, tempDir } from "../support/index.mjs";

const SECRET = "a secret of at least thirty-two bytes";
const EVERYWHERE = ["/queue/>", "/topic/>"];

export const tokenOf = (user, seconds = 3600) =>
  token("HS256", SECRET, { iss: "shop", aud: "mantou", sub: user, exp: inSeconds(seconds) });

/** Resolves with the server, and a `client` that is logged in as the user "office". */
export async function startTokenServer(t, limits = {}) {
  const file = join(tempDir(), "secret");
  writeFileSync(file, SECRET);
  const issuer = { issuer: "shop", audience: "mantou", algorithm: "HS256", "secret-file": file };
  const config = table("[limits]", limits) + table("[[jwt]]", { ...issuer, send: EVERYWHERE, subscribe: EVERYWHERE });
  const server = await startBroker({ t, config });
  return Object.assign(server, { client: await server.connect({ passcode: tokenOf("office") }) });
}
