// Keys, removals, presence and watches, over STOMP.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createConnection } from "node:net";
import { test } from "node:test";
import { encodeFrame, mantou, numbers, startBroker, table, tempDir, until } from "../support/index.mjs";
import { startAdmin } from "../admin/support.mjs";
import { as, user } from "../support/users.mjs";

const JOBS = "/topic/jobs";
const RECOVERABLE = { errors: "recoverable" };
const key = (name, more) => ({ "mantou-key": name, ...more });
const remove = (name) => key(name, { "mantou-remove": true });
const present = (name) => key(name, { "mantou-presence": true });

/** Opens a watch. `read()` takes in what has come, and gives the table as texts by key. */
async function watch(client, destination, { cursor, entries = new Map() } = {}) {
  const from = cursor && { "mantou-cursor": cursor };
  const { frames } = await client.subscribe(destination, { "mantou-watch": true, ...from });
  const state = { entries, received: 0, stages: [] };
  state.read = () => {
    for (const { headers, text } of frames.splice(0)) {
      if (headers["mantou-entry"]) {
        entries.delete(headers["mantou-entry"]);
        entries.set(headers["mantou-entry"], [headers["mantou-key"], text]);
        state.received++;
        continue;
      }
      if (headers["mantou-watch"] === "reset") entries.clear();
      for (const id of text.split("\n")) entries.delete(id);
      state.cursor = headers["mantou-cursor"];
      state.stages.push(headers["mantou-watch"]);
    }
    return [...entries.values()].map((entry) => entry.join("="));
  };
  state.becomes = (expected) => until(() => String(state.read()) === String(expected), `the table ${expected}`);
  await until(() => state.read() && state.stages.includes("synced"));
  return state;
}

test("a topic keeps the last message of each key, through a crash, an export and an import", async (t) => {
  const broker = await startBroker({ t });
  const client = await broker.connect();
  for (const [name, text] of ["a1", "b1", "c1", "a2"]) await client.send(JOBS, text, key(name));
  await client.send(JOBS, "gone with the broker", key("d", { persistent: false }));
  await client.send(JOBS, "no key");
  await client.send(JOBS, "", remove("b"));
  await broker.kill9();
  await broker.restart();
  assert.deepEqual((await watch(await broker.connect(), JOBS)).read(), ["c=1", "a=2"]);

  await broker.stop();
  const [{ stdout: input }, dataDir] = [await mantou(["store", "export", "--data-dir", broker.dataDir]), tempDir()];
  assert.equal((await mantou(["store", "import", "--data-dir", dataDir], { input })).code, 0);
  const copy = await startBroker({ t, dataDir });
  assert.deepEqual((await watch(await copy.connect(), "/topic/>")).read(), ["c=1", "a=2"]);
});

test("mantou-retained goes from the entries to the live messages with no gap and no repeat", async (t) => {
  const client = await (await startBroker({ t })).connect();
  const all = numbers(2000);
  client.frame("SEND", { destination: JOBS, ...key(all[0]) }, "replaced before it was synced");
  const before = client.sendAll(JOBS, all.slice(0, 1000), (index) => key(all[index]));
  const subscribed = client.subscribe(JOBS, { "mantou-retained": true });
  await Promise.all([before, client.sendAll(JOBS, all.slice(1000), (index) => key(all[1000 + index]))]);
  await client.send(JOBS, "", remove(all[5]));
  const frames = await (await subscribed).take(2001);
  assert.deepEqual(frames.map((frame) => frame.text), [...all, ""]);
  assert.deepEqual([frames[2000].headers["mantou-key"], frames[2000].headers["mantou-remove"]], [all[5], "true"]);
});

test("a cursor gets only what has changed, and after a restart the table afresh", async (t) => {
  const broker = await startBroker({ t });
  const client = await broker.connect();
  await client.sendAll(JOBS, numbers(500), (index) => key(index));
  const away = await broker.connect();
  const first = await watch(away, JOBS);
  await away.disconnect();
  await client.send(JOBS, "new", key(7));
  await client.send(JOBS, "", remove(8));
  const second = await watch(client, JOBS, first);
  assert.deepEqual([second.received, second.entries.size, second.read().at(-1)], [1, 499, "7=new"]);
  await broker.restart();
  const third = await watch(await broker.connect(), JOBS, second);
  assert.deepEqual([third.stages[0], third.received], ["reset", 499]);
});

test("max-retained and expiry remove entries, each topic's by itself", async (t) => {
  const config = table("[[policy]]", { destination: "/topic/chat.>", "max-retained": 2 });
  const client = await (await startBroker({ t, config })).connect();
  const chat = await watch(client, "/topic/chat.>");
  await client.send("/topic/chat.rice", "x", key("r"));
  await client.sendAll("/topic/chat.tea", ["x", "y", "z"], (index) => key(index));
  await chat.becomes(["r=x", "1=y", "2=z"]);
  await client.send("/topic/chat.rice", "soon gone", key("r", { expiration: 50 }));
  await chat.becomes(["1=y", "2=z"]);
});

test("presence goes with the connection that last wrote it, and with that one alone", async (t) => {
  const broker = await startBroker({ t });
  const [observer, first, second] = await Promise.all([1, 2, 3].map(() => broker.connect()));
  const [room, messages] = [await watch(observer, "/topic/room"), await observer.subscribe("/topic/room")];
  await first.send("/topic/room", "phone", present("ann"));
  await first.send("/topic/room", "phone", present("bob"));
  await second.send("/topic/room", "desk", present("ann"));
  await first.destroy();
  await room.becomes(["ann=desk"]);
  await second.disconnect();
  await room.becomes([]);
  const removals = (await messages.take(5)).slice(3).map(({ headers }) => [headers["mantou-key"], headers["mantou-remove"]]);
  assert.deepEqual(removals, [["bob", "true"], ["ann", "true"]]);
});

test("what cannot be meant is refused", async (t) => {
  const client = await (await startBroker({ t })).connect(RECOVERABLE);
  const refused = (promise, message) => assert.rejects(promise, { code: "invalid", message });
  await refused(client.send(JOBS, "x", key("")), /1 to 1024 bytes/);
  await refused(client.send(JOBS, "x", key("k".repeat(1025))), /1 to 1024 bytes/);
  await refused(client.send(JOBS, "x", remove("a")), /no body/);
  await refused(client.send(JOBS, "x", { "mantou-presence": true }), /needs a key/);
  await refused(client.send("/queue/jobs", "x", present("a")), /needs a topic/);
  await refused(client.send(JOBS, "x", { ...present("a"), "x-delay": 10 }), /cannot be delayed/);
  await refused(client.subscribe("/queue/jobs", { "mantou-watch": true }), /one topic/);
  await refused(client.subscribe(JOBS, { "mantou-watch": true, selector: "a = 1" }), /selector/);
});

test("tables need permissions and count against quotas, which never keep out a removal", async (t) => {
  const limits = table("[limits]", { "user-storage": "64 KiB", "user-destinations": 1 });
  const config = limits + user("ann", { send: ["/topic/jobs.>"], subscribe: [JOBS] });
  const client = await (await startBroker({ t, config })).connect(as("ann", { ...RECOVERABLE, flow: "refuse" }));
  await assert.rejects(client.subscribe("/topic/>", { "mantou-watch": true }), { code: "forbidden" });
  await assert.rejects(client.send("/topic/other", "", remove("a")), { code: "forbidden" });
  await client.send(JOBS, "x".repeat(65_000), key("large"));
  await assert.rejects(client.send("/topic/jobs.more", "x", key("a")), { message: /limit of 1 destinations/ });
  await assert.rejects(client.send(JOBS, "x".repeat(1000), key("a")), { message: /stored bytes/ });
  await client.send(JOBS, "", { ...remove("large"), padding: "x".repeat(1000) });
  await until(() => client.send("/topic/jobs.more", "x".repeat(1000), key("a")).catch(() => false));
});

test("the admin API pages through a table", async (t) => {
  const broker = await startAdmin(t);
  await (await broker.connect()).sendAll(JOBS, ["x", "y", "z"], (index) => key(index));
  await broker.api("POST", "messages", { destination: JOBS, body: "", headers: { "mantou-key": "1", "mantou-remove": "true" } });
  assert.equal((await broker.api("GET", "topics")).items[0].entries, 2);
  const first = await broker.api("GET", "topics/jobs/entries?limit=1");
  const second = await broker.api("GET", `topics/jobs/entries?limit=1&after=${first.next}`);
  const keys = [first, second].map(({ items }) => items.map(({ headers }) => headers["mantou-key"]));
  assert.deepEqual([keys, second.next], [[["0"], ["2"]], null]);
});

test("a million entries take at most 100 bytes each beyond the memory limit", async (t) => {
  const broker = await startAdmin(t, { config: table("[limits]", { memory: "64 MiB" }) });
  const [client, bodies] = [await broker.connect(), Array(20_000).fill("x".repeat(100))];
  for (let start = 0; start < 1e6; start += bodies.length) await client.sendAll(JOBS, bodies, (index) => key(start + index));
  for (const when of ["written", "loaded"]) {
    assert.equal((await broker.api("GET", "topics")).items[0].entries, 1e6);
    const bytes = 1024 * /RssAnon:\s+(\d+)/.exec(readFileSync(`/proc/${broker.pid}/status`, "utf8"))[1];
    t.diagnostic(`${when}: ${Math.round(bytes / 2 ** 20)} MiB`);
    assert.ok(bytes < 64 * 2 ** 20 + 100e6, `${bytes} bytes once ${when}`);
    if (when === "written") await broker.restart();
  }
});

test("a room of 1,000 whose members all reconnect at once settles", async (t) => {
  const broker = await startBroker({ t });
  const observer = await broker.connect();
  const room = await watch(observer, "/topic/room");
  // Parsing a million frames would measure the test, so a member only looks for the entry that is written last.
  async function join(name, round) {
    const socket = createConnection(broker.stompPort, "127.0.0.1").on("error", () => {});
    socket.write(encodeFrame("CONNECT", { "accept-version": "1.2" }));
    socket.write(encodeFrame("SEND", { destination: "/topic/room", ...present(name) }, round));
    socket.write(encodeFrame("SUBSCRIBE", { id: 1, destination: "/topic/room", "mantou-watch": true }));
    let tail = Buffer.alloc(0);
    await new Promise((resolve) =>
      socket.on("data", (bytes) => {
        if (bytes.includes("~") && Buffer.concat([tail, bytes]).includes(`${round}~`)) resolve();
        tail = Buffer.concat([tail, bytes.subarray(-16)]).subarray(-16);
      }),
    );
    return socket;
  }
  let members = [];
  for (const round of ["first", "second"]) {
    const start = performance.now();
    for (const socket of members) socket.destroy();
    const joined = Promise.all(numbers(1000).map((name) => join(name, round)));
    await until(() => room.read().filter((entry) => entry.endsWith(`=${round}`)).length === 1000);
    await observer.send("/topic/room", `${round}~`, key("last"));
    members = await joined;
    t.diagnostic(`${round} round: ${Math.round(performance.now() - start)} ms`);
  }
  for (const socket of members) socket.destroy();
  await room.becomes(["last=second~"]);
});
