// Asking before a change, and telling how it went.

/** @import { Child } from "../lib/dom.js" */
import { reasonOf } from "../lib/api.js";
import { find, h } from "../lib/dom.js";
import { button } from "./basics.js";

const NOTICE_MS = 6000;

/**
 * Runs an action, and shows what it says or why it failed. Pages then reload their data.
 * @param {() => Promise<string | void>} action
 */
export async function perform(action) {
  try {
    const outcome = await action();
    if (outcome) announce(outcome);
  } catch (error) {
    announce(reasonOf(error), "failed");
  }
}

/**
 * @param {string} text
 * @param {string} [style]
 */
function announce(text, style) {
  const notice = h("p", { class: style }, text);
  find("#notices").append(notice);
  setTimeout(() => notice.remove(), NOTICE_MS);
  dispatchEvent(new Event("changed"));
}

/**
 * Opens a modal dialog, which leaves the page when it closes.
 * @param {string} title
 * @param {Child} content
 * @param {string} [style]
 */
export function openDialog(title, content, style) {
  const dialog = h("dialog", { class: style, "aria-label": title });
  dialog.onclose = () => dialog.remove();
  dialog.append(h("div", { class: "stack" }, h("h2", {}, title), content));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A form that stays as it is, with the reason, when its action fails.
 * @param {Child} fields
 * @param {HTMLElement[]} buttons The last one submits.
 * @param {() => Promise<string>} action
 */
export function form(fields, buttons, action) {
  const problem = h("p", { class: "problem", role: "alert" });
  let busy = false;
  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    problem.textContent = "";
    try {
      announce(await action());
    } catch (error) {
      problem.textContent = reasonOf(error);
    }
    busy = false;
  }
  return h("form", { onsubmit }, fields, problem, h("div", { class: "row end" }, buttons));
}

/**
 * Asks in a dialog before acting. With no field to fill, focus starts on Cancel, so a stray Enter destroys nothing.
 * @param {{ title: string, content: Child, verb: string, destroys?: boolean, action: () => Promise<string> }} question
 */
export function ask({ title, content, verb, destroys, action }) {
  const buttons = [
    button("Cancel", () => dialog.close()),
    h("button", { class: destroys ? "primary danger" : "primary" }, verb),
  ];
  const dialog = openDialog(
    title,
    form(content, buttons, async () => {
      const outcome = await action();
      dialog.close();
      return outcome;
    }),
  );
}

/**
 * Asks before destroying something.
 * @type {(verb: string, what: string, consequence: string, action: () => Promise<string>) => void}
 */
export const confirm = (verb, what, consequence, action) =>
  ask({ title: `${verb} ${what}?`, content: h("p", {}, consequence), verb, destroys: true, action });
