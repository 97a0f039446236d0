// Runs examples/orders as its README says.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { shows } from "../demo/page.mjs";
import { launchBrowser, repoRoot, run } from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { startForJms } from "./support.mjs";

const cwd = join(repoRoot, "examples/orders");
const [, jars] = readFileSync(join(cwd, "README.md"), "utf8").match(/^java -cp (\S+) Producer.java/m);

test("a JMS producer, an AMQP worker and an offline page share one flow of orders", async (t) => {
  const broker = await startForJms({ t, args: ["--static", join(cwd, "page")] });
  const worker = start("node", ["worker.mjs", broker.amqpUrl], { cwd });
  t.after(() => worker.kill());
  const page = await (await launchBrowser({ t })).newPage();
  await page.goto(broker.httpUrl);
  await shows(page, "title", "Orders, in sync");

  await page.click("[type=checkbox]");
  await page.type("[name=bun]", "custard\n");
  await shows(page, "output", "offline, 1 to send");
  const { code, stderr } = await run("java", ["-cp", jars, "Producer.java", broker.openwireUrl, "pork", "taro"], { cwd });
  assert.equal(code, 0, stderr);
  await shows(page, "li", "");

  await page.click("[type=checkbox]");
  await shows(page, "li", "12 pork in 2|12 taro in 2|1 custard in 1");
});
