/** @import { Context, Message, View } from "../lib/types.js" */
/** @import { Column } from "../parts/table.js" */
import { call, path } from "../lib/api.js";
import { bytes, moment } from "../lib/format.js";
import { badge, button, card, empty, heading, named } from "../parts/basics.js";
import { preview } from "../parts/body.js";
import { confirm } from "../parts/dialog.js";
import { messagePages } from "../parts/messages.js";

/**
 * @param {string} destination
 * @param {string | undefined} key
 */
const askToRemove = (destination, key) =>
  confirm("Remove", key ?? "the entry with no key", "It goes from every watcher's table too.", async () => {
    await call("POST", "messages", { destination, body: "", headers: { "mantou-key": key, "mantou-remove": "true" } });
    return `Removed ${key ?? "the entry"}.`;
  });

/**
 * @param {Context} context
 * @returns {View}
 */
export function topicPage(context) {
  /** @type {Column<Message>[]} */
  const columns = [
    {
      label: "Key",
      cell: ({ headers }) => [
        named(headers["mantou-key"] ?? "–"),
        " ",
        headers["mantou-presence"] === "true" && badge("presence", "blue"),
      ],
    },
    { label: "Body", cell: preview },
    { label: "Size", number: true, cell: ({ size }) => bytes(size) },
    { label: "Sent", wide: true, number: true, cell: ({ timestamp_ms }) => moment(timestamp_ms) },
    {
      label: "",
      number: true,
      cell: ({ headers }) =>
        context.canChange && button("Remove", () => askToRemove(context.name, headers["mantou-key"]), "small"),
    },
  ];
  const nothing = empty("No entries", "A message that is sent here with a key shows until it is replaced or removed.");
  const { results, load } = messagePages(context, path`topics/${context.name}/entries`, columns, nothing);
  return { nodes: [heading(context.name, "The last message with each key, oldest first."), card("Entries", results)], load };
}
