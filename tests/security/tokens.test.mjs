import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { browse, sleep, startBroker, table, tempDir } from "../support/index.mjs";
import { as, unrestricted } from "../support/users.mjs";
import { inSeconds, refused, token } from "./support.mjs";

const SECRET = "a secret of at least thirty-two bytes";
const pairs = {
  RS256: generateKeyPairSync("rsa", { modulusLength: 2048 }),
  ES256: generateKeyPairSync("ec", { namedCurve: "P-256" }),
};
const publicPem = (algorithm) => pairs[algorithm].publicKey.export({ type: "spki", format: "pem" });

function issuer(algorithm, entries) {
  const file = join(tempDir(), "key");
  writeFileSync(file, algorithm === "HS256" ? `${SECRET}\r\n` : publicPem(algorithm));
  return table("[[jwt]]", {
    issuer: "shop",
    audience: "mantou",
    algorithm,
    [algorithm === "HS256" ? "secret-file" : "public-key"]: file,
    send: "/queue/orders",
    subscribe: "/queue/inbox.{user}",
    ...entries,
  });
}

const claims = (changes) => ({ iss: "shop", aud: "mantou", sub: "ann", exp: inSeconds(3600), ...changes });
const signed = (changes) => token("HS256", SECRET, claims(changes));

const broker = await startBroker({
  config: issuer("HS256", { "send-claim": "may-send" }) + issuer("RS256") + issuer("ES256") + unrestricted("root"),
});
after(() => broker.kill9());
const root = await broker.connect(as("root"));
const logIn = (passcode) => broker.connect({ login: "root", passcode, errors: "recoverable" });

test("a token of each algorithm logs its subject in, whatever the login says", async () => {
  const orders = await root.subscribe("/queue/orders");
  for (const passcode of [signed(), ...["RS256", "ES256"].map((alg) => token(alg, pairs[alg].privateKey, claims()))]) {
    const client = await logIn(passcode);
    await client.send("/queue/orders", "tea");
    assert.equal((await orders.next()).headers["user-id"], "ann");
    await refused(client.subscribe("/queue/inbox.root"), "forbidden");
    await client.disconnect();
  }
});

test("a token that is wrong in any way is refused", async () => {
  const [header, payload, signature] = signed().split(".");
  const wrong = {
    "another key": token("HS256", `${SECRET}!`, claims()),
    "the public key as a secret": token("HS256", publicPem("RS256"), claims()),
    "no algorithm": `${Buffer.from('{"alg":"none"}').toString("base64url")}.${payload}.`,
    "no signature": `${header}.${payload}.`,
    "changed claims": `${header}.${signed({ sub: "root" }).split(".")[1]}.${signature}`,
    "another issuer": signed({ iss: "other" }),
    "no issuer": signed({ iss: undefined }),
    "another audience": signed({ aud: ["other"] }),
    "no audience": signed({ aud: undefined }),
    "no expiry": signed({ exp: undefined }),
    "an expiry that is no number": signed({ exp: "never" }),
    "not yet valid": signed({ nbf: inSeconds(600) }),
    "no subject": signed({ sub: undefined }),
    "an empty subject": signed({ sub: "" }),
    "a subject of two lines": signed({ sub: "ann\nuser-id:root" }),
    "a permission that is no pattern": signed({ "may-send": [7] }),
    "expired and forged": token("HS256", `${SECRET}!`, claims({ exp: inSeconds(-5) })),
  };
  for (const [how, passcode] of Object.entries(wrong)) {
    await assert.rejects(logIn(passcode), { code: "unauthorized" }, how);
  }
  await refused(logIn(signed({ exp: inSeconds(-1) })), "expired");
});

test("a claim adds permissions only where the config names it", async () => {
  const extra = { "may-send": ["/queue/extra.{user}"], subscribe: ["/queue/>"] };
  const client = await logIn(signed(extra));
  await client.send("/queue/extra.ann");
  await refused(client.subscribe("/queue/extra.ann"), "forbidden");
  const other = await logIn(token("ES256", pairs.ES256.privateKey, claims(extra)));
  await refused(other.send("/queue/extra.ann"), "forbidden");
});

test("a subject that is a wildcard reaches nobody else's queue", async () => {
  for (const sub of ["*", "#", ">", "ann,/queue/inbox.root"]) {
    await refused((await logIn(signed({ sub }))).subscribe("/queue/inbox.root"), "forbidden");
  }
});

/** Logs in with a token that has little time left, however slow the machine is. */
async function logInBriefly(sub) {
  const exp = inSeconds(3);
  const client = await logIn(signed({ sub }));
  const inbox = await client.subscribe(`/queue/inbox.${sub}`, { ack: "client" });
  await client.send("/auth/renew", "", { passcode: signed({ sub, exp }) });
  return { client, inbox, exp };
}

test("when a token expires its deliveries stop, unless it is renewed in-band", async () => {
  const [lapsing, renewing] = await Promise.all(["cat", "dan"].map(logInBriefly));
  await renewing.client.send("/auth/renew", "", { passcode: signed({ sub: "dan" }) });

  assert.equal((await lapsing.client.next()).headers.code, "expired");
  await sleep(renewing.exp * 1000 - Date.now() + 100);
  for (const name of ["cat", "dan"]) await root.send(`/queue/inbox.${name}`, "later");
  assert.equal((await renewing.inbox.next()).text, "later");
  assert.equal((await browse(root, "/queue/inbox.cat")).length, 1);
  assert.deepEqual(lapsing.inbox.frames, []);
  await refused(lapsing.client.send("/queue/orders"), "expired");
});

test("a renewal cannot change the user, and takes away what the new token lacks", async () => {
  await refused((await logIn(signed())).send("/auth/renew", "", { passcode: signed({ sub: "root" }) }), "unauthorized");
  await refused((await logIn(signed())).send("/auth/renew", "", { passcode: "guess" }), "unauthorized");
  const client = await logIn(signed({ "may-send": "/queue/extra" }));
  await client.send("/queue/extra");
  await client.send("/auth/renew", "", { passcode: signed() });
  await refused(client.send("/queue/extra"), "forbidden");
});

test("a reload that removes a key ends the sessions that rest on it", async (t) => {
  const own = await startBroker({ t, config: issuer("HS256") + issuer("ES256") });
  const dropped = await own.connect({ passcode: signed() });
  const kept = await own.connect({ passcode: token("ES256", pairs.ES256.privateKey, claims()) });
  assert.match(await own.reload(issuer("ES256")), /reloaded/);
  await dropped.closed;
  assert.equal(dropped.error.code, "unauthorized");
  await kept.send("/queue/orders");
});
