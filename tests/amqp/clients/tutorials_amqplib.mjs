// RabbitMQ's six tutorials, a confirm and an error, with amqplib.
import amqp from "amqplib";

const [port, prefix] = process.argv.slice(2);
const connection = await amqp.connect(`amqp://127.0.0.1:${port}`);
const channel = await connection.createConfirmChannel();

/** @type {(queue: string, count: number) => Promise<import("amqplib").Message[]>} */
const receive = (queue, count) =>
  new Promise((resolve) => {
    const messages = [];
    channel.consume(queue, (message) => {
      channel.ack(message);
      if (messages.push(message) === count) resolve(messages);
    });
  });

/** @type {(queue: string, count: number) => Promise<string[]>} */
const bodies = async (queue, count) => (await receive(queue, count)).map((message) => String(message.content));

/** @type {(type: string, bindingKey: string, keys: string[], count: number) => Promise<string[]>} */
async function route(type, bindingKey, keys, count) {
  const { exchange } = await channel.assertExchange(`${prefix}.${type}`, type, { durable: false });
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.bindQueue(queue, exchange, bindingKey);
  for (const key of keys) channel.publish(exchange, key, Buffer.from(key));
  return bodies(queue, count);
}

async function hello() {
  const { queue } = await channel.assertQueue(`${prefix}.hello`, { durable: false });
  channel.sendToQueue(queue, Buffer.from("Hello 饅頭"));
  return bodies(queue, 1);
}

async function work() {
  const { queue } = await channel.assertQueue(`${prefix}.tasks`);
  for (const task of "abc") channel.sendToQueue(queue, Buffer.from(task), { persistent: true });
  await channel.waitForConfirms();
  await channel.prefetch(1);
  return bodies(queue, 3);
}

async function rpc() {
  const { queue } = await channel.assertQueue(`${prefix}.rpc`, { durable: false });
  const { queue: replyTo } = await channel.assertQueue("", { exclusive: true });
  channel.sendToQueue(queue, Buffer.from("21"), { replyTo, correlationId: "c1" });
  const [{ properties, content }] = await receive(queue, 1);
  channel.sendToQueue(properties.replyTo, Buffer.from(`${2 * content}`), { correlationId: properties.correlationId });
  const [reply] = await receive(replyTo, 1);
  return [reply.properties.correlationId, String(reply.content)];
}

async function missing() {
  const doomed = (await connection.createChannel()).on("error", () => {});
  return doomed.checkQueue(`${prefix}.missing`).catch((error) => error.code);
}

const results = {
  missing: await missing(),
  hello: await hello(),
  work: await work(),
  fanout: await route("fanout", "", ["info", "error"], 2),
  direct: await route("direct", "error", ["info", "error"], 1),
  topic: await route("topic", "*.critical", ["kern.info", "kern.critical"], 1),
  rpc: await rpc(),
};
await connection.close();
console.log(JSON.stringify(results));
