/** @import { Context, View } from "../lib/types.js" */
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { callout, choice, field, heading } from "../parts/basics.js";
import { form } from "../parts/dialog.js";

/**
 * Reads one `name: value` to a line.
 * @param {string} text
 */
function parseHeaders(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return Object.fromEntries(
    lines.map((line) => {
      const colon = line.indexOf(":");
      if (colon < 1) throw new Error(`the header "${line}" needs a name and a colon, as in "priority: 4"`);
      return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
    }),
  );
}

/**
 * @param {Context} context
 * @returns {View}
 */
export function sendPage({ query, canChange }) {
  const title = heading("Send a message", "To a queue, a topic or an exchange.");
  if (!canChange) return { nodes: [title, callout("Read-only.", "Your role cannot send messages.", "plain")] };

  const destination = h("input", { required: true, placeholder: "/queue/orders", value: query.get("destination") });
  const body = h("textarea", { rows: 9, spellcheck: "false" });
  const encoding = choice(["text", "base64"]);
  const headers = h("textarea", { rows: 3, spellcheck: "false", placeholder: "content-type: application/json" });
  const persistent = h("input", { type: "checkbox", checked: true });
  const fields = [
    field("Destination", destination),
    field("Body", body),
    field("Encoding", encoding, "With base64, the body can be any bytes."),
    field("Headers", headers, "One to a line."),
    h("label", {}, persistent, "Persistent: it outlives a restart"),
  ];
  async function send() {
    await call("POST", "messages", {
      destination: destination.value,
      headers: { persistent: String(persistent.checked), ...parseHeaders(headers.value) },
      body: body.value,
      encoding: encoding.value,
    });
    return `Sent to ${destination.value}.`;
  }
  const submit = h("button", { class: "primary" }, "Send message");
  return { nodes: [title, h("div", { class: "card narrow" }, form(fields, [submit], send))] };
}
