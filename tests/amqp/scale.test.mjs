import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { method } from "./client.mjs";
import { assertFields, mantouScenario } from "./scenario.mjs";

/** The time that a process has spent in user mode. Unlike the clock, it does not depend on the machine's other work. */
const cpuMs = ({ pid }) => 10 * readFileSync(`/proc/${pid}/stat`, "utf8").split(" ")[13];

/** Has `count` channels each consume an exclusive queue of its own, and closes them. Returns the broker's CPU time. */
async function comeAndGo(s, count) {
  const before = cpuMs(s.broker);
  const connections = await Promise.all(Array.from({ length: count / 2000 }, () => s.connect()));
  const methods = ["QueueDeclare", "QueueBind", "BasicConsume"];
  const open = (connection) => {
    const channel = connection.unopened();
    const fields = { exchange: "amq.fanout", routingKey: "all", exclusive: true, nowait: true };
    connection.write(Buffer.concat(["ChannelOpen", ...methods].map((name) => method(channel.id, name, fields))));
    return channel;
  };
  // The connections take turns, so that no order of closing is that in which the queues were bound.
  for (let round = 0; round < 20; round++) {
    const last = connections.map((connection) => Array.from({ length: 100 }, () => open(connection)).at(-1));
    await Promise.all(last.map((channel) => channel.reply()));
  }
  await Promise.all(connections.map((connection) => connection.close()));
  return cpuMs(s.broker) - before;
}

mantouScenario("channels and exclusive queues come and go in linear time", {}, async (s) => {
  const [few, many] = [await comeAndGo(s, 10_000), await comeAndGo(s, 40_000)];
  assert.ok(many < 8 * few + 200, `10,000 took ${few} ms, and 40,000 took ${many} ms`);
  s.channel.publish("amq.fanout", "", "", {}, { mandatory: true });
  assertFields(await s.channel.next(), { name: "BasicReturn" });
});
