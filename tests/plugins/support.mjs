// Plugins for tests: the built examples, and small ones written in WebAssembly's text format.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import loadWabt from "wabt";
import { repoRoot, startBroker, tempDir } from "../support/index.mjs";

const wabt = await loadWabt();

/** The path of an example that `make plugins` has built. */
export const example = (name) => join(repoRoot, "target/plugins", `${name}.wasm`);

/** Compiles a module into `NAME.wasm`, and returns the path. */
export function assemble(name, text, folder = tempDir()) {
  const path = join(folder, `${name}.wasm`);
  writeFileSync(path, wabt.parseWat(name, text).toBinary({}).buffer);
  return path;
}

const INPUT = 0x20000;
export const DATA = 16;

/** The text of a plugin whose `mantou_check` is `check`, with `data` in its memory at `DATA`. */
export function pluginText({ check = "(i32.const 0)", data = Buffer.alloc(0), version = 1, input = INPUT, more = "" } = {}) {
  return `(module ${more}
    (memory (export "memory") 4)
    (data (i32.const ${DATA}) "${data.toString("hex").replace(/../g, "\\$&")}")
    (func (export "mantou_version") (param i32) (result i32) (i32.const ${version}))
    (func (export "mantou_reserve") (param i32) (result i32) (i32.const ${input}))
    (func (export "mantou_configure") (param i32) (result i32) (i32.const 0))
    (func (export "mantou_check") (param $length i32) (result i32) ${check}))`;
}

const KINDS = { reject: 1, reroute: 2, setHeader: 3, removeHeader: 4, setBody: 5 };

function withLength(content) {
  const length = Buffer.alloc(4);
  length.writeUInt32LE(Buffer.byteLength(content));
  return Buffer.concat([length, Buffer.from(content)]);
}

/** A verdict's bytes, from steps such as `["setHeader", "a", "1"]`. */
export function verdict(...steps) {
  const parts = steps.flatMap(([kind, ...fields]) => [Buffer.of(KINDS[kind] ?? kind), ...fields.map(withLength)]);
  return withLength(Buffer.concat(parts));
}

/** A plugin that gives every message the same verdict. */
export const answering = (name, ...steps) =>
  assemble(name, pluginText({ check: `(i32.const ${DATA})`, data: verdict(...steps) }));

/** The ways to go wrong, each with the body that sets it off, its code, and what the sender is told. */
export const FAULTS = {
  loop: { body: "L", code: "(loop $again (br $again))", told: /time limit/ },
  fill: {
    body: "F",
    code: `(drop (memory.grow (i32.const 100)))
      (loop $again (memory.fill (i32.const 0) (i32.const 1) (i32.const 6000000)) (br $again))`,
    told: /time limit/,
  },
  grow: { body: "G", code: "(loop $again (drop (memory.grow (i32.const 64))) (br $again))", told: /memory limit/ },
  trap: { body: "T", code: "(unreachable)", told: /trapped.*unreachable/ },
  recurse: { body: "R", code: "(call $recurse)", told: /trapped.*stack/ },
  store: { body: "S", code: "(i32.store (i32.const -8) (i32.const 1))", told: /trapped.*out of bounds/ },
  pointer: { body: "P", code: "(return (i32.const -2))", told: /outside its memory/ },
  length: {
    body: "N",
    code: "(i32.store (i32.const 8) (i32.const -1)) (return (i32.const 8))",
    told: /outside its memory/,
  },
  nonsense: { body: "X", code: `(return (i32.const ${DATA}))`, told: /unknown kind 99/ },
};

/** A plugin that goes wrong as the last byte of a body says. An instance that has gone wrong traps ever after. */
export function faulty() {
  const lastByte = `(i32.load8_u offset=${INPUT - 1} (local.get $length))`;
  const cases = Object.values(FAULTS).map(
    ({ body, code }) =>
      `(if (i32.eq ${lastByte} (i32.const ${body.charCodeAt(0)})) (then (global.set $spoiled (i32.const 1)) ${code}))`,
  );
  const check = `(if (global.get $spoiled) (then (unreachable))) ${cases.join("\n")} (i32.const 0)`;
  const more = "(global $spoiled (mut i32) (i32.const 0)) (func $recurse (call $recurse))";
  return assemble("faulty", pluginText({ check, data: verdict([99]), more }));
}

function toml(value) {
  if (typeof value !== "object" || Array.isArray(value)) return JSON.stringify(value);
  return `{ ${assignments(value).join(", ")} }`;
}

const assignments = (table) => Object.entries(table).map(([key, value]) => `${JSON.stringify(key)} = ${toml(value)}`);

/** The `[[plugin]]` tables for objects with their keys. */
export const pluginConfig = (plugins) => plugins.map((plugin) => `[[plugin]]\n${assignments(plugin).join("\n")}\n`).join("");

/** Starts a broker with these plugins and `config`, and connects a client that outlives its errors. */
export async function startWith(t, plugins, { config = "", login = {}, ...options } = {}) {
  const broker = await startBroker({ t, config: `${config}\n${pluginConfig(plugins)}`, ...options });
  return { broker, client: await broker.connect({ errors: "recoverable", ...login }) };
}
