// Tomcat's WebSocket client, which Spring Boot applications have by default. It takes no message over 8 kB.
import assert from "node:assert/strict";
import { join } from "node:path";
import { LIKE_RABBITMQ, scenario } from "../stomp/scenario.mjs";
import { numbers, run } from "../support/index.mjs";

const JARS = ["core", "websocket"].map((part) => `/usr/share/java/tomcat10-embed-${part}.jar`);
const CLASS_PATH = process.env.TOMCAT_CLASSPATH ?? JARS.join(":");

scenario("Tomcat's client, with its defaults, drains a backlog of 10,000", LIKE_RABBITMQ, async (s) => {
  const bodies = numbers(10_000);
  await s.send(s.queue, bodies);
  const program = ["-XX:TieredStopAtLevel=1", "-cp", CLASS_PATH, join(import.meta.dirname, "TomcatDrain.java")];
  const { code, stdout, stderr } = await run("java", [...program, s.broker.wsUrl, s.queue, String(bodies.length)]);
  assert.equal(code, 0, stderr);
  assert.deepEqual(stdout.split("\n"), [...bodies, "closed with 1000"]);
  assert.deepEqual(await s.drain(s.queue), []);
});
