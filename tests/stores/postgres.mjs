// A private PostgreSQL cluster.
import assert from "node:assert/strict";
import { once } from "node:events";
import { join } from "node:path";
import { freePort, repoRoot, run, tempDir, until } from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { startOn } from "./brokers.mjs";

export const PASSWORD = "hunter2-very-secret";

/** Starts a cluster in `folder`, with `settings` such as "ssl=on", under a `wrapper` command. Call `stop()` when done. */
export async function startPostgres({ folder = tempDir(), settings = [], wrapper = [] } = {}) {
  const cluster = new Cluster(folder, await freePort(), settings, wrapper);
  await cluster.start();
  return cluster;
}

/** The one line with which a broker refuses to start on `url`. */
export async function refusal(t, url, options) {
  const broker = await startOn(t, url, { wait: false, ...options });
  assert.equal((await broker.exited).code, 1);
  assert.doesNotMatch(broker.logs, /hunter2/);
  const lines = broker.logs.trim().split("\n").filter((line) => !line.includes(" INFO "));
  assert.equal(lines.length, 1, broker.logs);
  return lines[0];
}

class Cluster {
  #databases = 0;
  #command;

  constructor(folder, port, settings, wrapper) {
    this.port = port;
    this.#command = [...wrapper, join(repoRoot, "scripts/postgres"), folder, String(port), ...settings];
  }

  async start() {
    this.process = start(this.#command[0], this.#command.slice(1));
    this.exited = once(this.process, "close");
    let log = "";
    this.process.stderr.on("data", (text) => (log += text));
    await until(() => log.includes("ready to accept connections") || this.process.exitCode !== null, "PostgreSQL");
    if (this.process.exitCode !== null) throw new Error(`PostgreSQL did not start:\n${log}`);
  }

  /** SIGQUIT is a crash, which loses what is not in the WAL; SIGINT is an orderly stop. */
  async stop(signal = "SIGQUIT") {
    this.process.kill(signal);
    await this.exited;
  }

  /** Runs statements as the superuser, and resolves with what they print. */
  async sql(database, ...statements) {
    const place = ["-h", "127.0.0.1", "-p", String(this.port), "-U", "postgres", "-d", database];
    const commands = statements.flatMap((statement) => ["-c", statement]);
    const { code, stdout, stderr } = await run("psql", [...place, "-XqAt", "-v", "ON_ERROR_STOP=1", ...commands]);
    if (code !== 0) throw new Error(stderr);
    return stdout.trim();
  }

  /**
   * Makes a database, and an ordinary role of the same name that owns it. Its `url` has a lease long enough for a
   * loaded machine; `urlWith({ lease, port, ...parameters })` gives others.
   */
  async database() {
    const name = `store${++this.#databases}`;
    await this.sql("postgres", `CREATE ROLE ${name} LOGIN PASSWORD '${PASSWORD}'`, `CREATE DATABASE ${name} OWNER ${name}`);
    const urlWith = ({ port = this.port, host = "127.0.0.1", ...parameters } = {}) =>
      `postgres://${name}:${PASSWORD}@${host}:${port}/${name}?${new URLSearchParams(parameters)}`;
    const sql = (...statements) => this.sql(name, ...statements);
    const tableBytes = async () => Number(await sql("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"));
    return { name, url: urlWith({ lease: "30s" }), urlWith, sql, tableBytes };
  }
}
