import { Broker, MantouError, type Status } from "mantou";
import { connect, type Client } from "mantou/client";

const broker = await Broker.open({ upstream: { url: "/ws", passcode: async () => "token", share: ["/queue/orders"] } });
broker.addEventListener("status", ({ detail }) => detail satisfies Status);
broker.addEventListener("error", ({ detail }) => detail instanceof MantouError && detail.retryable);
(await broker.publish("/queue/orders", { buns: 2 })) satisfies string;
for await (const message of await broker.subscribe("/queue/orders")) message.json<{ buns: number }>().buns.toFixed();
// @ts-expect-error: a subscription with a handler is not a stream
for await (const message of await broker.subscribe("/queue/orders", () => {})) void message;

const client: Client = await connect({ url: "/ws", login: "ann", passcode: "secret" });
client.addEventListener("status", ({ detail }) => detail.link === "online");
// @ts-expect-error: a client has no outbox
client.addEventListener("synced", ({ detail }) => detail.id);
