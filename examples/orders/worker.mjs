// Packs orders: node worker.mjs URL
import amqp from "amqplib";

const connection = await amqp.connect(process.argv[2]);
const channel = await connection.createConfirmChannel();
await channel.assertQueue("orders", { durable: true });
await channel.prefetch(1);

await channel.consume("orders", async (message) => {
  /** @type {{ bun: string, count: number }} */
  const order = JSON.parse(message.content.toString());
  const packed = Buffer.from(JSON.stringify({ ...order, boxes: Math.ceil(order.count / 6) }));
  channel.publish("amq.topic", "orders.packed", packed, { persistent: true, contentType: "application/json" });
  // If the worker dies before the ack, the order comes again.
  await channel.waitForConfirms();
  channel.ack(message);
});
