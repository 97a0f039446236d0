/** @import { Context, Subscription, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../lib/api.js";
import { bytes, counted, duration } from "../lib/format.js";
import { amount, badge, button, heading, hint, named, reason } from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { list } from "../parts/table.js";

/** @param {Subscription} subscription */
function removeButton({ id, name, lag }) {
  const loss = `This discards the ${counted(lag, "message")} kept for it, and nothing more will be kept.`;
  const remove = () => call("DELETE", path`subscriptions/${id}`).then(() => `Removed ${name}.`);
  return button("Remove", () => confirm("Remove", name, loss, remove), "small danger");
}

/** @param {Subscription} subscription */
const identity = ({ name, user, client_id, online, stuck }) => [
  named(name),
  hint([user && `user ${user}`, client_id && `client id ${client_id}`].filter(Boolean).join(" · ")),
  online && reason(stuck?.reason),
];

/**
 * @param {Context} context
 * @returns {View}
 */
export function subscriptionsPage(context) {
  /** @type {Column<Subscription>[]} */
  const columns = [
    { label: "Name", sort: "name", cell: identity },
    {
      label: "Topic",
      wide: true,
      sort: "destination",
      cell: ({ destination, selector }) => [destination, hint(selector)],
    },
    {
      label: "State",
      sort: "online",
      cell: ({ online }) => (online ? badge("online", "good") : badge("away", "plain")),
    },
    { label: "Lag", sort: "lag", number: true, cell: ({ lag }) => amount(lag) },
    { label: "Bytes held", sort: "bytes", number: true, cell: (subscription) => bytes(subscription.bytes) },
    { label: "Oldest", sort: "oldest_age_ms", number: true, cell: ({ oldest_age_ms }) => duration(oldest_age_ms) },
    { label: "", number: true, cell: (subscription) => context.canChange && removeButton(subscription) },
  ];
  const { node, load } = list(context, {
    source: "subscriptions",
    noun: "durable subscribers",
    hint: "A client becomes one by subscribing to a topic with a client-id and a durable-subscription-name.",
    columns,
    key: ({ id }) => id,
  });
  return {
    nodes: [heading("Durable subscribers", "A topic's messages are kept for them while they are away."), node],
    load,
  };
}
