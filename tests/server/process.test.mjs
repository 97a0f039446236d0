// Starting and stopping.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect, mantou, mantouBin, startBroker, tempDir, until } from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { drain, numbered, range, roundTrip } from "./helpers.mjs";

const anyPorts = ["--stomp", "127.0.0.1:0", "--ws", "127.0.0.1:0", "--admin", "127.0.0.1:0"];

test("port 0 picks free ports, which are printed", async (t) => {
  const child = start(mantouBin, ["serve", "--data-dir", tempDir(), ...anyPorts]);
  t.after(() => child.kill("SIGKILL") && once(child, "close"));
  let printed = "";
  child.stdout.on("data", (text) => (printed += text));
  const url = (name) => until(() => new RegExp(`^${name} +(\\S+)\\n`, "m").exec(printed)?.[1]);
  assert.equal(await roundTrip(await connect(await url("stomp"))), "alive");
  assert.equal(await roundTrip(await connect(await url("ws"))), "alive");
  assert.equal((await fetch(new URL("healthz", await url("admin")))).status, 200);
});

test("a second broker on one data directory is refused by name, and the first goes on", async (t) => {
  const broker = await startBroker({ t });
  const samePort = ["--admin", `127.0.0.1:${broker.adminPort}`];
  const second = await mantou(["serve", "--data-dir", broker.dataDir, ...anyPorts.slice(0, 4), ...samePort]);
  assert.equal(second.code, 1);
  assert.equal(
    second.stderr,
    `error: the data directory ${broker.dataDir} is in use by another broker (process ${broker.pid})\n`,
  );
  assert.equal(await roundTrip(await broker.connect()), "alive");
});

test("a start that cannot work says why", async (t) => {
  const broker = await startBroker({ t });
  const file = join(tempDir(), "file");
  writeFileSync(file, "");
  const taken = `127.0.0.1:${broker.stompPort}`;
  const cases = [
    [["--data-dir", tempDir(), "--stomp", taken, ...anyPorts.slice(2)], `cannot listen on ${taken} \\(--stomp\\).*in use`],
    [["--data-dir", file, ...anyPorts], `cannot use ${file} as the data directory`],
    [["--data-dir", tempDir(), "--static", file, ...anyPorts], `${file}.*not a folder`],
  ];
  for (const [args, cause] of cases) {
    const { code, stderr } = await mantou(["serve", ...args]);
    assert.equal(code, 1);
    assert.match(stderr, new RegExp(`^error: .*${cause}`, "m"));
  }
});

for (const signal of ["SIGTERM", "SIGINT"]) {
  test(`${signal} finishes writes and says goodbye`, async (t) => {
    const broker = await startBroker({ t });
    const [producer, page] = [await broker.connect(), await broker.connectWs()];
    const closeFrame = once(page.socket, "close");
    const sends = numbered(5000, 200).map((body) => producer.send("/queue/q", body));
    const settled = Promise.allSettled(sends);
    await sends[0];
    assert.deepEqual(await broker.stop(signal), { code: 0, signal: null });
    await Promise.all([producer.closed, page.closed]);
    assert.deepEqual([producer.error.code, page.error.code], ["shutdown", "shutdown"]);
    assert.equal((await closeFrame)[0], 1001);

    // What was stored was receipted, so the next message is the one sent now.
    const receipted = (await settled).filter(({ status }) => status === "fulfilled").length;
    await broker.start();
    const client = await broker.connect();
    await client.send("/queue/q", "-1");
    assert.deepEqual(await drain(client, "/queue/q", receipted + 1), [...range(receipted), -1]);
  });
}

test("SIGTERM does not wait for a client that has stopped reading", async (t) => {
  const broker = await startBroker({ t });
  const stuck = await broker.connect();
  await stuck.subscribe("/topic/t");
  stuck.socket.pause();
  await (await broker.connect()).sendAll("/topic/t", numbered(300, 100_000));
  broker.stop();
  await until(() => broker.process.exitCode !== null, "the broker to end");
  assert.equal(broker.process.exitCode, 0);
  await stuck.destroy();
});

test("the memory store keeps nothing", async (t) => {
  const broker = await startBroker({ t, args: ["--store", "memory"] });
  await (await broker.connect()).send("/queue/q", "1");
  await broker.restart();
  const client = await broker.connect();
  await client.send("/queue/q", "2");
  assert.deepEqual(await drain(client, "/queue/q", 1), [2]);
});
