// The commands that talk to the admin port, and completions.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { test } from "node:test";
import { durable, numbered, ODD_NAMES, PASSWORD, startAdmin } from "../admin/support.mjs";
import { certificate, freePort, mantou, mantouBin, run, startBroker, table } from "../support/index.mjs";

const LISTS = ["queues", "topics", "subscriptions", "connections"];

test("each list is a table for people, and the API's entries for scripts", async (t) => {
  const broker = await startAdmin(t);
  for (const list of LISTS) assert.equal((await broker.cli([list])).stdout, `No ${list}.\n`);
  const client = await durable(broker, "/topic/news", "reader", "laptop");
  await client.sendAll("/queue/orders", numbered(1200));
  await client.send("/queue/returns");
  assert.match((await broker.cli(["queues"])).stdout, /\/queue\/orders\W+1,200\W.*no consumer/i);
  assert.match((await broker.cli(["topics"])).stdout, /\/topic\/news\W+0\W+1\W/);
  assert.match((await broker.cli(["subscriptions"])).stdout, /reader.*\/topic\/news.*laptop.*online/);
  assert.match((await broker.cli(["connections"])).stdout, /127\.0\.0\.1:\d+.*laptop/);
  const names = async (...args) =>
    JSON.parse((await broker.cli(["queues", "--json", ...args])).stdout).map(({ name }) => name);
  assert.deepEqual(await names("RET"), ["/queue/returns"]);
  assert.deepEqual(await names("--sort", "ready", "--limit", "1"), ["/queue/returns"]);
  assert.deepEqual(await names("--sort", "ready", "--reverse"), ["/queue/orders", "/queue/returns"]);
});

test("each order that a command offers is one that the API has", async (t) => {
  const broker = await startAdmin(t);
  const { paths } = await broker.api("GET", "openapi.json");
  for (const list of LISTS) {
    const offered = /possible values: (.*)\]/.exec((await broker.cli([list, "--sort", "?"])).stderr)[1].split(", ");
    assert.deepEqual(offered, paths[`/api/${list}`].get.parameters.find(({ name }) => name === "sort").schema.enum);
  }
});

test("a list has every page", async (t) => {
  const broker = await startAdmin(t);
  await (await broker.connect()).sendAll("", numbered(5100), (index) => ({ destination: `/queue/q${index}` }));
  const queues = JSON.parse((await broker.cli(["queues", "--json"])).stdout);
  assert.deepEqual(
    queues.map(({ name }) => name),
    numbered(5100, "/queue/q").sort(),
  );
});

test("control characters do not reach the terminal", async (t) => {
  const broker = await startAdmin(t);
  const name = "x\u001b[2J\u009b\u0007\u007f\u202ey";
  await (await durable(broker, `/topic/${name}`, name, name)).send(`/queue/${name}`);
  const commands = [
    ...LISTS.flatMap((list) => [[list], [list, "--json"]]),
    ["purge", name],
    ["purge", "--yes", name],
    ["purge", `${name}!`],
  ];
  for (const args of commands) {
    const { stdout, stderr } = await broker.cli(args);
    assert.match(stdout + stderr, /\[2J/, String(args));
    assert.doesNotMatch((stdout + stderr).replaceAll("\n", ""), /[\p{Cc}\u202e]/u, String(args));
  }
  assert.equal(JSON.parse((await broker.cli(["queues", "--json"])).stdout)[0].name, `/queue/${name}`);
});

test("purge asks first, unless told not to", async (t) => {
  const broker = await startAdmin(t);
  const client = await broker.connect();
  await client.sendAll("/queue/q", numbered(2));
  const unasked = await broker.cli(["purge", "q"], { input: "y\n" });
  assert.equal(unasked.code, 1);
  assert.match(unasked.stderr, /2 messages.*--yes/);

  const env = { MANTOU_BIN: mantouBin, MANTOU_ADMIN: broker.adminUrl, MANTOU_ADMIN_PASSWORD: PASSWORD };
  const atTerminal = (input) => run("script", ["-qec", '"$MANTOU_BIN" purge q', "/dev/null"], { input, env });
  assert.equal((await atTerminal("\n")).code, 1);
  assert.equal((await broker.queue("q")).ready, 2);
  assert.match((await atTerminal("y\n")).stdout, /Discard 2 messages from \/queue\/q\?[^]*Purged 2 messages/);

  for (const name of ODD_NAMES) {
    await client.send(`/queue/${name}`);
    assert.equal((await broker.cli(["purge", name, "--yes", "--json"])).stdout, '{"messages":1}\n', name);
  }
});

test("a failure is one line and exit code 1; wrong usage is 2", async (t) => {
  const broker = await startAdmin(t);
  for (const [cause, args, env] of [
    [/wrong user or password/, ["queues"], { MANTOU_ADMIN_PASSWORD: "hunter2" }],
    [/cannot reach the admin port/, ["queues", "--admin", `127.0.0.1:${await freePort()}`]],
    [/does not answer like Mantou's admin port/, ["queues", "--admin", `127.0.0.1:${broker.wsPort}`]],
    [/--password, not in --admin/, ["queues", "--admin", `http://admin:hunter2@127.0.0.1:${broker.adminPort}`]],
    [/\/queue\/nope/, ["purge", "nope", "--yes"]],
  ]) {
    const { code, stdout, stderr } = await broker.cli(args, { env });
    assert.deepEqual([code, stdout, stderr.trim().split("\n").length], [1, "", 1], stderr);
    assert.match(stderr, cause);
    assert.doesNotMatch(stderr, /hunter2/);
  }
  assert.equal((await broker.cli(["purge"])).code, 2);
});

test("on the broker's machine, the password in the data directory is enough", async (t) => {
  const broker = await startBroker({ t });
  for (const address of [broker.adminUrl, String(broker.adminPort)]) {
    const { stdout } = await mantou(["queues", "--admin", address, "--data-dir", broker.dataDir]);
    assert.equal(stdout, "No queues.\n");
  }
});

test("the config file tells the port, TLS and the data directory, unless options do", async (t) => {
  const { files } = await certificate();
  const config = table("[tls]", files);
  const broker = await startBroker({ t, config });
  const cwd = dirname(broker.configFile);
  const env = { MANTOU_CA: files.certificate, MANTOU_ADMIN_PASSWORD: "" };
  const answered = { code: 0, stdout: "No queues.\n", stderr: "" };
  writeFileSync(broker.configFile, `data-dir = "data"\nadmin = "0.0.0.0:${broker.adminPort}"\n${config}`);
  assert.deepEqual(await mantou(["queues"], { cwd, env }), answered);
  assert.deepEqual(await mantou(["queues", "--config", broker.configFile], { env }), answered);

  writeFileSync(broker.configFile, "not TOML");
  const options = ["--admin", `https://127.0.0.1:${broker.adminPort}`, "--data-dir", broker.dataDir];
  assert.deepEqual(await mantou(["queues", ...options], { cwd, env }), answered);
});

test("bash completes subcommands and their values", async () => {
  const { stdout: script } = await mantou(["completions", "bash"]);
  const complete = (...words) =>
    `COMP_WORDS=(${words.join(" ")}); COMP_CWORD=${words.length - 1}; _mantou mantou ${words.at(-1)} ${words.at(-2)}; echo "\${COMPREPLY[@]}"`;
  const input = [script, complete("mantou", "pur"), complete("mantou", "queues", "--sort", "rea")].join("\n");
  assert.equal((await run("bash", [], { input })).stdout, "purge\nready\n");
  for (const shell of ["zsh", "fish"]) assert.match((await mantou(["completions", shell])).stdout, /subscriptions/);
});
