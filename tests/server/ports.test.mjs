// Which ports a server opens.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { test } from "node:test";
import { freePort, mantou, mantouBin, startBroker, tempDir, until } from "../support/index.mjs";
import { start } from "../support/system.mjs";

const DEFAULTS = { amqp: 5672, openwire: 61616 };
const UNSET = { MANTOU_AMQP: undefined, MANTOU_OPENWIRE: undefined };

/** Sees that a loopback port is taken: by this test, unless something else has it. */
async function occupy(t, port) {
  const server = createServer().listen(port, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening").catch(() => {});
}

test("a default port that is taken costs one log line, and the broker serves", async (t) => {
  for (const port of Object.values(DEFAULTS)) await occupy(t, port);
  const broker = await startBroker({ t, env: UNSET });
  await (await broker.connect()).disconnect();
  await broker.stop();
  for (const [name, port] of Object.entries(DEFAULTS)) {
    const lines = broker.logs.split("\n").filter((line) => line.includes(`127.0.0.1:${port}`));
    assert.equal(lines.length, 1, broker.logs);
    assert.match(lines[0], new RegExp(`WARN.*--${name}.*goes on without it.*in use`));
  }
});

test("a port that was asked for and is taken is an error", async (t) => {
  const port = await freePort();
  await occupy(t, port);
  for (const name of Object.keys(DEFAULTS)) {
    await assert.rejects(startBroker({ t, args: [`--${name}`, `${port}`] }), new RegExp(`${port} \\(--${name}\\).*in use`));
  }
});

test("any port can be off, and the others are printed", async () => {
  const flags = "--stomp off --ws off --admin OFF --amqp 0 --openwire 0".split(" ");
  const child = start(mantouBin, ["serve", "--data-dir", tempDir(), ...flags]);
  let printed = "";
  child.stdout.on("data", (text) => (printed += text));
  await until(() => /openwire.*\n/.test(printed));
  child.kill();
  assert.deepEqual(await once(child, "close"), [0, null]);
  assert.match(printed, /^amqp +amqp:\/\/127\.0\.0\.1:\d+\nopenwire +tcp:\/\/127\.0\.0\.1:\d+\n$/);
});

test("the new ports are checked like the others", async () => {
  const check = (words) => mantou(["config", "check", "--config", "/dev/null", ...words.split(" ")], { env: UNSET });
  for (const [name, port] of Object.entries(DEFAULTS)) {
    assert.match((await check(`--${name} 0.0.0.0:7`)).stderr, /beyond loopback and no user/);
    assert.match((await check(`--${name} 61613`)).stderr, new RegExp(`\`${name}\` .* have the same port`));
    // A default gives way.
    const { code, stdout } = await check(`--stomp ${port}`);
    assert.deepEqual([code, new RegExp(`^ +${name} +127.0.0.1:${port}$`, "m").test(stdout)], [0, true]);
  }
  assert.match((await check(`--ws off --static ${tempDir()}`)).stderr, /WebSocket port, which is off/);
});
