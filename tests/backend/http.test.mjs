// `POST /publish/...` on the WebSocket port.
import assert from "node:assert/strict";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { createConnection } from "node:net";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { startTokenServer, tokenOf } from "../browser/tokens.mjs";
import { bodiesIn, browse, numbers, startBroker, table, until } from "../support/index.mjs";
import { as, PASSWORD, unrestricted, user } from "../support/users.mjs";

const post = (server, path, body, headers, more) =>
  fetch(`${server.httpUrl}/publish${path}`, { method: "POST", body, headers, ...more });
const basic = (login, password = PASSWORD) => ({
  authorization: `Basic ${Buffer.from(`${login}:${password}`).toString("base64")}`,
});
const keyed = (key, headers) => ({ "idempotency-key": key, ...headers });
const inPieces = (...pieces) => [new Blob(pieces).stream(), {}, { duplex: "half" }];

async function accepted(answer) {
  const response = await answer;
  assert.equal(response.status, 204, await response.text());
  return response;
}

async function refused(answer, status, words) {
  const response = await answer;
  const problem = await response.json();
  assert.equal(response.status, status, problem.message);
  assert.deepEqual(Object.keys(problem), ["code", "message"]);
  assert.match(problem.message, words);
  return response;
}

test("a body, its type and the query arrive as a message, which a 204 has made safe", async (t) => {
  const server = await startBroker({ t });
  const bytes = Buffer.from(Array.from({ length: 700_000 }, (_, index) => index % 251));
  const query = "?table=4&note=a:b%0Ac+%E5%8C%85&content-type=other&destination=/queue/other&receipt=r";
  await accepted(post(server, `/queue/caf%C3%A9${query}`, bytes, { "content-type": "image/png" }));
  await accepted(post(server, "/queue/café", ...inPieces("in ", "pieces")));
  await accepted(post(server, "/queue/café"));
  await server.kill9();
  await server.start();
  const [first, ...rest] = await browse(await server.connect(), "/queue/café");
  assert.ok(bytes.equals(first.body));
  assert.deepEqual([first.headers.table, first.headers.note, first.headers["content-type"]], ["4", "a:b\nc 包", "image/png"]);
  assert.deepEqual(rest.map(({ text }) => text), ["in pieces", ""]);
});

test("a refusal is JSON that names the cause, and stores nothing", async (t) => {
  const config = table("[limits]", { message: "64 KiB" }) + table("[[policy]]", { destination: "/queue/one", "max-messages": 1 });
  const server = await startBroker({ t, config });
  await accepted(post(server, "/queue/one", "first"));
  await refused(post(server, "/queue/one", "second"), 409, /one/);
  await refused(post(server, "/nowhere/x", "x"), 400, /unknown prefix/);
  await refused(post(server, "/exchange/missing/x", "x"), 404, /missing/);
  await refused(post(server, "/topic/nobody?mandatory=true", "x"), 409, /nobody/);
  await refused(post(server, "/queue/q?priority=high", "x"), 400, /high/);
  await refused(post(server, "/queue/q?a=%00", "x"), 400, /NUL/);
  await refused(post(server, "/queue/%ff", "x"), 400, /UTF-8/);
  await refused(post(server, "/queue/q", "x", keyed("")), 400, /Idempotency-Key/);
  for (const path of ["/auth/renew?passcode=x", "/temp-queue/t", "/queue/q?reply-to=/temp-queue/t", "/topic/t?mantou-presence=true"]) {
    await refused(post(server, path, "x"), 400, /a connection that lasts/);
  }
  await refused(post(server, "/queue/q", "x".repeat(65_537)), 413, /limit/);
  await refused(post(server, "/queue/q", ...inPieces("x".repeat(65_537))), 413, /limit/);
  await refused(fetch(`${server.httpUrl}/publish/queue/q`), 405, /POST/);

  const cut = createConnection(server.wsPort, "127.0.0.1").resume();
  await once(cut.end(`POST /publish/queue/q HTTP/1.1\r\nhost: x\r\ncontent-length: 60000\r\n\r\n${"x".repeat(50_000)}`), "close");
  await accepted(post(server, "/queue/q", "whole"));
  assert.deepEqual(await bodiesIn(await server.connect(), "/queue/q"), ["whole"]);
});

test("each request on one connection is judged by its own login, under the users of the moment", async (t) => {
  const users = (ann) => user("ann", { send: ann }) + unrestricted("bob");
  const server = await startBroker({ t, config: users(["/queue/orders"]) });
  const agent = new Agent({ keepAlive: true, maxSockets: 1 });
  t.after(() => agent.destroy());
  async function status(path, headers) {
    const [response] = await once(request(`${server.httpUrl}/publish${path}`, { method: "POST", agent, headers }).end("x"), "response");
    await (response.statusCode === 204 ? once(response.resume(), "end") : json(response));
    return response.statusCode;
  }
  assert.equal(await status("/queue/orders", basic("bob")), 204);
  assert.equal(await status("/queue/orders"), 401);
  assert.equal(await status("/queue/orders", basic("bob", "wrong")), 401);
  assert.equal(await status("/queue/orders", { authorization: "Digest x" }), 401);
  assert.equal(await status("/queue/secret", basic("ann")), 403);
  assert.equal(await status("/queue/orders?user-id=bob", basic("ann")), 204);
  await server.reload(users([]));
  assert.equal(await status("/queue/orders", basic("ann")), 403);
  const stored = await browse(await server.connect(as("bob")), "/queue/orders");
  assert.deepEqual(stored.map(({ headers }) => headers["user-id"]), ["bob", "ann"]);
});

test("a Bearer token works until it expires", async (t) => {
  const server = await startTokenServer(t);
  const bearer = { authorization: `Bearer ${tokenOf("ann", 3)}` };
  await accepted(post(server, "/queue/q", "x", bearer));
  await until(async () => (await post(server, "/topic/t", "x", bearer)).status !== 204);
  await refused(post(server, "/queue/q", "x", bearer), 401, /expired/);
  assert.equal((await browse(server.client, "/queue/q")).length, 1);
});

test("only pages of the allowed origins may publish, and they can read the answer", async (t) => {
  const open = await startBroker({ t });
  await refused(post(open, "/queue/q", "x", { origin: "https://shop.example" }), 403, /origin/);
  await accepted(post(open, "/queue/q", "x", { origin: "http://localhost:5173" }));

  const origin = "https://shop.example";
  const server = await startBroker({ t, config: `origins = ["${origin}"]\n${unrestricted("ann")}` });
  const preflight = await accepted(post(server, "/queue/q", undefined, { origin }, { method: "OPTIONS" }));
  assert.match(preflight.headers.get("access-control-allow-headers"), /authorization.*idempotency-key/);
  const stranger = await refused(post(server, "/queue/q", "x", { origin }), 401, /login/);
  assert.equal(stranger.headers.get("www-authenticate"), "Bearer");
  for (const { headers } of [preflight, stranger, await accepted(post(server, "/queue/q", "x", { origin, ...basic("ann") }))]) {
    assert.equal(headers.get("access-control-allow-origin"), origin);
  }
  const other = await refused(post(server, "/queue/q", "x", { origin: "https://other.example", ...basic("ann") }), 403, /origin/);
  assert.equal(other.headers.get("access-control-allow-origin"), null);
});

test("an Idempotency-Key stores once for each user, at the same time or after a crash, and a refusal does not use it up", async (t) => {
  const server = await startBroker({ t, config: unrestricted("ann") + unrestricted("bob") });
  const send = (login, key, query = "") => post(server, `/queue/q${query}`, `${login} ${key}`, keyed(key, basic(login)));
  await Promise.all(numbers(20).map(() => accepted(send("ann", "a"))));
  await refused(send("ann", "b", "?priority=high"), 400, /high/);
  await server.kill9();
  await server.start();
  for (const [login, key] of [["ann", "a"], ["bob", "a"], ["ann", "b"], ["ann", "b"]]) await accepted(send(login, key));
  assert.deepEqual(await bodiesIn(await server.connect(as("ann")), "/queue/q"), ["ann a", "bob a", "ann b"]);
});

test("at a user's quota the oldest keys go, for a new key or a new producer, and no other user's", async (t) => {
  const server = await startBroker({ t, config: table("[limits]", { "user-producers": 4 }) + unrestricted("ann") + unrestricted("bob") });
  const send = (login, key) => accepted(post(server, `/queue/${login}`, key, keyed(key, basic(login))));
  const ann = await server.connect(as("ann"));
  const produce = () => ann.send("/queue/ann", "P", { "producer-id": "p", "producer-seq": 1 });
  await send("bob", "a");
  for (const key of "abcdef") await send("ann", key);
  await produce();
  for (const key of "defcg") await send("ann", key);
  await produce();
  await send("bob", "a");
  assert.equal((await bodiesIn(ann, "/queue/ann")).join(""), "abcdefPcg");
  assert.deepEqual(await bodiesIn(ann, "/queue/bob"), ["a"]);
});
