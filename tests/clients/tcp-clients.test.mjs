// Real clients in other languages. Each script holds the same conversation, and prints what it received.
import assert from "node:assert/strict";
import { join } from "node:path";
import { EVERYWHERE, LIKE_ACTIVEMQ, scenario, scenarios } from "../stomp/scenario.mjs";
import { repoRoot, run } from "../support/index.mjs";

const PYTHON = join(repoRoot, "target/venv/bin/python");

const CLIENTS = [
  ["stomp.py", EVERYWHERE, PYTHON, "stomp_py.py", "Connection"],
  ["stomp.py with STOMP 1.0", EVERYWHERE, PYTHON, "stomp_py.py", "Connection10"],
  ["stomp.py with STOMP 1.2", LIKE_ACTIVEMQ, PYTHON, "stomp_py.py", "Connection12"],
  ["ruby-stomp", EVERYWHERE, "ruby", "ruby_stomp.rb", "default"],
  ["ruby-stomp with STOMP 1.2", EVERYWHERE, "ruby", "ruby_stomp.rb", "1.2"],
  ["php-stomp", LIKE_ACTIVEMQ, "php", "php_stomp.php"],
];

scenarios("over TCP", () => {
  for (const [name, options, interpreter, script, ...variant] of CLIENTS) {
    scenario(`${name} sends, commits, acks and gets a redelivery`, options, async (s) => {
      const { hostname, port } = new URL(s.broker.tcpUrl);
      const { code, stdout, stderr } = await run(interpreter, [
        join(import.meta.dirname, script),
        hostname,
        port,
        s.id,
        ...variant,
      ]);
      assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
      const expected = {
        first: "饅頭 🥟",
        note: "at 12:30",
        second: "committed",
        again: ["committed", "true"],
        heard: "news",
      };
      assert.deepEqual(JSON.parse(stdout), expected);
    });
  }
});
