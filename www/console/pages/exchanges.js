/** @import { Binding, Context, Exchange, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { amount, badge, button, choice, field, flagBadges, heading, hint, named, queueLink } from "../parts/basics.js";
import { ask, confirm } from "../parts/dialog.js";
import { list } from "../parts/table.js";

/** @param {string} name */
const exchangeLink = (name) => named(name, path`#/exchanges/${name}`);

function askForExchange() {
  const name = h("input", { required: true, placeholder: "events" });
  const kind = choice(["direct", "fanout", "topic", "headers"]);
  const alternate = h("input");
  ask({
    title: "New exchange",
    content: [
      field("Name", name),
      field("Kind", kind, "Direct compares keys, topic matches patterns, fanout and headers ignore them."),
      field("Alternate exchange", alternate, "It gets what no binding takes."),
    ],
    verb: "Declare",
    async action() {
      await call("PUT", path`exchanges/${name.value}`, { kind: kind.value, alternate: alternate.value || null });
      return `Declared ${name.value}.`;
    },
  });
}

/** @param {Exchange} exchange */
function deleteButton({ name, bindings }) {
  const loss = `This also removes its ${counted(bindings, "binding")}. Queues and their messages stay.`;
  const remove = () => call("DELETE", path`exchanges/${name}`).then(() => `Deleted ${name}.`);
  return button("Delete", () => confirm("Delete", name, loss, remove), "small danger");
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function exchangesPage(context) {
  /** @type {Column<Exchange>[]} */
  const columns = [
    {
      label: "Exchange",
      sort: "name",
      cell: ({ name, alternate }) => [exchangeLink(name), hint(alternate && `else to ${alternate}`)],
    },
    {
      label: "Kind",
      wide: true,
      sort: "kind",
      cell: (exchange) => [
        exchange.kind,
        " ",
        exchange.builtin && badge("built in", "plain"),
        flagBadges(exchange, ["delayed", "internal", "transient", "auto_delete"]),
      ],
    },
    { label: "Bindings", sort: "bindings", number: true, cell: ({ bindings }) => amount(bindings) },
    { label: "", number: true, cell: (exchange) => context.canChange && !exchange.builtin && deleteButton(exchange) },
  ];
  const { node, load } = list(context, {
    source: "exchanges",
    noun: "exchanges",
    hint: "Declare one here or in the config file.",
    columns,
    key: ({ name }) => name,
  });
  const create = context.canChange && button("New exchange", askForExchange, "primary");
  return {
    nodes: [heading("Exchanges", "They route what is sent to /exchange/NAME/KEY, by its key.", create), node],
    load,
  };
}

/** @param {string} exchange */
function askForBinding(exchange) {
  const queue = h("input", { required: true, placeholder: "/queue/orders" });
  const key = h("input");
  ask({
    title: `Bind a queue to ${exchange}`,
    content: [field("Queue", queue, "It is created if it does not exist."), field("Binding key", key)],
    verb: "Bind",
    async action() {
      await call("POST", path`exchanges/${exchange}/bindings`, { queue: queue.value, key: key.value });
      return `Bound ${queue.value}.`;
    },
  });
}

/** @param {Binding} binding */
function unbindButton({ exchange, queue, to_exchange, key, headers, match_any = false }) {
  const target = queue ?? to_exchange ?? "";
  const query = new URLSearchParams({ [queue ? "queue" : "to_exchange"]: target, key, match_any: `${match_any}` });
  if (headers) query.set("headers", JSON.stringify(headers));
  const unbind = () =>
    call("DELETE", `${path`exchanges/${exchange}/bindings`}?${query}`).then(() => `Unbound ${target}.`);
  const consequence = "It keeps its messages, and gets no more through this binding.";
  return button("Unbind", () => confirm("Unbind", target, consequence, unbind), "small danger");
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function exchangePage(context) {
  const { name, canChange } = context;
  /** @type {Column<Binding>[]} */
  const columns = [
    {
      label: "Leads to",
      sort: "queue",
      cell: ({ queue, to_exchange = "" }) =>
        queue ? queueLink(queue) : [exchangeLink(to_exchange), hint("an exchange")],
    },
    {
      label: "Binding key",
      wide: true,
      sort: "key",
      cell: ({ key, headers, match_any }) => [
        h("code", {}, key),
        hint(headers ? `${match_any ? "any" : "all"} of ${JSON.stringify(headers)}` : null),
      ],
    },
    { label: "", number: true, cell: (binding) => canChange && unbindButton(binding) },
  ];
  const { node, load } = list(context, {
    source: path`exchanges/${name}/bindings`,
    noun: "bindings",
    hint: "A binding copies the messages whose key matches to a queue.",
    columns,
    key: (binding) => JSON.stringify(binding),
  });
  const bind = canChange && button("Bind a queue", () => askForBinding(name), "primary");
  return { nodes: [heading(name, h("a", { href: "#/exchanges" }, "← All exchanges"), bind), node], load };
}
