// The ordeal with RabbitMQ's Web STOMP upstream, where delivery is at least once. It is not part of `make test`.
//
//   node tests/browser/rabbitmq.mjs STOMP_PORT WEB_STOMP_PORT COMMAND...
//
// COMMAND runs RabbitMQ in the foreground, on those loopback ports, with the user guest.
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { connect, until } from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { ordeal } from "./ordeal.mjs";

const [stompPort, wsPort, command, ...args] = process.argv.slice(2);
const credentials = { login: "guest", passcode: "guest" };
let child;

const rabbit = {
  wsPort: Number(wsPort),
  connect: () => connect(`tcp://127.0.0.1:${stompPort}`, credentials),
  async start() {
    child = start(command, args);
    let output = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
    const tryToConnect = () => {
      assert.equal(child.exitCode, null, `RabbitMQ has ended:\n${output}`);
      return rabbit.connect().catch(() => undefined);
    };
    await (await until(tryToConnect, "RabbitMQ to start", 600_000)).disconnect();
  },
  async kill9() {
    if (child.kill("SIGKILL")) await once(child, "exit");
    // Erlang's helpers outlive it, and would keep Node waiting on these.
    for (const stream of [child.stdout, child.stderr]) stream.destroy();
  },
};

test("with RabbitMQ upstream, nothing is lost", async (t) => {
  t.after(() => rabbit.kill9());
  await rabbit.start();
  // Far fewer bytes pass the proxy than with Mantou.
  const { sent, up, down, misbehaved } = await ordeal(t, rabbit, { credentials, meanBytes: 80_000 });
  t.diagnostic(`of ${sent.length}: ${up.length} up, ${down.length} down; the proxy did ${JSON.stringify(misbehaved)}`);
  assert.deepEqual(new Set(up), new Set(sent));
  assert.deepEqual(new Set(down), new Set(sent));
});
