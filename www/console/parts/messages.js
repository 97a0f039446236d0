// Pages through a queue's messages without consuming them, and acts on one.

/** @import { Context, Message } from "../lib/types.js" */
/** @import { Column } from "./table.js" */
import { call, get, path } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { bytes, counted, moment } from "../lib/format.js";
import { badge, button, empty, facts, field, hint, reason } from "./basics.js";
import { bodyViewer, preview } from "./body.js";
import { ask, confirm, openDialog, perform } from "./dialog.js";
import { pager, table } from "./table.js";

const PAGE_SIZE = 20;

/**
 * @param {string} address
 * @param {number} sequence
 */
function askToMove(address, sequence) {
  const queue = h("input", { required: true, placeholder: "/queue/elsewhere" });
  ask({
    title: `Move message ${sequence}`,
    content: field("To queue", queue),
    verb: "Move",
    async action() {
      await call("POST", `${address}/move`, { destination: queue.value });
      return `Moved message ${sequence} to ${queue.value}.`;
    },
  });
}

/**
 * What may be done with a message, by label.
 * @param {string} address
 * @param {Message} message
 */
function actionsOn(address, { sequence, origin }) {
  const sendBack = () =>
    perform(() => call("POST", `${address}/retry`).then(() => `Sent message ${sequence} back to ${origin}.`));
  const remove = () =>
    confirm("Delete", `message ${sequence}`, "No consumer will get it. This cannot be undone.", async () => {
      await call("DELETE", address);
      return `Deleted message ${sequence}.`;
    });
  return { ...(origin && { "Send back": sendBack }), Move: () => askToMove(address, sequence), Delete: remove };
}

/**
 * @param {Context} context
 * @param {string} id
 */
async function openMessage({ name, canChange }, id) {
  const address = path`queues/${name}/messages/${id}`;
  /** @type {Message} */
  const message = await get(address);
  const actions = Object.entries(canChange ? actionsOn(address, message) : {}).map(([label, act]) => {
    const closeAndAct = () => {
      dialog.close();
      act();
    };
    return button(label, closeAndAct, label === "Delete" ? "danger" : undefined);
  });
  const kept = message.persistent ? "persistent" : "not persistent";
  const content = [
    hint(`${moment(message.timestamp_ms)} · ${bytes(message.size)} · ${kept} · ${message.state}`),
    facts(Object.entries(message.headers)),
    message.size ? bodyViewer(message) : hint("The body is empty."),
    hint(message.truncated && "This is the start of the body. Download it to see all of it."),
    h(
      "div",
      { class: "row apart" },
      h("div", { class: "row" }, h("a", { class: "button", href: `api/${address}/body` }, "Download"), actions),
      button("Close", () => dialog.close()),
    ),
  ];
  const dialog = openDialog(`Message ${message.sequence}`, content, "wide");
}

/**
 * The card that lists the messages of the context's queue, oldest first.
 * @param {Context} context
 */
export function messageBrowser(context) {
  /** @type {Column<Message>[]} */
  const columns = [
    {
      label: "Message",
      cell: ({ id, sequence }) => button(`#${sequence}`, () => perform(() => openMessage(context, id)), "small"),
    },
    { label: "Body", cell: (message) => [preview(message), reason(deadLetterNote(message))] },
    { label: "State", cell: ({ state }) => badge(state, state === "ready" ? "plain" : "blue") },
    { label: "Size", number: true, cell: ({ size }) => bytes(size) },
    { label: "Sent", wide: true, number: true, cell: ({ timestamp_ms }) => moment(timestamp_ms) },
  ];
  const nothing = empty("No messages", "What is sent here shows until it is acked.");
  const { results, load } = messagePages(context, path`queues/${context.name}/messages`, columns, nothing);
  /** Resolves to whether the page shows a dead letter. */
  const loadAndCheck = async () => (await load()).some(({ origin }) => origin);
  return { results, load: loadAndCheck };
}

/**
 * A table of the messages at `source`, a page at a time.
 * @param {Context} context
 * @param {string} source
 * @param {Column<Message>[]} columns
 * @param {Element} nothing What to show if there are none.
 */
export function messagePages(context, source, columns, nothing) {
  /** @type {string[]} Where each page up to this one starts, but for the first. */
  const cursors = [];
  const results = h("div", { class: "stack" });

  /** @param {string} [next] The next page's cursor; without one, goes back. */
  function turn(next) {
    if (!next) cursors.pop();
    else if (next !== cursors.at(-1)) cursors.push(next);
    context.refresh();
  }

  /** Resolves to the messages that it shows. */
  async function load() {
    const after = cursors.at(-1);
    const address = `${source}?limit=${PAGE_SIZE}` + (after ? path`&after=${after}` : "");
    /** @type {{ items: Message[], next: string | null }} */
    const { items, next } = await get(address);
    const summary = `Page ${cursors.length + 1} · ${counted(items.length, "message")} · looking consumes nothing`;
    if (items.length) {
      const footer = pager(summary, Boolean(after) && (() => turn()), next !== null && (() => turn(next)));
      update(
        results,
        table(columns, items, ({ id }) => id),
        footer,
      );
    } else if (after) turn();
    else update(results, nothing.cloneNode(true));
    return items;
  }
  return { results, load };
}

/** @param {Message} message */
const deadLetterNote = ({ origin, headers }) => origin && `From ${origin}: ${headers["dead-letter-reason"]}`;
