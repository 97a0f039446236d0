/** @import { Link, Overview, Plugin, Sample, Totals, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { get, path } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, count, counted, duration, rate } from "../lib/format.js";
import { amount, badge, callout, card, empty, figures, heading, named, queueLink, reason } from "../parts/basics.js";
import { bar, chart, gauge } from "../parts/charts.js";
import { table } from "../parts/table.js";

/** @type {Column<Link>[]} */
const LINK_COLUMNS = [
  { label: "Upstream", cell: ({ name }) => named(name) },
  { label: "State", cell: ({ online }) => (online ? badge("online", "good") : badge("offline", "bad")) },
  { label: "Outbox", number: true, cell: ({ outbox }) => amount(outbox) },
];

/** @type {Column<Plugin>[]} */
const PLUGIN_COLUMNS = [
  { label: "Plugin", cell: ({ name, last_failure }) => [named(name), reason(last_failure)] },
  { label: "Calls", number: true, cell: ({ calls }) => amount(calls) },
  { label: "Rejected", number: true, cell: ({ rejected }) => amount(rejected) },
  { label: "Failed", number: true, cell: ({ failed }) => amount(failed) },
  {
    label: "Mean time",
    number: true,
    cell: ({ calls, seconds }) => (calls ? `${((1e6 * seconds) / calls).toFixed(1)} µs` : "–"),
  },
];

/** @param {Sample[]} samples */
function charts(samples) {
  const times = samples.map(({ time_ms }) => time_ms);
  /** @param {keyof Sample} key */
  const values = (key) => samples.map((sample) => sample[key]);
  const rates = chart(
    "Message rates",
    times,
    [
      { label: "In", tone: "accent", values: values("published") },
      { label: "Out", tone: "blue", values: values("delivered") },
    ],
    rate,
  );
  const backlog = chart(
    "Backlog",
    times,
    [
      { label: "Ready", tone: "accent", values: values("ready") },
      { label: "Unacked", tone: "blue", values: values("unacked") },
    ],
    count,
  );
  return h("div", { class: "split" }, rates, backlog);
}

/** @param {Totals} totals */
function stuckQueues({ stuck, stuck_queues }) {
  const entries = stuck.map((queue) =>
    h(
      "li",
      { "data-key": queue.name },
      h(
        "div",
        { class: "row apart" },
        queueLink(queue.name),
        h("span", { class: "hint" }, `${count(queue.ready)} ready`),
      ),
      reason(queue.stuck?.reason),
    ),
  );
  return card(
    "Not draining",
    stuck.length
      ? h("ul", { class: "entries" }, entries)
      : empty("Nothing is stuck", "A queue that stops draining shows here, with the reason."),
    stuck_queues > stuck.length &&
      h("a", { href: "#/queues?sort=stuck&order=desc" }, `See all ${counted(stuck_queues, "stuck queue")}`),
  );
}

/** @param {Totals} totals */
function diskHolders({ holders }) {
  const most = holders[0]?.bytes ?? 0;
  const entries = holders.map(({ name, durable, bytes: held }) => {
    const link = durable
      ? [named(name, path`#/subscriptions?search=${name}`), " ", badge("durable", "plain")]
      : queueLink(name);
    const line = h("div", { class: "row apart" }, h("span", {}, link), h("span", { class: "hint" }, bytes(held)));
    return h("li", { "data-key": name }, line, bar(held / most));
  });
  return card(
    "Who holds the disk",
    holders.length
      ? h("ul", { class: "entries" }, entries)
      : empty("Nobody", "The queues and durable subscribers that keep the most bytes show here."),
  );
}

/**
 * @param {Totals} totals
 * @param {Sample[]} samples
 */
const dashboard = (totals, samples) => [
  figures([
    ["Queues", count(totals.queues)],
    ["Stuck queues", count(totals.stuck_queues), totals.stuck_queues > 0 && "warn"],
    ["Ready messages", count(totals.ready)],
    ["Durable subscribers", count(totals.durables)],
    ["Connections", count(totals.connections)],
    ["Blocked producers", count(totals.blocked_producers), totals.blocked_producers > 0 && "bad"],
  ]),
  charts(samples),
  h(
    "div",
    { class: "gauges" },
    gauge("Memory", "Messages and indexes", totals.memory),
    gauge("Store", "Persistent messages on disk", totals.store),
    gauge("Temp", "Other messages spilled to disk", totals.temp),
  ),
  h(
    "div",
    { class: "split" },
    stuckQueues(totals),
    diskHolders(totals),
    totals.links.length > 0 &&
      card(
        "Links",
        table(LINK_COLUMNS, totals.links, ({ name }) => name),
      ),
    totals.plugins.length > 0 &&
      card(
        "Plugins",
        table(PLUGIN_COLUMNS, totals.plugins, ({ name }) => name),
      ),
  ),
];

/** @returns {View} */
export function overviewPage() {
  const page = h("div", { class: "stack" });
  async function load() {
    /** @type {[Overview, { items: Sample[] }]} */
    const [{ version, role, uptime_ms, broker }, history] = await Promise.all([get("overview"), get("history")]);
    update(
      page,
      heading("Overview", `Mantou ${version}, up ${duration(uptime_ms)}`, badge(role, broker ? "good" : "warn")),
      broker
        ? dashboard(broker, history.items)
        : callout(
            "Standing by.",
            "This broker takes no clients until it holds the lease and has read its store.",
            "warn",
          ),
    );
  }
  return { nodes: page, load };
}
