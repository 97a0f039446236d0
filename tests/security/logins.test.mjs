import assert from "node:assert/strict";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect, open, startBroker, until } from "../support/index.mjs";
import { as, HASH, PASSWORD, unrestricted, user } from "../support/users.mjs";
import { refused, served } from "./support.mjs";

const config = unrestricted("ann") + unrestricted("bob");
const outcome = (attempt) =>
  attempt.then(
    (client) => client.destroy().then(() => "in"),
    (error) => error,
  );

test("only the right password gets in, and a refusal does not tell whether the name exists", async (t) => {
  const broker = await startBroker({ t, config });
  await served(await broker.connect(as("ann")));
  await served(await broker.connectWs(as("bob")));
  const wrong = [{ login: "ann", passcode: "guess" }, { login: "ann" }, { login: "ann", passcode: HASH }];
  const unknown = [as("nobody"), as("Ann"), as("admin"), {}];
  const errors = await Promise.all([...wrong, ...unknown].map((headers) => outcome(broker.connect(headers))));
  assert.equal(errors[0].code, "unauthorized");
  for (const error of errors) assert.deepEqual(error.frame, errors[0].frame);
});

test("nothing takes effect before the login has passed", async (t) => {
  const broker = await startBroker({ t, config });
  const send = "SEND\ndestination:/queue/a\n\nearly\0";
  for (const before of ["", "CONNECT\naccept-version:1.2\nlogin:ann\npasscode:guess\n\n\0"]) {
    const client = await open(broker.tcpUrl);
    client.write(before + send);
    assert.equal((await client.next()).command, "ERROR");
    await client.closed;
  }
  const eager = await open(broker.tcpUrl);
  eager.write(`CONNECT\naccept-version:1.2\nlogin:ann\npasscode:${PASSWORD}\n\n\0${send.replace("early", "allowed")}`);
  const subscription = await (await broker.connect(as("bob"))).subscribe("/queue/a");
  assert.equal((await subscription.next()).text, "allowed");
});

test("a second CONNECT cannot change the user", async (t) => {
  const broker = await startBroker({ t, config });
  const client = await broker.connect(as("ann"));
  client.frame("CONNECT", { "accept-version": "1.2", ...as("bob") });
  assert.equal((await client.next()).command, "ERROR");
});

test("a crowd on one login all get in, even on a broker that has just started", async (t) => {
  const broker = await startBroker({ t, config });
  const outcomes = await Promise.all(Array.from({ length: 400 }, () => outcome(broker.connect(as("ann")))));
  assert.deepEqual(new Set(outcomes), new Set(["in"]));
});

test("guessing is throttled alike for any name, and the real user gets in meanwhile and afterwards", async (t) => {
  const broker = await startBroker({ t, config });
  await served(await broker.connect(as("ann")));
  const guess = (login, number) => outcome(broker.connect({ login, passcode: `guess ${number}` }));
  const floods = ["ann", "nobody"].map((login) => Promise.all(Array.from({ length: 100 }, (_, n) => guess(login, n))));

  await served(await connect(broker.tcpUrl, as("ann"), { localAddress: "127.0.0.2" }));
  await served(await broker.connect(as("bob")));
  await until(() => broker.logs.includes("refused a login"));
  await served(await broker.connect(as("ann")));

  const [known, unknown] = (await Promise.all(floods)).map((errors) => new Set(errors.map((error) => error.message)));
  assert.equal(known.size, 2, "some are wrong, and the others are not even tried");
  assert.deepEqual(known, unknown);
  await served(await broker.connect(as("ann")));
});

test("with no users, only pages from loopback may connect", async (t) => {
  const broker = await startBroker({ t });
  for (const origin of ["http://localhost:5173", "http://127.0.0.1", "https://[::1]:8443", undefined]) {
    await served(await broker.connectWs({}, { origin }));
  }
  for (const origin of ["https://evil.example", "http://localhost.evil.example", "http://127.0.0.1.example", "null"]) {
    await assert.rejects(broker.connectWs({}, { origin }), /403/);
  }
});

test("with users, any page may connect unless origins are listed", async (t) => {
  const broker = await startBroker({ t, config });
  await served(await broker.connectWs(as("ann"), { origin: "https://other.example" }));
  await broker.restart({ config: `origins = ["HTTPS://Shop.example:443/"]\n${config}` });
  await served(await broker.connectWs(as("ann"), { origin: "https://shop.example" }));
  for (const origin of ["https://other.example", "http://shop.example", "https://shop.example:8443"]) {
    await assert.rejects(broker.connectWs(as("ann"), { origin }), /403/);
  }
});

function adminStatus(broker, name, password) {
  const headers = { authorization: `Basic ${Buffer.from(`${name}:${password}`).toString("base64")}` };
  return fetch(`${broker.adminUrl}/api/queues`, { headers }).then((response) => response.status);
}

test("the admin's password is made once, and the variable overrides it", async (t) => {
  const broker = await startBroker({ t, config: config + user("eve", { admin: "read-only" }) });
  const password = readFileSync(join(broker.dataDir, "admin-password"), "utf8").trim();
  assert.ok(password.length >= 20);
  await broker.restart();
  await until(async () => (await adminStatus(broker, "admin", password)) === 200);
  assert.equal(await adminStatus(broker, "eve", PASSWORD), 200);
  assert.equal(await adminStatus(broker, "ann", PASSWORD), 401);
  assert.equal(await adminStatus(broker, "admin", PASSWORD), 401);
  await refused(broker.connect({ login: "admin", passcode: password }), "unauthorized");

  await broker.restart({ env: { MANTOU_ADMIN_PASSWORD: "chosen" } });
  await until(async () => (await adminStatus(broker, "admin", "chosen")) === 200);
  assert.equal(await adminStatus(broker, "admin", password), 401);
  assert.ok(!broker.logs.includes(password));
});

test("the data directory is private to its owner", async (t) => {
  const broker = await startBroker({ t });
  await (await broker.connect()).send("/queue/a", "private");
  await broker.stop();
  const names = readdirSync(broker.dataDir, { recursive: true });
  assert.ok(names.length > 1);
  for (const name of [".", ...names]) assert.equal(statSync(join(broker.dataDir, name)).mode & 0o077, 0, name);
});

for (const format of ["text", "json"]) {
  test(`${format} logs hold no secret, body or control character, even at the lowest level`, async (t) => {
    const broker = await startBroker({ t, config, args: ["--log-level", "trace", "--log-format", format] });
    const hostile = "\u001b[2J\u009b\nFORGED";
    await refused(broker.connectWs({ login: "typed-my-password", passcode: "mistyped-password" }), "unauthorized");
    const client = await broker.connectWs(as("ann"));
    await client.send("/queue/a", "confidential");
    await assert.rejects(client.send(`/unknown/${hostile}`, "confidential"));
    for (const frame of [`CONNECT\nlogin:ann\npasscode ${PASSWORD.slice(0, 13)}\n\n\0`, "confidential\n\n\0"]) {
      const garbled = await open(broker.tcpUrl);
      garbled.write(frame);
      await garbled.closed;
    }
    await broker.stop();

    assert.match(broker.logs, /refused a login/);
    assert.doesNotMatch(broker.logs, /my-password|mistyped|correct horse|confidential|argon2|^FORGED|[^\P{Cc}\n]/mu);
    const lines = broker.logs.split("\n").filter((line) => line.includes("refused a login"));
    if (format === "json") assert.equal(JSON.parse(lines[0]).address, "127.0.0.1");
  });
}
