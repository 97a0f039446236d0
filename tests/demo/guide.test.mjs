// Follows docs/browser-guide.md: its files are written and its commands are run as the page gives them.
import assert from "node:assert/strict";
import { createHash, X509Certificate } from "node:crypto";
import { appendFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join } from "node:path";
import { test } from "node:test";
import { launchBrowser, mantou, mantouBin, repoRoot, run, startBroker, tempDir } from "../support/index.mjs";
import { shows } from "./page.mjs";

const guide = readFileSync(join(repoRoot, "docs/browser-guide.md"), "utf8");
const [onLoopback, onLan] = guide.split("## HTTPS on a LAN").map((part) =>
  [...part.matchAll(/^```(\w+)\n(.*?)^```$/gms)].map(([, language, code]) => ({ language, code })),
);

/** The one shell example that has these words. */
const command = (words) => onLoopback.find(({ language, code }) => language === "sh" && code.includes(words)).code.trim();

async function shell(cwd, script) {
  // A test runner that finds this variable reports to its parent instead of by its exit code.
  const env = { PATH: dirname(mantouBin) + delimiter + process.env.PATH, NODE_TEST_CONTEXT: undefined };
  const { code, stdout, stderr } = await run("sh", ["-ec", script], { cwd, env });
  assert.equal(code, 0, stdout + stderr);
  return stdout;
}

/** Writes each example to the file that its first line names. */
function writeExamples(folder, examples) {
  for (const { code } of examples.filter(({ language }) => language !== "sh")) {
    const [, name, continued] = code.match(/^(?:\/\/|#|<!--) ([\w./-]+)(, continued)?/);
    (continued ? appendFileSync : writeFileSync)(join(folder, name), code);
  }
}

async function makeApp() {
  const folder = tempDir();
  // What `npm install` does with a folder, short of building it again.
  mkdirSync(join(folder, "node_modules"));
  symlinkSync(repoRoot, join(folder, "node_modules/mantou"));
  await shell(folder, command("npm install").replace(/^npm install.*/, ""));
  writeExamples(folder, onLoopback);
  return folder;
}

async function order(page, bun) {
  await page.waitForSelector("button:enabled");
  await page.type("input", `${bun}\n`);
}

test("the guide's app takes orders offline, syncs them, and catches up on prices", async (t) => {
  const folder = await makeApp();
  const [, flag, served] = command("mantou serve").match(/^mantou serve (\S+) (\S+)$/);
  const server = await startBroker({ t, args: [flag, join(folder, served)] });
  const client = (words) => shell(folder, `${command(words)} --url ${server.tcpUrl}`);
  const page = await (await launchBrowser({ t })).newPage();
  await page.goto(server.httpUrl);
  await order(page, "pork");
  await shows(page, "li", "pork: sent");
  await page.evaluate(() => navigator.serviceWorker.ready.then(() => {}));

  await server.stop();
  await order(page, "taro");
  await shows(page, "#status", "offline, 1 to send");
  await page.setCacheEnabled(false);
  await page.reload();
  await order(page, "custard");
  await shows(page, "li", "taro|custard");
  await server.start();
  await shows(page, "li", "taro: sent|custard: sent");
  await shows(page, "#status", "online, 0 to send");
  assert.deepEqual((await client("mantou subscribe")).match(/pork|taro|custard/g), ["pork", "taro", "custard"]);

  await page.goto("about:blank");
  await client("mantou send");
  await page.goto(server.httpUrl);
  await shows(page, "#prices", '{"/topic/prices.tea":"2.50"}');
});

test("the guide's test passes in Node", async () => {
  assert.match(await shell(await makeApp(), command("node --test")), /pass 1/);
});

test("the guide's app works over HTTPS, with a login, under a name that is not loopback's", async (t) => {
  const folder = await makeApp();
  const hash = (await mantou(["hash-password"], { input: "steamed buns\n" })).stdout.trim();
  writeExamples(folder, onLan.map((example) => ({ ...example, code: example.code.replace("$argon2id$...", () => hash) })));
  await shell(folder, "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop.test -out cert.pem -keyout key.pem");
  const { publicKey } = new X509Certificate(readFileSync(join(folder, "cert.pem")));
  const trusted = createHash("sha256").update(publicKey.export({ type: "spki", format: "der" })).digest("base64");

  const server = await startBroker({ t, args: ["--config", join(folder, "mantou.toml")] });
  const args = [`--ignore-certificate-errors-spki-list=${trusted}`, "--host-resolver-rules=MAP shop.test 127.0.0.1"];
  const page = await (await launchBrowser({ t, args: [...args, "--no-proxy-server"] })).newPage();
  page.on("dialog", (dialog) => dialog.accept("steamed buns"));
  await page.goto(`https://shop.test:${server.wsPort}/`);
  await shows(page, "#status", "online, 0 to send");
  await order(page, "pork");
  await shows(page, "li", "pork: sent");
});
