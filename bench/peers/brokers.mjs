// Mantou and its peers, each started afresh on loopback.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, rmSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { accepts } from "../../tests/support/broker.mjs";
import { freePorts, mantouBin, tempDir, until } from "../../tests/support/index.mjs";
import { pinned } from "../support/load.mjs";

const PEER = fileURLToPath(new URL("peer", import.meta.url));
const START_MS = 120_000;

/** `args` are for `mantou bench`. `lacks` rules loads out. `warmUpMs` is for a runtime that compiles as it goes. */
export const BROKERS = {
  mantou: { title: "Mantou" },
  nats: { title: "NATS", args: ["--nats"] },
  rabbitmq: { title: "RabbitMQ", args: ["--login", "guest", "--passcode", "guest"] },
  activemq: { title: "ActiveMQ", lacks: ["ws", "amqp"], warmUpMs: 15_000 },
};

export function install(name) {
  if (name !== "mantou") execFileSync(PEER, ["install", name], { stdio: ["inherit", 2, 2] });
}

function commandOf(name, folder, ports) {
  if (name !== "mantou") return [PEER, name, folder, ...ports];
  const listeners = ["stomp", "ws", "admin", "openwire", "amqp"].flatMap((name, index) => [`--${name}`, ports[index]]);
  return [mantouBin, "serve", "--data-dir", folder, ...listeners];
}

/** Starts a broker on `core`, calls `work` with its URLs, its `pid` and `residentKib()`, and stops it. */
export async function withBroker(name, core, work) {
  const [folder, ports] = [tempDir(), await freePorts(5)];
  const [program, ...args] = pinned(core, commandOf(name, folder, ports).map(String));
  const child = spawn(program, args, { cwd: folder, detached: true, stdio: ["ignore", "ignore", "pipe"] });
  let log = "";
  child.stderr.on("data", (text) => (log = (log + text).slice(-2000)));
  const exited = once(child, "exit");
  const hasEnded = () => child.exitCode !== null || child.signalCode !== null;
  const stop = () => hasEnded() || process.kill(-child.pid, "SIGKILL");
  process.on("exit", stop);
  try {
    for (const port of ports.slice(0, 2)) {
      await until(() => hasEnded() || accepts(port), `${name} to listen`, START_MS);
    }
    // RabbitMQ listens for AMQP only after its plugins have started.
    if (name === "rabbitmq") await until(() => hasEnded() || accepts(ports[4]), `${name} to listen`, START_MS);
    if (hasEnded()) throw new Error(`it did not start: ${log}`);
    return await work({
      tcpUrl: `tcp://127.0.0.1:${ports[0]}`,
      wsUrl: `ws://127.0.0.1:${ports[1]}/ws`,
      amqpUrl: `tcp://127.0.0.1:${ports[4]}`,
      openwireUrl: `tcp://127.0.0.1:${ports[name === "activemq" ? 1 : 3]}`,
      pid: child.pid,
      residentKib: () => Number(readFileSync(`/proc/${child.pid}/status`, "utf8").match(/VmRSS:\s*(\d+)/)?.[1]),
    });
  } finally {
    process.off("exit", stop);
    stop();
    await exited;
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
