// What the admin port tells of failover, links and plugins.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { FAULTS, faulty, pluginConfig } from "../plugins/support.mjs";
import { startPostgres } from "../stores/postgres.mjs";
import { freePort, launchBrowser, run, until } from "../support/index.mjs";
import { openConsole } from "./console-page.mjs";
import { startAdmin } from "./support.mjs";

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser.close());

test("a standby says so, and its open console follows it as it takes over", async (t) => {
  const cluster = await startPostgres();
  t.after(() => cluster.stop());
  const args = ["--store", (await cluster.database()).url];
  const master = await startAdmin(t, { args });
  await master.api("POST", "messages", { destination: "orders" });
  const standby = await startAdmin(t, { args, wait: false });
  await until(() => standby.logs.includes("standby"));

  for (const address of ["/healthz", "/api/queues"]) {
    const { status, json } = await standby.request("GET", address);
    assert.deepEqual([status, json.code], [503, "service-unavailable"]);
  }
  assert.match((await standby.request("GET", "/metrics")).text, /^mantou_active 0$/m);
  const operator = await openConsole(t, browser, standby);
  await operator.sees(/standby\s+Standing by/);
  await master.stop();
  await operator.sees(/active[^]*\/queue\/orders/);
  assert.equal((await standby.request("GET", "/healthz")).status, 200);
});

test("links and plugins show in the console and in the metrics", async (t) => {
  const link = `[[upstream]]\nname = "hub"\nurl = "tcp://127.0.0.1:${await freePort()}"\nshare = ["/queue/up"]\n`;
  const broker = await startAdmin(t, {
    config: link + pluginConfig([{ path: faulty(), destinations: ["/queue/up"] }]),
  });
  const send = (body) => broker.request("POST", "/api/messages", { destination: "/queue/up", body });
  assert.equal((await send("fine")).status, 204);
  assert.match((await send(FAULTS.trap.body)).json.message, /plugin/);
  assert.equal((await broker.request("DELETE", "/api/queues/mantou.outbox.hub")).status, 409);

  const operator = await openConsole(t, browser, broker);
  await operator.sees(/hub\s+offline\s+1/, "[aria-label=Links]");
  await operator.sees(/faulty[^]*trapped[^]*2\s+0\s+1\s+[\d.]+ µs/, "[aria-label=Plugins]");
  const { text } = await broker.request("GET", "/metrics");
  assert.match(text, /^mantou_link_outbox_messages\{link="hub"\} 1$/m);
  assert.match(text, /^mantou_plugin_failed_total\{plugin="faulty"\} 1$/m);
  assert.equal((await run("promtool", ["check", "metrics"], { input: text })).code, 0);
});
