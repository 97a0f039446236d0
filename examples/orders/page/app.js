import { Broker } from "./mantou/mantou.js";

const upstream = { url: `ws://${location.host}/ws`, share: ["/queue/orders", "/topic/orders.packed"] };
const broker = await Broker.open({ name: "orders", upstream });
const [online, status, form, list] = ["[type=checkbox]", "output", "form", "ul"].map((it) => document.querySelector(it));

broker.addEventListener("status", ({ detail }) => (status.value = `${detail.link}, ${detail.outbox} to send`));
online.addEventListener("change", () => broker.setLinkEnabled(online.checked));

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const order = { bun: form.bun.value, count: 1 };
  form.reset();
  await broker.publish("/queue/orders", order);
});

/** @param {import("./mantou/mantou.js").Message} message */
function showPacked(message) {
  const { count, bun, boxes } = message.json();
  list.append(Object.assign(document.createElement("li"), { textContent: `${count} ${bun} in ${boxes}` }));
}
const packed = await broker.subscribe("/topic/orders.packed", showPacked, { durable: "packed" });
form.querySelector("button").disabled = false;

// The server collects for this page from the moment that it first hears of the subscription.
await packed.mirrored;
document.title = "Orders, in sync";
