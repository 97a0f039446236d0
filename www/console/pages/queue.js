/** @import { Affected, Consumer, Context, QueueDetail, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, get, path } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, counted, duration, rate } from "../lib/format.js";
import { Rates } from "../lib/rates.js";
import { button, callout, card, empty, facts, figures, flagBadges, heading, hint, named } from "../parts/basics.js";
import { ask, confirm, perform } from "../parts/dialog.js";
import { messageBrowser } from "../parts/messages.js";
import { table } from "../parts/table.js";
import { queueState } from "./queues.js";

/** @type {Column<Consumer>[]} */
const CONSUMER_COLUMNS = [
  { label: "Connection", cell: ({ connection, selector }) => [named(connection), hint(selector)] },
  {
    label: "Subscription",
    wide: true,
    cell: ({ subscription, priority }) => [subscription, hint(priority ? `priority ${priority}` : null)],
  },
  {
    label: "Unacked",
    wide: true,
    number: true,
    cell: ({ unacked, prefetch }) => `${count(unacked)} of ${count(prefetch)}`,
  },
];

/** @param {string} name */
const askToSendBack = (name) =>
  ask({
    title: "Send dead letters back?",
    content: h("p", {}, `Each dead letter in ${name} returns to where it came from. Other messages stay.`),
    verb: "Send back",
    async action() {
      /** @type {Affected & { refused: number, reason: string | null }} */
      const { messages, refused, reason } = await call("POST", path`queues/${name}/retry`);
      const outcome = `Sent ${counted(messages, "message")} back.`;
      if (refused) throw new Error(`${outcome} ${count(refused)} could not go: ${reason}`);
      return outcome;
    },
  });

/**
 * @param {QueueDetail} queue
 * @param {boolean} hasDeadLetters
 */
function actions({ name, paused, ready, unacked }, hasDeadLetters) {
  const address = path`queues/${name}`;
  const togglePause = async () => {
    await call("POST", `${address}/${paused ? "resume" : "pause"}`);
    return `${paused ? "Resumed" : "Paused"} ${name}.`;
  };
  const purge = async () => {
    /** @type {Affected} */
    const { messages } = await call("POST", `${address}/purge`);
    return `Purged ${counted(messages, "message")}.`;
  };
  const remove = async () => {
    await call("DELETE", address);
    location.hash = "#/queues";
    return `Deleted ${name}.`;
  };
  const loss = `This discards ${counted(ready + unacked, "message")}, and cannot be undone.`;
  return [
    h("a", { class: "button", href: path`#/send?destination=${name}` }, "Send here"),
    button(paused ? "Resume" : "Pause", () => perform(togglePause)),
    button("Purge", () => confirm("Purge", name, loss, purge), "danger"),
    button("Delete", () => confirm("Delete", name, `${loss} Its consumers are disconnected.`, remove), "danger"),
    hasDeadLetters && button("Send all back", () => askToSendBack(name), "primary"),
  ];
}

/**
 * @param {QueueDetail} queue
 * @param {number | undefined} acksPerSecond
 */
const summary = (queue, acksPerSecond) => [
  queue.stuck && callout("Not draining.", queue.stuck.reason, "warn"),
  figures([
    ["Ready", count(queue.ready)],
    ["Unacked", count(queue.unacked)],
    ["Consumers", count(queue.consumers)],
    ["Draining at", acksPerSecond === undefined ? "–" : rate(acksPerSecond)],
    ["Size", bytes(queue.bytes)],
    ["Oldest", duration(queue.oldest_age_ms)],
  ]),
];

/** @param {QueueDetail} queue */
function details({ attached, settings, bindings }) {
  /** @type {Parameters<typeof facts>[0]} */
  const pairs = [];
  for (const [key, value] of Object.entries(settings)) if (value !== null) pairs.push([key, String(value)]);
  for (const { exchange, key } of bindings) {
    pairs.push(["bound to", [named(exchange, path`#/exchanges/${exchange}`), key && ` with key ${key}`]]);
  }
  const consumers = attached.length
    ? table(CONSUMER_COLUMNS, attached, ({ connection, subscription }) => `${connection} ${subscription}`)
    : empty("No consumers", "Messages wait here until a client subscribes.");
  return [
    card("Consumers", consumers),
    card("Settings", pairs.length ? facts(pairs) : empty("All defaults", "No policy, argument or binding applies.")),
  ];
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function queuePage(context) {
  const back = () => h("a", { href: "#/queues" }, "← All queues");
  const top = h("div", { class: "stack" }, heading(context.name, back()));
  const middle = h("div", { class: "split" });
  const rates = new Rates();
  const messages = messageBrowser(context);
  async function load() {
    /** @type {[QueueDetail, boolean]} */
    const [queue, hasDeadLetters] = await Promise.all([get(path`queues/${context.name}`), messages.load()]);
    const about = [back(), "\u2003", queueState(queue), flagBadges(queue, ["transient", "exclusive", "auto_delete"])];
    update(
      top,
      heading(queue.name, about, context.canChange && actions(queue, hasDeadLetters)),
      summary(queue, rates.of("acked", queue.acked)),
    );
    update(middle, details(queue));
  }
  return { nodes: [top, middle, card("Messages", messages.results)], load };
}
