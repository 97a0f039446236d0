// `mantou send` and `mantou subscribe`.
import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { WebSocketServer } from "ws";
import {
  bodiesIn,
  certificate,
  freePort,
  mantouBin,
  run,
  startBroker,
  table,
  tempDir,
  until,
} from "../support/index.mjs";
import { start } from "../support/system.mjs";
import { PASSWORD, user } from "../support/users.mjs";
import { commandsFor } from "./commands.mjs";

const broker = await startBroker();
after(() => broker.kill9());
const client = await broker.connect();
const { command, succeeds, fails } = commandsFor(broker);

/** Starts a command, and collects its `stdout` and `stderr` as they come. */
function background(words, url = broker.tcpUrl) {
  const child = start(mantouBin, words.split(" "), { env: { MANTOU_URL: url } });
  const running = { child, stdout: "", stderr: "", code: once(child, "close").then(([code]) => code) };
  for (const name of ["stdout", "stderr"]) child[name].on("data", (text) => (running[name] += text));
  return running;
}

const waiting = (queue) => bodiesIn(client, queue);
const lines = (from, to) => Array.from({ length: to - from }, (_, index) => `${from + index}\n`).join("");

test("send takes arguments, lines or a file", async () => {
  assert.equal(await succeeds("send /queue/in a b --count 2"), "Sent 4 messages to /queue/in\n");
  assert.equal(JSON.parse(await succeeds("send /queue/in --json", { input: "\ufeff馒头\r\n\nlast" })).sent, 3);
  await succeeds("send /queue/in --file -", { input: "two\nlines\n" });
  await succeeds("send /queue/in", { input: "" });
  assert.deepEqual(await waiting("/queue/in"), ["a", "a", "b", "b", "馒头", "", "last", "two\nlines\n"]);
});

test("any bytes and headers go through, and come out as JSON", async () => {
  const file = join(tempDir(), "body");
  const body = Buffer.from(Array.from({ length: 300_000 }, (_, index) => index % 256));
  writeFileSync(file, body);
  await succeeds(["send", "/queue/bytes", "--file", file, "-H", "note: a:b\\c\nd", "--url", broker.wsUrl]);
  const message = JSON.parse(await succeeds(`subscribe /queue/bytes -n 1 --json --url ${broker.wsUrl}`));
  assert.deepEqual([message.destination, message.headers.note], ["/queue/bytes", "a:b\\c\nd"]);
  assert.deepEqual(Buffer.from(message.body_base64, "base64"), body);
});

test("subscribe takes just as many as asked, in order, and leaves the rest", async () => {
  await succeeds("send /queue/many", { input: lines(0, 20_000) });
  assert.equal(await succeeds("subscribe /queue/many --count 19997"), lines(0, 19_997));
  assert.deepEqual(await waiting("/queue/many"), ["19997", "19998", "19999"]);
  await fails("subscribe /queue/many --count 4 --timeout 1s", /timed out after \d of 4/);
});

test("control characters come out escaped, unless the raw bytes are asked for", async () => {
  const hostile = "\u001b]0;title\u0007\u009b2J\r\n";
  await client.sendAll("/queue/hostile", Array(4).fill(hostile), { [hostile]: hostile });
  const [plain, verbose, json, raw] = await Promise.all(
    ["", " --verbose", " --json", " --raw"].map((flag) => succeeds(`subscribe /queue/hostile -n 1${flag}`)),
  );
  const error = await fails(["send", `/unknown/${hostile}`, "x"], /unknown prefix/);
  assert.doesNotMatch(plain + verbose + json + error, /[^\P{Cc}\n]/u);
  assert.equal(plain, String.raw`\u{1b}]0;title\u{7}\u{9b}2J\r\n` + "\n");
  assert.deepEqual([JSON.parse(json).body, raw], [hostile, hostile]);
});

test("a durable subscription catches up, and Ctrl-C acks what was printed", async () => {
  const words = "subscribe /topic/news --durable reader --selector n>0";
  const first = background(words);
  await until(() => first.stderr.includes("Subscribed"));
  await client.send("/topic/news", "seen", { n: 1 });
  await until(() => first.stdout === "seen\n");
  first.child.kill("SIGINT");
  assert.equal(await first.code, 0);
  await client.sendAll("/topic/news", ["unwanted", "missed"], (n) => ({ n }));
  assert.equal(await succeeds(`${words} -n 1`), "missed\n");
});

test("what could not be printed is not acked", async () => {
  const reader = background("subscribe /queue/unread");
  await once(reader.child.stdout.destroy(), "close");
  await client.send("/queue/unread", "kept");
  await reader.code;
  assert.deepEqual(await waiting("/queue/unread"), ["kept"]);
});

test("over TLS the certificate and the login are checked, and each failure is one line", async (t) => {
  const { files } = await certificate();
  const own = await startBroker({ t, config: table("[tls]", files) + user("ann", { send: "/queue/a" }) });
  const env = { MANTOU_LOGIN: "ann", MANTOU_PASSCODE: PASSWORD, MANTOU_CA: files.certificate };
  const stranger = (await certificate()).files.certificate;
  for (const url of [`tls://127.0.0.1:${own.stompPort}`, `wss://127.0.0.1:${own.wsPort}/ws`]) {
    await succeeds(`send /queue/a x -u ${url}`, { env });
    await fails(`send /queue/a x -u ${url} --ca ${stranger}`, /^error: cannot connect.*certificate.*\n$/, { env });
    await fails(`send /queue/a x -u ${url},${url} --passcode guess`, /^error: cannot log in.*\n$/, { env });
    await fails(`subscribe /queue/a -u ${url}`, /^error: the broker refused.*\/queue\/a.*\n$/, { env });
  }
  await fails(`send /queue/a x -u 127.0.0.1:${await freePort()}`, /^error: cannot connect.*refused.*\n$/);
  assert.doesNotMatch(await fails("send /queue/a x -u tcp://ann:hunter2@127.0.0.1:1", /passcode/), /hunter2/);
  assert.equal((await command("send /queue/a x -H nocolon")).code, 2);
});

test("an authority's certificate on a broker is refused with a command that makes a fit one", async (t) => {
  const cwd = tempDir();
  const files = { certificate: join(cwd, "certificate.pem"), key: join(cwd, "key.pem") };
  const openssl = async (words) => assert.equal((await run("openssl", words.split(" "), { cwd })).code, 0);
  await openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem");
  const own = await startBroker({ t, config: table("[tls]", files) });
  const env = { MANTOU_CA: files.certificate };
  const send = `send /queue/a x -u tls://127.0.0.1:${own.stompPort}`;
  await fails(`queues --admin https://127.0.0.1:${own.adminPort}`, /marked as an authority's/, { env });
  const advice = await fails(send, /marked as an authority's/, { env });
  await openssl(advice.match(/made with `openssl (.*)`/)[1]);
  await own.restart();
  await succeeds(send, { env });
});

test("with a list of addresses, both carry on through a crash, and no line is stored twice", async (t) => {
  const own = await startBroker({ t });
  const urls = `tcp://127.0.0.1:${await freePort()},${own.tcpUrl}`;
  const [sender, idle] = [background("send /queue/a", urls), background("subscribe /queue/b -n 1", urls)];
  sender.child.stdin.write(lines(0, 30_000));
  await (await (await own.connect()).subscribe("/queue/a", { ack: "client" })).next();
  await until(() => idle.stderr.includes("Subscribed"));
  await own.kill9();
  sender.child.stdin.end(lines(30_000, 31_000));
  await own.start();
  assert.equal(await sender.code, 0, sender.stderr);
  await succeeds(`send /queue/a end -u ${urls}`);
  assert.equal(await succeeds(`subscribe /queue/a -n 31001 -u ${urls}`), `${lines(0, 31_000)}end\n`);
  await succeeds(`send /queue/b again -u ${urls}`);
  assert.deepEqual([await idle.code, idle.stdout], [0, "again\n"]);
});

test("over WebSocket each frame is a message of its own, and pings are answered", async (t) => {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  await once(server, "listening");
  t.after(() => server.close());
  const { child } = background("subscribe /queue/a", `ws://127.0.0.1:${server.address().port}`);
  t.after(() => child.kill("SIGKILL"));
  const [socket] = await once(server, "connection");
  assert.match(String((await once(socket, "message"))[0]), /^CONNECT\n[^\0]*\0$/);
  socket.send("CONNECTED\nversion:1.1\n\n\0");
  await once(socket, "message");
  socket.ping("there?");
  assert.equal(String((await once(socket, "pong"))[0]), "there?");
  socket.send("MESSAGE\nmessage-id:m\nsubscription:0\n\n\0");
  assert.equal(String((await once(socket, "message"))[0]), "ACK\nmessage-id:m\nsubscription:0\n\n\0");
});
