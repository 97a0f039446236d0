// Each example gives the same verdicts on the server, in Chromium and under `mantou plugin test`.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { after, before, test } from "node:test";
import {
  bodiesIn,
  launchBrowser,
  mantou,
  repoRoot,
  serveStatic,
  startBroker,
  tempDir,
  until,
} from "../support/index.mjs";
import { example, FAULTS, faulty, pluginConfig, startWith } from "./support.mjs";

const ORDERS = "/queue/orders";
const QUEUES = [ORDERS, "/queue/orders.eu", "/queue/orders.seven"];
const LARGE = JSON.stringify({ buns: Array.from({ length: 100_000 }, (_, i) => i) });

const passes = (sent, body = sent, destination = ORDERS) => ({ sent, expected: { destination, body } });
const fails = (sent, name, reason) => ({ sent, expected: { reason: `plugin ${name} rejected the message: ${reason}` } });
const notJson = (sent, why) => fails(sent, "require_json", `the body is not JSON: ${why}`);

const EXAMPLES = {
  require_json: {
    cases: [
      passes('{"bun":"馒头 🥟"}'),
      passes(" 12 "),
      passes(LARGE),
      notJson("bun", "expected value at line 1 column 1"),
      notJson("", "EOF while parsing a value at line 1 column 0"),
      notJson("{} {}", "trailing characters at line 1 column 4"),
      notJson(Buffer.of(0x22, 0xff, 0x22), "it is not UTF-8"),
    ],
  },
  redact_fields: {
    settings: { fields: ["card", "pin"] },
    cases: [
      passes('{"z": 1e400, "Card" : 4111, "a": "card"}', '{"z": 1e400, "Card" : "[redacted]", "a": "card"}'),
      passes('[{"by":{"\\u0070in":{"pin":[1]}}},{"pin":null}]', '[{"by":{"\\u0070in":"[redacted]"}},{"pin":"[redacted]"}]'),
      passes('{"note":"\\"card\\": 1","\\ud800":2}'),
      passes('{"card":"[redacted]"}'),
      fails("card=4111", "redact_fields", "the body is not JSON, so it cannot be redacted"),
    ],
  },
  route_by_field: {
    settings: { field: "region", routes: { eu: "/queue/orders.eu", 7: "/queue/orders.seven" } },
    cases: [
      passes('{"region":"eu"}', undefined, "/queue/orders.eu"),
      passes('{"region":7}', undefined, "/queue/orders.seven"),
      passes('{"region":"moon"}'),
      passes("not JSON"),
    ],
  },
};

let browser, site, page;
const faultyPath = faulty();

before(async () => {
  const pages = tempDir();
  writeFileSync(join(pages, "index.html"), "<!doctype html><title>Plugins</title>");
  const dist = join(repoRoot, "web-client/dist");
  site = await serveStatic({ "/": pages, "/dist/": dist, "/examples/": dirname(example("")), "/test/": dirname(faultyPath) });
  browser = await launchBrowser();
  page = await browser.newPage();
  await page.goto(site.url);
  await page.evaluate(async () => Object.assign(window, { mantou: await import("/dist/mantou.js") }));
});

after(async () => {
  await browser?.close();
  site?.close();
});

async function verdictsOnServer(t, plugin, bodies) {
  const { client } = await startWith(t, [plugin]);
  for (const destination of QUEUES) await client.request("SUBSCRIBE", { destination, id: destination });
  const verdicts = [];
  for (const body of bodies) {
    const delivered = () => client.next().then(({ headers, text }) => ({ destination: headers.destination, body: text }));
    verdicts.push(await client.send(ORDERS, body).then(delivered, (error) => ({ reason: error.headers.message })));
  }
  return verdicts;
}

function verdictsInPage(plugin, bodies) {
  const judge = async (plugin, bodies, queues) => {
    const broker = await window.mantou.Broker.open({ name: plugin.url, plugins: [plugin] });
    let deliver;
    for (const queue of queues) await broker.subscribe(queue, (message) => deliver(message));
    const verdicts = [];
    for (const base64 of bodies) {
      const delivered = new Promise((resolve) => (deliver = resolve));
      try {
        await broker.publish(queues[0], Uint8Array.fromBase64(base64));
        const message = await delivered;
        verdicts.push({ destination: message.destination, body: message.text() });
      } catch (error) {
        verdicts.push({ reason: error.code === "rejected" ? error.message : String(error) });
      }
    }
    await broker.close();
    return verdicts;
  };
  return page.evaluate(judge, plugin, bodies.map((body) => Buffer.from(body).toString("base64")), QUEUES);
}

async function verdictOfCommand(path, settings, input) {
  const flags = ["--destination", ORDERS, "--settings", JSON.stringify(settings)];
  const { code, stdout, stderr } = await mantou(["plugin", "test", path, ...flags], { input });
  if (code !== 0) return { reason: stderr.replace("error: ", "").trimEnd() };
  const [, destination, body] = stdout.match(/^destination:(.*?)\n\n(.*)\n$/ms);
  return { destination, body };
}

for (const [name, { settings = {}, cases }] of Object.entries(EXAMPLES)) {
  test(`${name} gives the same verdicts everywhere`, async (t) => {
    const bodies = cases.map(({ sent }) => sent);
    const expected = cases.map(({ expected }) => expected);
    const plugin = { destinations: [ORDERS], settings };
    assert.deepEqual(await verdictsOnServer(t, { path: example(name), ...plugin }, bodies), expected);
    assert.deepEqual(await verdictsInPage({ url: `/examples/${name}.wasm`, ...plugin }, bodies), expected);
    assert.deepEqual(await verdictOfCommand(example(name), settings, bodies[0]), expected[0]);
    assert.deepEqual(await verdictOfCommand(example(name), settings, bodies.at(-1)), expected.at(-1));
  });
}

test("in a page, a trap or nonsense rejects one message and the next gets a fresh instance", async () => {
  const faults = ["trap", "recurse", "store", "pointer", "length", "nonsense"].map((name) => FAULTS[name]);
  const bodies = faults.flatMap(({ body }) => [body, "sound"]);
  const verdicts = await verdictsInPage({ url: "/test/faulty.wasm", destinations: [ORDERS] }, bodies);
  faults.forEach(({ told }, index) => {
    assert.match(verdicts[2 * index].reason, told);
    assert.deepEqual(verdicts[2 * index + 1], { destination: ORDERS, body: "sound" });
  });
});

test("a page refuses to open with a plugin that cannot load, and says why", async () => {
  const open = (url) =>
    page.evaluate(
      (url) => window.mantou.Broker.open({ name: url, plugins: [{ url, destinations: ["a"] }] }).then(String, String),
      url,
    );
  assert.match(await open("/missing.wasm"), /missing\.wasm.*404/);
  assert.match(await open("/index.html"), /index\.html.*not a valid WebAssembly/);
  assert.match(await open("/dist/mantou.wasm"), /mantou\.wasm.*may import nothing/);
  assert.match(await open("/examples/route_by_field.wasm"), /route_by_field.*missing field `field`/);
});

test("the server checks again what a page sends it, and its refusal becomes a dead letter", async (t) => {
  const config = pluginConfig([{ path: example("redact_fields"), destinations: [ORDERS] }]);
  const server = await startBroker({ t, config });
  const orders = await (await server.connect()).subscribe(ORDERS);
  const reason = await page.evaluate(
    async (url, queue) => {
      const broker = await window.mantou.Broker.open({ name: "unchecked", upstream: { url, share: [queue] } });
      const refused = new Promise((resolve) => broker.addEventListener("deadletter", resolve));
      await broker.publish(queue, "card=4111");
      await broker.publish(queue, { card: 4111 });
      return (await refused).detail.reason;
    },
    server.wsUrl,
    ORDERS,
  );
  assert.match(reason, /not JSON/);
  assert.equal((await orders.next()).text, '{"card":"[redacted]"}');
});

test("a page's plugin does not judge what comes down from the server", async (t) => {
  const server = await startBroker({ t });
  await (await server.connect()).send(ORDERS, "not JSON");
  const received = await page.evaluate(
    async (url, queue) => {
      const plugins = [{ url: "/examples/require_json.wasm", destinations: [queue] }];
      const broker = await window.mantou.Broker.open({ name: "down", upstream: { url, share: [queue] }, plugins });
      for await (const message of await broker.subscribe(queue)) return message.text();
    },
    server.wsUrl,
    ORDERS,
  );
  assert.equal(received, "not JSON");
});

test("each message of a burst with the same headers is judged by itself", async (t) => {
  const { settings } = EXAMPLES.route_by_field;
  const plugins = [
    { path: example("require_json"), destinations: [ORDERS] },
    { path: example("route_by_field"), destinations: [ORDERS], settings },
  ];
  const broker = await startBroker({ t, config: pluginConfig(plugins) });
  const client = await broker.connect({ errors: "recoverable" });
  const [eu, seven, home] = ['{"region":"eu"}', '{"region":7}', "{}"];
  const burst = [eu, seven, home, home, "not JSON", home, eu, eu, home];
  client.write(burst.map((body) => `SEND\ndestination:${ORDERS}\n\n${body}\0`).join(""));
  const browser = await broker.connect();
  await until(async () => (await bodiesIn(browser, ORDERS)).length === 4);
  assert.deepEqual(await bodiesIn(browser, "/queue/orders.eu"), [eu, eu, eu]);
  assert.deepEqual(await bodiesIn(browser, "/queue/orders.seven"), [seven]);
});
