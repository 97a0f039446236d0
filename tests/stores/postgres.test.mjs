// One broker on PostgreSQL, while the database and the way to it misbehave.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { chmodSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { freePort, mantou, numbers, startProxy, tempDir, until } from "../support/index.mjs";
import { drain, drainTexts, serving, startOn, startStandby } from "./brokers.mjs";
import { PASSWORD, refusal, startPostgres } from "./postgres.mjs";

let cluster;
before(async () => (cluster = await startPostgres()));
after(() => cluster.stop());

test("a backlog larger than memory outlives the broker, and the tables shrink once it is drained", async (t) => {
  const database = await cluster.database();
  const config = '[limits]\nmemory = "4 MiB"\nsegment = "1 MiB"';
  const broker = await startOn(t, database.url, { config });
  const bodies = Array.from({ length: 400 }, () => randomBytes(50_000));
  await (await broker.connect()).sendAll("/queue/big", bodies);
  assert.ok((await database.tableBytes()) > 20e6);

  await broker.restart();
  const bodiesBack = (await drain(broker, "/queue/big")).map((message) => message.body);
  assert.ok(Buffer.concat(bodiesBack).equals(Buffer.concat(bodies)));
  await until(async () => (await database.tableBytes()) < 4e6, "the tables to shrink");
});

test("non-persistent messages spill to the local disk, not to the database", async (t) => {
  const database = await cluster.database();
  const broker = await startOn(t, database.url, { config: '[limits]\nmemory = "4 MiB"' });
  const bodies = numbers(400).map((number) => number.padEnd(50_000));
  await (await broker.connect()).sendAll("/queue/light", bodies, { persistent: false });
  assert.ok((await database.tableBytes()) < 4e6);
  assert.deepEqual(await drainTexts(broker, "/queue/light"), bodies);
});

test("a crash of PostgreSQL under load loses and doubles nothing, even with synchronous_commit off", async (t) => {
  // The WAL writer is held back, so that only a commit that asks for it reaches the disk.
  const crashing = await startPostgres({ settings: ["synchronous_commit=off", "wal_writer_delay=10s"] });
  t.after(() => crashing.stop());
  const broker = await startOn(t, (await crashing.database()).url);
  const client = await broker.connect();
  let sent = 0;
  let crashes = 0;
  const load = (async () => {
    while (crashes < 3) await client.sendAll("/queue/q", numbers(10, (sent += 10) - 10));
  })();
  for (const signal of ["SIGQUIT", "SIGINT", "SIGQUIT"]) {
    const before = sent;
    await until(() => sent > before + 200, "more receipts");
    await crashing.stop(signal);
    await crashing.start();
    crashes++;
  }
  await load;
  await broker.restart();
  assert.deepEqual(await drainTexts(broker, "/queue/q"), numbers(sent));
});

describe("a connection that is cut in mid-commit loses and doubles nothing", () => {
  const SYNC_BYTES = 5;
  // Each gets the statement that the broker was sending. What it returns runs after the broker has had its answer.
  const fates = {
    "when the commit never arrived": () => {},
    "when only the answer was lost": (server, bytes) => void server.end(bytes),
    "when the transaction is left open": (server, bytes) => void server.write(bytes.subarray(0, -SYNC_BYTES)),
    "when the commit arrives late": (server, bytes) => () => new Promise((done) => server.end(bytes).on("close", done)),
  };
  for (const [name, fate] of Object.entries(fates)) {
    test(name, async (t) => {
      const proxy = await startProxy(t, cluster.port);
      const broker = await startOn(t, (await cluster.database()).urlWith({ port: proxy.port, lease: "30s" }));
      const client = await broker.connect();
      await client.send("/queue/q", "before");
      let later;
      proxy.intercept = (bytes, fromBroker, server) => {
        if (!bytes.includes("in doubt")) return false;
        proxy.intercept = () => false;
        Object.assign(fromBroker, { keepServer: true }).destroy();
        later = fate(server.unpipe().resume(), bytes);
        return true;
      };
      await client.send("/queue/q", "in doubt");
      await later?.();
      await client.send("/queue/q", "after");
      assert.match(broker.logs, /a write is in doubt/);
      await broker.restart();
      assert.deepEqual(await drainTexts(broker, "/queue/q"), ["before", "in doubt", "after"]);
    });
  }
});

test("a full disk refuses new messages, lets acks through, and heals", async (t) => {
  const database = await cluster.database();
  const broker = await startOn(t, database.url, { config: '[limits]\nproducer-wait = "1s"' });
  const client = await broker.connect({ errors: "recoverable" });
  await client.sendAll("/queue/q", ["acked", "kept"]);
  // There is room for small writes only, in the files that exist and in those to come, and none for the ballast.
  await database.sql(`
    CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      IF length(NEW.bytes) > 4000 THEN RAISE disk_full; END IF;
      RETURN NEW;
    END $$;
    CREATE FUNCTION fill_disk() RETURNS event_trigger LANGUAGE plpgsql AS $$ DECLARE name text; BEGIN
      IF TG_TAG = 'CREATE TABLE AS' THEN RAISE disk_full; END IF;
      FOR name IN SELECT relname FROM pg_class WHERE relname ~ '^mantou_file_[0-9]+$' LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER t BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION full_disk()', name);
      END LOOP;
    END $$;
    CREATE EVENT TRIGGER fill ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS')
      EXECUTE FUNCTION fill_disk();
    CREATE TABLE first ()`);

  await assert.rejects(client.send("/queue/q", "x".repeat(20_000)), /disk is full/);
  const consumer = await broker.connect();
  const subscription = await consumer.subscribe("/queue/q", { ack: "client-individual" });
  await consumer.ack(await subscription.next());
  await consumer.disconnect();

  await database.sql("DROP FUNCTION fill_disk, full_disk CASCADE");
  await until(() => client.send("/queue/q", "healed").catch(() => false), "the store to take messages again");
  await broker.restart();
  assert.deepEqual(await drainTexts(broker, "/queue/q"), ["kept", "healed"]);
});

test("a mistake gets one clear line, without the password", async (t) => {
  const { name, url, urlWith, sql } = await cluster.database();
  const env = { MANTOU_LOG_LEVEL: "trace" };
  assert.match(await refusal(t, url.replace(PASSWORD, "hunter2"), { env }), /password authentication failed/);
  assert.match(await refusal(t, url.replace(`/${name}?`, "/absent?")), /database "absent" does not exist/);
  assert.match(await refusal(t, urlWith({ port: await freePort() })), /127\.0\.0\.1.*Connection refused/);
  assert.match(await refusal(t, urlWith({ port: "many" })), /URL is wrong.*port/);
  assert.match(await refusal(t, url.replace(PASSWORD, "a@hunter2")), /%40/);
  assert.match(await refusal(t, url.replace("postgres:", "postgress:")), /postgres:\/\//);
  assert.match(await refusal(t, urlWith({ sslmode: "require" })), /does not support TLS/);
  await sql(`ALTER DATABASE ${name} OWNER TO postgres`, "REVOKE CREATE ON SCHEMA public FROM PUBLIC");
  assert.match(await refusal(t, url), /permission denied for schema public/);
});

test("a newer schema is refused by name", async (t) => {
  const database = await cluster.database();
  await (await startOn(t, database.url)).stop();
  await database.sql("UPDATE mantou_schema SET version = 7");
  assert.match(await refusal(t, database.url), /schema has version 7, which is newer/);
});

test("libpq's variables and password file fill in what the URL leaves out", async (t) => {
  const { name, sql } = await cluster.database();
  await sql(`CREATE SCHEMA shop AUTHORIZATION ${name}`);
  const place = { PGHOST: "127.0.0.1", PGPORT: cluster.port, PGUSER: name, PGDATABASE: name };
  const env = { ...place, PGPASSWORD: PASSWORD, PGOPTIONS: "-c search_path=shop", PGAPPNAME: "till" };
  const broker = await startOn(t, "postgres://?lease=30s", { env });
  await (await broker.connect()).send("/queue/q", "stored");
  assert.equal(await sql(`SELECT DISTINCT application_name FROM pg_stat_activity WHERE usename = '${name}'`), "till");
  assert.equal(await sql("SELECT schemaname FROM pg_tables WHERE tablename = 'mantou_lease'"), "shop");
  await broker.stop();
  assert.match(await refusal(t, "postgres://", { env: { ...env, PGPASSWORD: "hunter2" } }), /password authentication failed/);

  const HOME = tempDir();
  writeFileSync(join(HOME, ".pgpass"), `*:1:*:*:hunter2\n127.0.0.1:${cluster.port}:*:${name}:${PASSWORD}\n`, { mode: 0o600 });
  const check = () => mantou(["store", "check", "--store", "postgres://"], { env: { ...env, PGPASSWORD: "", HOME } });
  assert.match((await check()).stdout, /is sound/);
  chmodSync(join(HOME, ".pgpass"), 0o644);
  assert.match((await check()).stderr, /password missing/);
});

test("a store that is made later, in a schema with the role's name, does not take the running broker's place", async (t) => {
  const { name, url, urlWith, sql } = await cluster.database();
  const inSchema = (schema) => urlWith({ lease: "30s", options: `-csearch_path=${schema}` });
  const config = '[limits]\nsegment = "64 KiB"';
  const first = await startOn(t, url, { config });
  const standby = await startStandby(t, url);
  const client = await first.connect();
  await client.send("/queue/q", "first's");

  await sql(`CREATE SCHEMA AUTHORIZATION ${name}`);
  const filler = numbers(5).map((number) => number.padEnd(50_000));
  for (const body of filler) await client.send("/queue/filler", body);
  assert.equal(await sql(`SELECT count(*) FROM pg_tables WHERE schemaname = '${name}'`), "0");
  const second = await startOn(t, inSchema(name));
  await (await second.connect()).send("/queue/q", "second's");

  await sql(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '${name}'`);
  await client.send("/queue/q", "after the cut");
  assert.doesNotMatch(first.logs, /lost the lease/);
  await first.stop();
  assert.doesNotMatch(first.logs, /cannot hand the lease over/);
  await serving(standby);
  assert.deepEqual(await drainTexts(standby, "/queue/q"), ["first's", "after the cut"]);
  await standby.stop();

  assert.match(await refusal(t, url), new RegExp(`${name} and public each hold a store.*search_path`));
  assert.deepEqual(await drainTexts(await startOn(t, inSchema("public")), "/queue/filler"), filler);
  assert.deepEqual(await drainTexts(second, "/queue/q"), ["second's"]);
  assert.match(await refusal(t, inSchema("absent")), /no schema on the search path/);
});

test("files that release 0.1.0 made in the role's schema, beside a store in `public`, are found", async (t) => {
  const { name, url, sql } = await cluster.database();
  const broker = await startOn(t, url);
  await (await broker.connect()).send("/queue/q", "kept");
  await broker.stop();
  await sql(`CREATE SCHEMA AUTHORIZATION ${name}`, `ALTER TABLE mantou_file_1 SET SCHEMA ${name}`);
  await broker.start();
  assert.deepEqual(await drainTexts(broker, "/queue/q"), ["kept"]);
});

test("finished segments go to the archive, and can be replayed", async (t) => {
  const archive = tempDir();
  const config = `archive = ${JSON.stringify(archive)}\n[limits]\nsegment = "64 KiB"`;
  const broker = await startOn(t, (await cluster.database()).url, { config });
  const client = await broker.connect();
  await client.send("/queue/q", "archived");
  assert.deepEqual(await drainTexts(broker, "/queue/q"), ["archived"]);
  await client.subscribe("/queue/filler");
  await until(() => client.send("/queue/filler", "x".repeat(30_000)).then(() => readdirSync(archive).length > 0));
  assert.equal((await mantou(["replay", archive, "--url", broker.tcpUrl, "-d", "/queue/q"])).code, 0);
  assert.deepEqual(await drainTexts(broker, "/queue/q"), ["archived"]);
});
