// Java programs with ActiveMQ's own client, as Debian packages it.
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { repoRoot, run, start, tempDir } from "../support/system.mjs";

const CLIENT = ["activemq-client", "geronimo-jms_1.1_spec", "geronimo-j2ee-management-1.1-spec", "hawtbuf"];
const LOGGING = ["slf4j-api", "slf4j-nop", "commons-logging"];
const SPRING = ["jms", "core", "beans", "context", "aop", "transaction", "messaging"].map((part) => `spring3-${part}`);
const JARS = [...CLIENT, ...LOGGING, ...SPRING].map((name) => `/usr/share/java/${name}.jar`);

/** These programs end before the optimizing compiler would pay. */
const SHORT_LIVED = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"];
const QUIET_SPRING = "-Dorg.apache.commons.logging.Log=org.apache.commons.logging.impl.NoOpLog";

/**
 * Compiles the Java files of a folder, and resolves with the class path to run them by.
 * @param {string} folder
 */
export async function compile(folder) {
  assert.deepEqual(JARS.filter((jar) => !existsSync(jar)), [], "jars are missing: run scripts/setup");
  const classes = tempDir();
  const classPath = [classes, ...JARS].join(delimiter);
  const sources = readdirSync(folder).filter((name) => name.endsWith(".java"));
  const flags = [...SHORT_LIVED.map((flag) => `-J${flag}`), "-encoding", "UTF-8", "-proc:none"];
  const { code, stderr } = await run("javac", [...flags, "-cp", classPath, "-d", classes, ...sources], { cwd: folder });
  assert.equal(code, 0, stderr);
  return classPath;
}

/**
 * Starts the JVM of `java/Driver.java`. `call("Class.method", url, ...arguments)` resolves with what that returns, as
 * text, and `scenariosOf("Class")` with the names of its scenarios.
 */
export async function startJava() {
  const classPath = await compile(join(repoRoot, "tests/jms/java"));
  const jvm = start("java", [...SHORT_LIVED, QUIET_SPRING, "-cp", classPath, "Driver"]);
  jvm.stderr.pipe(process.stderr);
  /** @type {{ resolve: (result: string) => void, reject: (error: Error) => void }[]} */
  const calls = [];
  createInterface(jvm.stdout).on("line", (line) => {
    const [id, outcome, result] = line.split(" ").map(decodeURIComponent);
    if (outcome === "ok") calls[Number(id)].resolve(result);
    else calls[Number(id)].reject(new Error(result));
  });
  jvm.on("close", () => calls.forEach(({ reject }) => reject(new Error("the JVM has ended"))));

  /** @type {(name: string, url: string, ...args: (string | number)[]) => Promise<string>} */
  const call = (...words) =>
    new Promise((resolve, reject) => {
      const id = calls.push({ resolve, reject }) - 1;
      jvm.stdin.write(`${[id, ...words].map(encodeURIComponent).join(" ")}\n`);
    });
  /** @param {string} name */
  const scenariosOf = async (name) => (await call(name, "")).split(" ");
  return { call, scenariosOf, stop: () => jvm.stdin.end() };
}
