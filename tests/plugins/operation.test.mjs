// Loading, reloading and watching plugins.
import assert from "node:assert/strict";
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { Broker } from "../../web-client/dist/mantou.js";
import { mantou, startBroker, tempDir } from "../support/index.mjs";
import { answering, assemble, example, FAULTS, faulty, pluginConfig, pluginText, startWith } from "./support.mjs";

const destinations = ["/queue/orders"];

function fileWith(content) {
  const path = join(tempDir(), "bad.wasm");
  writeFileSync(path, content);
  return path;
}

test("a file that is not a plugin is refused at start, with the cause", async (t) => {
  const module = (text) => assemble("bad", text);
  const cases = [
    [join(tempDir(), "missing.wasm"), /No such file/],
    [fileWith("(module)"), /not a WebAssembly file/],
    [fileWith("\0asm\x01\0\0\0\x01\x7f"), /not a valid WebAssembly module/],
    [module("(module)"), /exports no function `mantou_version`/],
    [module(pluginText().replace('(export "memory")', "")), /exports no `memory`/],
    [module(pluginText().replace('"memory") 4', '"memory") 4000')), /memory limit/],
    [module(pluginText({ more: '(import "wasi_snapshot_preview1" "fd_write" (func))' })), /"fd_write".*import nothing/],
    [module(pluginText({ more: "(func $spin (loop $again (br $again))) (start $spin)" })), /time limit/],
    [module(pluginText({ more: "(table 200000 funcref)" })), /table/],
    [module(pluginText({ version: 2 })), /version 2 of the plugin ABI/],
    [example("route_by_field"), /refused its settings: missing field `field`/],
  ];
  for (const [path, cause] of cases) {
    const broker = await startBroker({ t, config: pluginConfig([{ path, destinations }]), wait: false });
    assert.equal((await broker.exited).code, 1);
    assert.ok(broker.logs.includes(`cannot load the plugin ${path}`), broker.logs);
    assert.match(broker.logs, cause);
  }
  const config = fileWith(pluginConfig([{ path: cases[1][0], destinations }]));
  assert.match((await mantou(["config", "check", config])).stderr, /not a WebAssembly file/);
});

test("SIGHUP reloads files and tables, and a bad file changes nothing", async (t) => {
  const path = answering("rule", ["reject", "closed"]);
  const { broker, client } = await startWith(t, [{ path, destinations }]);
  await assert.rejects(client.send("orders"), /closed/);

  copyFileSync(answering("rule", ["reject", "sold out"]), path);
  assert.match(await broker.reload(), /reloaded/);
  await assert.rejects(client.send("orders"), /sold out/);

  writeFileSync(path, "half a file");
  assert.match(await broker.reload(), /cannot reload.*not a WebAssembly file/);
  await assert.rejects(client.send("orders"), /sold out/);

  assert.match(await broker.reload(""), /reloaded/);
  await client.send("orders");
});

test("the metrics and the console's overview count calls, verdicts and failures", async (t) => {
  const plugins = [faulty(), example("redact_fields"), example("redact_fields")].map((path) => ({ path, destinations }));
  const { broker, client } = await startWith(t, plugins, { env: { MANTOU_ADMIN_PASSWORD: "steamed-buns" } });
  await client.send("orders", '{"card":1}');
  await assert.rejects(client.send("orders", "bun"));
  await assert.rejects(client.send("orders", FAULTS.trap.body));
  await client.send("other", "bun");

  const get = (path) => fetch(broker.adminUrl + path, { headers: { authorization: `Basic ${btoa("admin:steamed-buns")}` } });
  const metrics = await (await get("/metrics")).text();
  const metric = (plugin, name) => Number(metrics.match(`mantou_plugin_${name}_total{plugin="${plugin}"} (.*)`.replace("{", "\\{"))[1]);
  const expected = { faulty: [3, 0, 0, 1], redact_fields: [2, 1, 1, 0], "redact_fields-2": [1, 0, 0, 0] };
  const overview = (await (await get("/api/overview")).json()).broker.plugins;
  const counts = ["calls", "changed", "rejected", "failed"];
  for (const [index, [plugin, values]] of Object.entries(expected).entries()) {
    assert.deepEqual(counts.map((name) => metric(plugin, name)), values);
    assert.deepEqual(counts.map((name) => overview[index][name]), values);
    assert.ok(metric(plugin, "busy_seconds") > 0);
  }
  assert.match(overview[0].last_failure, /trapped/);
});

test("mantou plugin test prints what becomes of a message", async () => {
  const path = answering("stamp", ["setHeader", "seen", "yes"], ["reroute", "/topic/b"]);
  const changed = await mantou(["plugin", "test", path, "bun", "-H", "size:2"]);
  assert.deepEqual(changed, { code: 0, stdout: "changed\ndestination:/topic/b\nsize:2\nseen:yes\n\nbun\n", stderr: "" });
  const accepted = await mantou(["plugin", "test", example("accept_all"), "-d", "orders"], { input: "bun" });
  assert.equal(accepted.stdout, "accepted\ndestination:/queue/orders\n\nbun\n");
  const looping = await mantou(["plugin", "test", faulty(), FAULTS.loop.body]);
  assert.equal(looping.code, 1);
  assert.match(looping.stderr, /time limit of 100ms/);
});

test("in Node, a plugin loads from a file", async (t) => {
  const broker = await Broker.open({ plugins: [{ url: pathToFileURL(example("require_json")), destinations }] });
  t.after(() => broker.close());
  await assert.rejects(broker.publish("orders", "bun"), { code: "rejected", retryable: false });
  await broker.publish("orders", {});
});
