// RabbitMQ's clients, unmodified and with their default settings.
import assert from "node:assert/strict";
import { join } from "node:path";
import { repoRoot, run } from "../support/index.mjs";
import { scenario, scenarios } from "./scenario.mjs";

const PYTHON = join(repoRoot, "target/venv/bin/python");
const JARS = ["amqp-client", "slf4j-api", "slf4j-nop"].map((name) => `/usr/share/java/${name}.jar`).join(":");
const cwd = join(import.meta.dirname, "clients");

const CLIENTS = {
  "RabbitMQ's Java client": ["java", "-XX:TieredStopAtLevel=1", "-cp", JARS, "Tutorials.java"],
  pika: [PYTHON, "tutorials_pika.py"],
  "aio-pika": [PYTHON, "tutorials_aio_pika.py"],
  amqplib: [process.execPath, "tutorials_amqplib.mjs"],
  bunny: ["ruby", "tutorials_bunny.rb"],
  "php-amqplib": ["php", "tutorials_php_amqplib.php"],
};

scenarios("real clients", () => {
  for (const [name, [command, ...args]] of Object.entries(CLIENTS)) {
    scenario(`${name} goes through the six tutorials`, async (s) => {
      const { code, stdout, stderr } = await run(command, [...args, s.broker.amqpPort, s.id], { cwd });
      assert.equal(code, 0, stdout + stderr);
      assert.deepEqual(JSON.parse(stdout), {
        hello: ["Hello 饅頭"],
        work: ["a", "b", "c"],
        fanout: ["info", "error"],
        direct: ["error"],
        topic: ["kern.critical"],
        rpc: ["c1", "42"],
        missing: 404,
      });
      assert.deepEqual(await s.counts(`${s.id}.tasks`), [0, 0]);
    });
  }

  scenario("a Celery app has results, retries, countdowns and remote control", async (s) => {
    const options = { cwd, env: { BROKER_URL: `amqp://127.0.0.1:${s.broker.amqpPort}`, QUEUE: s.id } };
    const worker = `-m celery --app celery_app worker --concurrency 1 --hostname ${s.id}@test`.split(" ");
    const ends = await Promise.all([run(PYTHON, ["celery_app.py"], options), run(PYTHON, worker, options)]);
    for (const { code, stderr } of ends) assert.equal(code, 0, stderr);
    const expected = { sum: 5, retries: 2, waited: true, failure: "ValueError('no tea')", ping: { ok: "pong" } };
    assert.deepEqual(JSON.parse(ends[0].stdout), expected);
  });
});
