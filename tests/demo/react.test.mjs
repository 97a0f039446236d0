// `mantou/react`, rendered in Node and hydrated in Chromium under StrictMode.
import assert from "node:assert/strict";
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before, test } from "node:test";
import { build } from "esbuild";
import { useBrowser } from "../browser/harness.mjs";
import { run, startBroker, until } from "../support/index.mjs";
import { writeApp } from "./guide.mjs";
import { shows } from "./page.mjs";

const newSite = useBrowser();
const folder = writeApp(["react", "react-dom"]);

const ENTRIES = {
  "server.jsx": `import { renderToString } from "react-dom/server";
    import { app } from "./react.jsx";
    import { Prices } from "./Prices.jsx";
    const untouchable = new Proxy({}, { get: (_, name) => { throw new Error("a server used " + String(name)); } });
    console.log(renderToString(app({ source: untouchable }, <Prices />)));`,
  "page.jsx": `import { hydrateRoot } from "react-dom/client";
    import { app } from "./react.jsx";
    import { Prices } from "./Prices.jsx";
    let root;
    const tree = (props) => app(props, <Prices broker={props.source} />);
    export const render = (props) => root ? root.render(tree(props)) : void (root = hydrateRoot(document.body.firstChild, tree(props)));
    export const unmount = () => root.unmount();`,
};

before(async () => {
  copyFileSync(join(import.meta.dirname, "react.jsx"), join(folder, "react.jsx"));
  for (const [name, source] of Object.entries(ENTRIES)) writeFileSync(join(folder, name), source);
  const common = { absWorkingDir: folder, bundle: true, jsx: "automatic", define: { "process.env.NODE_ENV": '"development"' } };
  await build({ ...common, entryPoints: ["server.jsx"], outfile: "out/server.cjs", platform: "node" });
  await build({ ...common, entryPoints: ["page.jsx"], outfile: "out/page.js", format: "esm" });
});

const SOURCES = {
  broker: (url) => globalThis.Broker.open({ upstream: { url, share: ["/topic/>"] } }),
  client: async (url) => (await import("/dist/client.js")).connect({ url }),
};

for (const [kind, open] of Object.entries(SOURCES)) {
  test(`the hooks hydrate, follow a ${kind}, and handle each message once`, async (t) => {
    const { stdout: html, stderr } = await run(process.execPath, [join(folder, "out/server.cjs")]);
    assert.equal(html + stderr, '<p id="link">unknown</p><ol></ol><ul class="stored"></ul>\n');
    const server = await startBroker({ t });
    const page = await (await newSite(t, {}, { "/out/": join(folder, "out") })).openTab();
    const complaints = [];
    page.on("pageerror", (error) => complaints.push(error.message));
    page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
    const source = await page.evaluateHandle(open, server.wsUrl);
    const publish = (...args) => source.evaluate((source, ...args) => source.publish(...args), ...args);
    const render = (tag, props) =>
      source.evaluate(async (source, tag, props) => {
        const onMessage = (message) => globalThis.handled.push([tag, message.text(), message.redelivered].join(" "));
        (await import("/out/page.js")).render({ source, onMessage, ...props });
      }, tag, props);
    const handled = (count) => until(() => page.evaluate((count) => globalThis.handled.length >= count && globalThis.handled, count));

    await page.evaluate((html) => {
      Object.assign(globalThis, { handled: [], renders: [] });
      document.body.innerHTML = `<div>${html}</div>`;
    }, html.trim());
    for (const topic of ["a", "b", "prices"]) await publish(`/topic/${topic}`, `${topic}1`, { key: "k" });
    await publish("/queue/q", "1");
    await render("first");
    await shows(page, "#link, ol li, .live li", "online|a1|k: prices1");
    await (await server.connect()).send("/topic/a", "a2", { "mantou-key": "other" });
    await shows(page, "ol li", "a1|a2");
    await handled(1);

    await render("second", { topic: "/topic/b" });
    await shows(page, "ol li", "b1");
    assert.ok(!(await page.evaluate(() => globalThis.renders)).some((line) => line.startsWith("/topic/b /topic/a")));
    await publish("/queue/q", "2");
    assert.deepEqual(await handled(2), ["first 1 false", "second 2 false"]);
    assert.deepEqual(complaints, []);

    await render("third", { topic: "/nowhere/x", queue: null });
    await shows(page, "#error", "invalid");
    await page.evaluate(async () => (await import("/out/page.js")).unmount());
    await publish("/queue/q", "3");
    assert.deepEqual(await source.evaluate((source) => globalThis.drain(source, "/queue/q")), ["3"]);
  });
}
