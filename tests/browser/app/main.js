import { Broker } from "mantou";

const broker = await Broker.open({ name: "app" });
await broker.publish("/queue/buns", "steamed");
const bun = await new Promise((resolve) => broker.subscribe("/queue/buns", resolve));
await broker.close();
document.title = bun.text();
