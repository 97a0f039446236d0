/** @import { Binding, Context, Exchange, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { amount, badge, button, choice, field, heading, named, queueLink } from "../parts/basics.js";
import { ask, confirm } from "../parts/dialog.js";
import { list } from "../parts/table.js";

function askForExchange() {
  const name = h("input", { required: true, placeholder: "events" });
  const kind = choice(["direct", "fanout", "topic"]);
  ask({
    title: "New exchange",
    content: [
      field("Name", name),
      field("Kind", kind, "Direct compares keys, topic matches patterns, fanout ignores them."),
    ],
    verb: "Declare",
    action: () =>
      call("PUT", path`exchanges/${name.value}`, { kind: kind.value }).then(() => `Declared ${name.value}.`),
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
    { label: "Exchange", sort: "name", cell: ({ name }) => named(name, path`#/exchanges/${name}`) },
    {
      label: "Kind",
      wide: true,
      sort: "kind",
      cell: ({ kind, builtin }) => [kind, " ", builtin && badge("built in", "plain")],
    },
    { label: "Bindings", sort: "bindings", number: true, cell: ({ bindings }) => amount(bindings) },
    { label: "", number: true, cell: (exchange) => context.canChange && !exchange.builtin && deleteButton(exchange) },
  ];
  const hint = "Declare one here or in the config file.";
  const { node, load } = list(context, {
    source: "exchanges",
    noun: "exchanges",
    hint,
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
function unbindButton({ exchange, queue, key }) {
  const address = path`exchanges/${exchange}/bindings?queue=${queue}&key=${key}`;
  const unbind = () => call("DELETE", address).then(() => `Unbound ${queue}.`);
  const consequence = "It keeps its messages, and gets no more through this binding.";
  return button("Unbind", () => confirm("Unbind", queue, consequence, unbind), "small danger");
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function exchangePage(context) {
  const { name, canChange } = context;
  /** @type {Column<Binding>[]} */
  const columns = [
    { label: "Queue", sort: "queue", cell: ({ queue }) => queueLink(queue) },
    { label: "Binding key", wide: true, sort: "key", cell: ({ key }) => h("code", {}, key) },
    { label: "", number: true, cell: (binding) => canChange && unbindButton(binding) },
  ];
  const { node, load } = list(context, {
    source: path`exchanges/${name}/bindings`,
    noun: "bindings",
    hint: "A binding copies the messages whose key matches to a queue.",
    columns,
    key: ({ queue, key }) => JSON.stringify([queue, key]),
  });
  const bind = canChange && button("Bind a queue", () => askForBinding(name), "primary");
  return { nodes: [heading(name, h("a", { href: "#/exchanges" }, "← All exchanges"), bind), node], load };
}
