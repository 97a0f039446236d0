// libpq's TLS options, with certificates that are made as PostgreSQL's manual makes them.
import assert from "node:assert/strict";
import { sign, X509Certificate } from "node:crypto";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { mantou, run, tempDir, until } from "../support/index.mjs";
import { startOn } from "./brokers.mjs";
import { PASSWORD, refusal, startPostgres } from "./postgres.mjs";

// The certificates are in the cluster's folder, which PostgreSQL is given when the tests run as root.
const folder = tempDir();
const file = (name) => join(folder, name);
const NEW_KEY = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
let cluster, database;

// Keeps out the files in the developer's ~/.postgresql.
process.env.HOME = tempDir();

async function openssl(command) {
  const { code, stderr } = await run("openssl", command.split(" "), { cwd: folder });
  assert.equal(code, 0, stderr);
}

function selfSigned(name, commonName) {
  const authority = "-addext basicConstraints=critical,CA:TRUE -config openssl.cnf";
  return openssl(`req -x509 ${NEW_KEY} ${authority} -days 2 -subj /CN=${commonName} -keyout ${name}.key -out ${name}.crt`);
}

/** Has `root` sign a certificate. */
async function signed(name, commonName, extension) {
  await openssl(`req -new ${NEW_KEY} -config openssl.cnf -subj /CN=${commonName} -keyout ${name}.key -out ${name}.csr`);
  writeFileSync(file("extension"), extension);
  await openssl(`x509 -req -in ${name}.csr -days 2 -CA root.crt -CAkey root.key -CAcreateserial -extfile extension -out ${name}.crt`);
}

/** A DER value with these contents. */
function der(tag, ...contents) {
  const body = Buffer.concat(contents);
  const length = body.length < 128 ? [body.length] : body.length < 256 ? [0x81, body.length] : [0x82, body.length >> 8, body.length];
  return Buffer.concat([Buffer.of(tag, ...length), body]);
}

/** The values in a DER sequence. */
function membersOf(sequence) {
  const headerOf = (value) => (value[1] < 128 ? 2 : 2 + value[1] - 128);
  const members = [];
  for (let rest = sequence.subarray(headerOf(sequence)); rest.length > 0; rest = rest.subarray(members.at(-1).length)) {
    members.push(rest.subarray(0, headerOf(rest) + (rest[1] < 128 ? rest[1] : rest.readUIntBE(2, rest[1] - 128))));
  }
  return members;
}

/** What the manual's commands make before OpenSSL 3.2. Later ones cannot, so this cuts the version and the extensions. */
async function signedAsVersion1(name, commonName) {
  await signed(name, commonName, "basicConstraints=CA:FALSE");
  const [fields, algorithm] = membersOf(new X509Certificate(readFileSync(file(`${name}.crt`))).raw);
  const oldFields = der(0x30, ...membersOf(fields).slice(1, -1));
  const signature = der(0x03, Buffer.of(0), sign("sha256", oldFields, readFileSync(file("root.key"))));
  writeFileSync(file(`${name}.crt`), new X509Certificate(der(0x30, oldFields, algorithm, signature)).toString());
}

/** Restarts PostgreSQL with this certificate, with `rule` as the line of pg_hba.conf for ordinary roles. */
async function serve(name, { settings = [], rule = "hostssl all all 127.0.0.1/32 scram-sha-256" } = {}) {
  await cluster.stop("SIGINT");
  writeFileSync(file("cluster/pg_hba.conf"), `host all postgres 127.0.0.1/32 trust\n${rule}\n`);
  const tls = ["ssl=on", `ssl_cert_file=${file(`${name}.crt`)}`, `ssl_key_file=${file(`${name}.key`)}`];
  cluster = await startPostgres({ folder, settings: [...tls, ...settings] });
}

const url = (parameters) => database.urlWith({ port: cluster.port, lease: "30s", ...parameters });

/** "connected", or else the error. */
async function outcome(parameters, env) {
  const { code, stderr } = await mantou(["store", "check", "--store", url(parameters)], { env });
  return code === 0 || stderr.includes("holds no store") ? "connected" : stderr;
}

const connects = async (parameters, env) => assert.equal(await outcome(parameters, env), "connected");
const fails = async (cause, parameters, env) => assert.match(await outcome(parameters, env), cause);

before(async () => {
  const authority = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\ndefault_crl_days=2\n";
  writeFileSync(file("openssl.cnf"), `[req]\ndistinguished_name=name\n[name]\n${authority}`);
  await selfSigned("root", "root");
  await selfSigned("stranger", "root");
  await signed("server", "db", "subjectAltName=IP:127.0.0.1");
  cluster = await startPostgres({ folder });
  database = await cluster.database();
});
after(() => cluster.stop());

test("the certificate is verified as the URL says, or else the variables, or else the home folder", async (t) => {
  await serve("server");
  const [root, stranger] = [file("root.crt"), file("stranger.crt")];
  await connects({});
  await fails(/pg_hba/, { sslmode: "disable" });
  await connects({ sslmode: "verify-full", sslrootcert: root, channel_binding: "require" });
  await connects({ sslmode: "verify-ca", sslrootcert: root, host: "localhost" });
  await fails(/not valid for name/, { sslmode: "verify-full", sslrootcert: root, host: "localhost" });
  for (const sslmode of ["prefer", "require", "verify-ca"]) await fails(/certificate/, { sslmode, sslrootcert: stranger });

  const distrusting = { PGSSLMODE: "verify-full", PGSSLROOTCERT: stranger };
  assert.match(await refusal(t, url(), { env: distrusting }), /invalid peer certificate/);
  await fails(/invalid peer certificate/, {}, { PGSSLMODE: "verify-full", SSL_CERT_FILE: stranger });
  await connects({}, { PGSSLROOTCERT: "system", SSL_CERT_FILE: root });
  await connects({ sslrootcert: root }, distrusting);
  await connects({ sslmode: "require", sslrootcert: "" }, distrusting);

  const HOME = tempDir();
  mkdirSync(join(HOME, ".postgresql"));
  copyFileSync(stranger, join(HOME, ".postgresql/root.crt"));
  await connects({}, { HOME });
  await fails(/invalid peer certificate/, {}, { HOME, PGREQUIRESSL: "1" });
  copyFileSync(root, join(HOME, ".postgresql/root.crt"));
  await connects({ sslmode: "verify-full" }, { HOME });
});

test("a revoked certificate is refused", async () => {
  await serve("server");
  const trusting = { sslmode: "verify-full", sslrootcert: file("root.crt") };
  const authority = "ca -config openssl.cnf -cert root.crt -keyfile root.key";
  writeFileSync(file("index"), "");
  writeFileSync(file("number"), "01\n");
  mkdirSync(file("lists"));
  await openssl(`${authority} -gencrl -out lists/root.crl`);
  await connects({ ...trusting, sslcrl: file("lists/root.crl") });
  await openssl(`${authority} -revoke server.crt`);
  await openssl(`${authority} -gencrl -out lists/root.crl`);
  await fails(/revoked/i, trusting, { PGSSLCRL: file("lists/root.crl") });
  await fails(/revoked/i, { ...trusting, sslcrldir: file("lists") });
  await fails(/no PEM revocation list/, { ...trusting, sslcrl: file("root.crt") });
});

test("a self-signed certificate can be its own authority, and the common name stands in for a missing alternative one", async () => {
  await selfSigned("own", "localhost");
  await serve("own");
  await connects({ sslmode: "verify-full", sslrootcert: file("own.crt"), host: "localhost" });
  await fails(/not valid for name/, { sslmode: "verify-full", sslrootcert: file("own.crt") });
  await fails(/certificate/, { sslmode: "verify-ca", sslrootcert: file("root.crt") });

  await signed("named", "localhost", "subjectAltName=DNS:db.example");
  await serve("named");
  await fails(/not valid for name/, { sslmode: "verify-full", sslrootcert: file("root.crt"), host: "localhost" });
});

test("an X.509 version 1 certificate encrypts, and where it must be verified the error has the cure", async (t) => {
  await signedAsVersion1("old", "localhost");
  await serve("old");
  const broker = await startOn(t, url());
  await (await broker.connect()).send("/queue/q", "stored");
  await broker.stop();
  await connects({ sslmode: "require", channel_binding: "require" });
  await connects({ sslmode: "require", ssl_max_protocol_version: "TLSv1.2" });
  const trusting = { sslmode: "verify-full", sslrootcert: file("root.crt"), host: "localhost" };
  const [, cure] = (await refusal(t, url(trusting))).match(/X\.509 version 1.*`(openssl .*)`/);

  assert.equal((await run("bash", ["-c", cure.replaceAll("server.", "old.")], { cwd: folder })).code, 0);
  await serve("old");
  await connects(trusting);
});

test("the broker logs in with a certificate of its own, and takes a renewed one at its next connection", async (t) => {
  await serve("server", { settings: [`ssl_ca_file=${file("root.crt")}`], rule: "hostssl all all 127.0.0.1/32 cert" });
  await signedAsVersion1("client", database.name);
  const env = { PGSSLCERT: file("client.crt"), PGSSLKEY: file("client.key") };
  await fails(/requires a valid client certificate/, {});
  await fails(/requires a valid client certificate/, { sslcertmode: "disable" }, env);
  await openssl("pkey -in client.key -aes128 -passout pass:tea -out locked.key");
  await fails(/decrypt it/, { sslkey: file("locked.key"), sslpassword: "tea" }, env);

  const broker = await startOn(t, url().replace(`:${PASSWORD}`, ""), { env });
  const sessions = `FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = '${database.name}'`;
  await signed("client", `${database.name}/O=renewed`, "basicConstraints=CA:FALSE");
  await cluster.sql("postgres", `SELECT pg_terminate_backend(pid) ${sessions}`);
  await (await broker.connect()).send("/queue/q", "stored");
  await until(async () => (await cluster.sql("postgres", `SELECT bool_and(client_dn ~ 'renewed') ${sessions}`)) === "t");
  await broker.stop();
});

test("the versions of TLS are bounded, and only `prefer` and `allow` go on without it", async () => {
  await serve("server", { settings: ["ssl_max_protocol_version=TLSv1.2"], rule: "host all all 127.0.0.1/32 scram-sha-256" });
  await connects({ sslmode: "require" });
  await fails(/TLS handshake/, { sslmode: "require" }, { PGSSLMINPROTOCOLVERSION: "TLSv1.3" });
  await connects({ ssl_min_protocol_version: "TLSv1.3" });

  await serve("server", { rule: "hostnossl all all 127.0.0.1/32 scram-sha-256" });
  for (const sslmode of ["allow", "prefer"]) await connects({ sslmode });
  await fails(/pg_hba/, {}, { PGSSLMODE: "require" });
  await fails(/channel binding/, { sslmode: "disable" }, { PGCHANNELBINDING: "require" });
});
