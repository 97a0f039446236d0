// Who may do what on the admin port. The operations come from the OpenAPI document, so a new one is covered too.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { repoRoot } from "../support/index.mjs";
import { adminsConfig, basic, PASSWORD, startAdmin } from "./support.mjs";

const ANONYMOUS = { authorization: null };

async function operations(broker) {
  const { paths } = await broker.api("GET", "openapi.json");
  const all = Object.entries(paths).flatMap(([template, methods]) =>
    Object.keys(methods).map((method) => [method.toUpperCase(), template.replace("{name}", "q").replace("{id}", "1")]),
  );
  assert.ok(all.length > 30);
  return all;
}

const changes = async (broker) => (await operations(broker)).filter(([method]) => method !== "GET");

async function logIn(broker, user) {
  const { status, headers } = await broker.request("POST", "/api/session", { user, password: PASSWORD }, ANONYMOUS);
  assert.equal(status, 204);
  assert.match(headers.get("set-cookie"), /; HttpOnly; SameSite=Strict/);
  return { ...ANONYMOUS, cookie: headers.get("set-cookie").split(";")[0] };
}

test("without a login only the login page and /healthz answer", async (t) => {
  const broker = await startAdmin(t);
  const files = readdirSync(join(repoRoot, "www/console"), { recursive: true }).filter((file) => file.includes("."));
  const all = [...(await operations(broker)), ...[...files, "nothing"].map((file) => ["GET", `/${file}`])];
  for (const [method, address] of all) {
    if (method === "POST" && address === "/api/session") continue;
    const { status, headers } = await broker.request(method, address, undefined, ANONYMOUS);
    assert.equal(status, address === "/healthz" || address.startsWith("/public/") ? 200 : 401, `${method} ${address}`);
    assert.match(headers.get("content-security-policy"), /^default-src 'none'; script-src 'self';/);
    assert.doesNotMatch(headers.get("content-security-policy"), /unsafe|\*/);
  }
  assert.match((await broker.request("GET", "/", undefined, ANONYMOUS)).text, /type="password"/);
  assert.equal((await broker.request("GET", "/public/..%2Fmain.js", undefined, ANONYMOUS)).status, 404);
  for (const authorization of [basic("admin", "wrong"), basic("nobody"), "Basic !", "Bearer x"]) {
    const { status, headers } = await broker.request("GET", "/api/queues", undefined, { authorization });
    assert.deepEqual([status, headers.get("www-authenticate").split(" ")[0]], [401, "Basic"]);
  }
});

test("a session lasts until its logout", async (t) => {
  const broker = await startAdmin(t);
  const wrong = await broker.request("POST", "/api/session", { user: "admin", password: "wrong" }, ANONYMOUS);
  assert.deepEqual([wrong.status, wrong.headers.get("set-cookie")], [401, null]);
  const session = await logIn(broker, "admin");
  assert.deepEqual((await broker.request("GET", "/api/session", undefined, session)).json, {
    user: "admin",
    read_only: false,
  });
  await broker.request("DELETE", "/api/session", undefined, session);
  assert.equal((await broker.request("GET", "/api/session", undefined, session)).status, 401);
});

test("a request from another origin changes nothing, whatever login comes with it", async (t) => {
  const broker = await startAdmin(t);
  await broker.api("POST", "messages", { destination: "q", body: "kept" });
  const session = await logIn(broker, "admin");
  const foreign = [
    { "sec-fetch-site": "cross-site" },
    { "sec-fetch-site": "same-site", origin: broker.httpUrl },
    { origin: broker.httpUrl },
    { origin: "null" },
  ];
  for (const [method, address] of await changes(broker)) {
    for (const headers of foreign.flatMap((marks) => [marks, { ...session, ...marks }])) {
      assert.equal((await broker.request(method, address, undefined, headers)).status, 403, `${method} ${address}`);
    }
  }
  const own = await broker.request("POST", "/api/queues/q/purge", undefined, { ...session, origin: broker.adminUrl });
  assert.deepEqual(own.json, { messages: 1 });
});

test("a read-only admin sees everything and changes nothing, and a reload ends a removed admin's session", async (t) => {
  const { viewer, operator } = await adminsConfig();
  const broker = await startAdmin(t, { config: viewer + operator });
  const [reader, writer] = [await logIn(broker, "viewer"), await logIn(broker, "operator")];
  assert.equal((await broker.request("POST", "/api/messages", { destination: "q", body: "kept" }, writer)).status, 204);
  for (const [method, address] of await operations(broker)) {
    if (address === "/api/session") continue;
    for (const headers of [reader, { authorization: basic("viewer") }]) {
      const { status } = await broker.request(method, address, undefined, headers);
      assert.ok(
        method === "GET" ? [200, 400, 404].includes(status) : status === 403,
        `${method} ${address}: ${status}`,
      );
    }
  }
  assert.deepEqual(await broker.bodies("q"), ["kept"]);

  await broker.reload(viewer);
  assert.equal((await broker.request("GET", "/api/queues", undefined, writer)).status, 401);
  assert.equal((await broker.request("GET", "/api/queues", undefined, reader)).status, 200);
});
