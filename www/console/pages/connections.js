/** @import { Connection, Context, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../lib/api.js";
import { duration } from "../lib/format.js";
import { amount, badge, button, heading, named, reason } from "../parts/basics.js";
import { confirm } from "../parts/dialog.js";
import { list } from "../parts/table.js";

/** @param {Connection} connection */
function closeButton({ id, peer }) {
  const consequence = "The client gets an ERROR, and may connect again. Its unacked messages go to other consumers.";
  const close = () => call("DELETE", path`connections/${id}`).then(() => `Closed ${peer}.`);
  return button("Close", () => confirm("Close", peer, consequence, close), "small danger");
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function connectionsPage(context) {
  /** @type {Column<Connection>[]} */
  const columns = [
    { label: "Peer", sort: "peer", cell: ({ peer, blocked }) => [named(peer), reason(blocked)] },
    { label: "User", sort: "user", cell: ({ user }) => user || "–" },
    { label: "Client id", wide: true, sort: "client_id", cell: ({ client_id }) => client_id ?? "–" },
    { label: "State", cell: ({ blocked }) => (blocked ? badge("blocked", "bad") : badge("open", "good")) },
    {
      label: "Subscriptions",
      wide: true,
      sort: "subscriptions",
      number: true,
      cell: ({ subscriptions }) => amount(subscriptions),
    },
    { label: "Unacked", sort: "unacked", number: true, cell: ({ unacked }) => amount(unacked) },
    { label: "Age", sort: "age_ms", number: true, cell: ({ age_ms }) => duration(age_ms) },
    { label: "", number: true, cell: (connection) => context.canChange && closeButton(connection) },
  ];
  const hint = "Clients show here for as long as they are connected.";
  const { node, load } = list(context, {
    source: "connections",
    noun: "connections",
    hint,
    columns,
    key: ({ id }) => id,
  });
  return { nodes: [heading("Connections", "The clients of every protocol."), node], load };
}
