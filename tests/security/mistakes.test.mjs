// Settings and commands that would give away a secret, check less than they say, or hide a failure.
import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { startPostgres } from "../stores/postgres.mjs";
import { certificate, freePort, mantou, mantouBin, run, startBroker, table, tempDir } from "../support/index.mjs";
import { start } from "../support/system.mjs";

/** Runs `mantou config check` on a file with this content, from the file's folder. */
function check(content, args = [], cwd = tempDir()) {
  writeFileSync(join(cwd, "mantou.toml"), content);
  return mantou(["config", "check", ...args], { cwd });
}

async function failure(command) {
  const { code, stdout, stderr } = await command;
  assert.equal(code, 1, stdout + stderr);
  return stderr;
}

async function success(command) {
  const { code, stdout, stderr } = await command;
  assert.equal(code, 0, stderr);
  return stdout;
}

const ANY_PORTS = ["--stomp", "0", "--ws", "0", "--admin", "0"];

test("the static folder cannot hold secrets or messages", async () => {
  const serve = mantou(["serve", "--static", ".", ...ANY_PORTS], { cwd: tempDir(), timeout: 10_000 });
  assert.match(await failure(serve), /anyone could download the data directory \(mantou-data\)/);

  const cwd = tempDir();
  mkdirSync(join(cwd, "www"));
  symlinkSync("www", join(cwd, "link"));
  const { flags } = await certificate(join(cwd, "www"));
  for (const [content, args, what] of [
    ['static = "www"\ndata-dir = "link/new/data"', [], "data directory"],
    ['static = "link"\narchive = "www"', [], "archive"],
    ['static = "."', ["--data-dir", tempDir()], "config file"],
    ['static = "www"', flags, "TLS key"],
  ]) {
    assert.match(await failure(check(content, args, cwd)), new RegExp(`anyone could download the ${what}`));
  }
  await success(check('static = "www"\ndata-dir = "www-data"', [], cwd));
});

test("a PostgreSQL password stays out of errors, however the URL is spelled", async () => {
  const place = `127.0.0.1:${await freePort()}/shop`;
  for (const [url, cause] of [
    [`Postgres://ann:hunter2@${place}?connect_timeout=5`, /cannot use the store at postgres:\/\/ann@127/],
    [`postgres://${place}?user=ann@127.0.0.1&password=hunter2`, /%40/],
    [`postgres://${place}?application_name=a@127.0.0.1&password=hunter2`, /%40/],
  ]) {
    const stderr = await failure(mantou(["store", "check", "--store", url], { cwd: tempDir() }));
    assert.match(stderr, cause);
    assert.doesNotMatch(stderr, /hunter2/);
  }
});

test("the system's authorities vouch for PostgreSQL only together with its name", async () => {
  const withQuery = (query) => check("", ["--store", `postgres://127.0.0.1/shop?${query}`]);
  for (const query of ["sslmode=require&sslrootcert=system", "sslrootcert=system&sslmode=prefer", "sslmode=verify-ca"]) {
    assert.match(await failure(withQuery(query)), /need `sslmode=verify-full`/, query);
  }
  const folder = join(tempDir(), "a+b");
  mkdirSync(folder);
  await success(withQuery(`sslmode=verify-ca&sslrootcert=${(await certificate(folder)).files.certificate}`));
});

test("an upstream's authorities are read with the config file", async () => {
  const upstream = (file) => table("[[upstream]]", { name: "hub", url: "tls://127.0.0.1", share: "/queue/a", "ca-file": file });
  assert.match(await failure(check(upstream("missing.pem"))), /line 5 \(`ca-file`\).*missing\.pem/);
  const broken = join(tempDir(), "broken.pem");
  writeFileSync(broken, "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
  assert.match(await failure(check(upstream(broken))), /no certificate in .*broken\.pem can be read/);
  await success(check(upstream((await certificate()).files.certificate)));
});

test("a system without authorities is not mistaken for a bad certificate", async (t) => {
  const broker = await startBroker({ t, args: (await certificate()).flags });
  const env = { SSL_CERT_FILE: "/dev/null", SSL_CERT_DIR: tempDir() };
  const send = mantou(["send", "/queue/a", "x", "--url", `tls://127.0.0.1:${broker.stompPort}`], { env });
  assert.match(await failure(send), /this system has no certificate authorities/);
});

test("config check shows the limits that the memory store will have", async () => {
  assert.match(await success(check('store = "memory"\n[limits]\nmemory = "8 MiB"')), /^ {2}store +8\.0 MiB/m);
});

test("a failed send fails even if nobody reads its report", async (t) => {
  const broker = await startBroker({ t });
  const send = start(mantouBin, ["send", "/nowhere/a", "--json", "--url", broker.tcpUrl]);
  await once(send.stdout.destroy(), "close");
  send.stdin.end("refused\n");
  assert.deepEqual(await once(send, "exit"), [1, null]);
});

test("the log has colours on a terminal, unless NO_COLOR is set", async () => {
  const cwd = tempDir();
  // The memory store logs a warning, and then the missing plugin ends the start.
  writeFileSync(join(cwd, "mantou.toml"), `store = "memory"\n${table("[[plugin]]", { path: "no.wasm", destinations: "/queue/a" })}`);
  const atTerminal = async (NO_COLOR) => {
    const env = { MANTOU_BIN: mantouBin, TERM: "xterm", NO_COLOR };
    return (await run("script", ["-qec", '"$MANTOU_BIN" serve', "/dev/null"], { cwd, env })).stdout;
  };
  assert.match(await atTerminal(undefined), /\[\d+m WARN/);
  assert.match(await atTerminal("1"), /Z {2}WARN/);
});

test("beside PostgreSQL, a temp file at the size limit does not stop the broker", async (t) => {
  const cluster = await startPostgres();
  const args = ["--store", (await cluster.database()).url];
  const config = '[limits]\nmemory = "1 MiB"\nproducer-wait = "200 ms"';
  const broker = await startBroker({ t, args, config, wrapper: ["prlimit", "--fsize=4096"] });
  t.after(() => cluster.stop());
  const bodies = Array(100).fill("x".repeat(50_000));
  await assert.rejects((await broker.connect()).sendAll("/queue/spilled", bodies, { persistent: false }));
  const subscription = await (await broker.connect()).subscribe("/queue/spilled");
  assert.equal((await subscription.next()).text, bodies[0]);
  assert.match(broker.logs, /the store refuses writes.*too large/);
});
