// The switch that cuts the till's link, and the count of its outbox.
import { byId } from "./view.js";

/** @import { Broker, Status } from "mantou" */

const WORDS = {
  online: ["Link is up", "Flip it to cut it"],
  cut: ["Link is cut", "Flip it to sync"],
  away: ["No server", "Still trying"],
};

const linkSwitch = /** @type {HTMLInputElement} */ (byId("link-switch"));

/** Whether the switch was left off, in this page or before a reload. */
export const isLinkCut = () => localStorage.getItem("bun-link-cut") === "true";

/** @param {Broker} till */
export async function startLinkSwitch(till) {
  linkSwitch.addEventListener("change", async () => {
    localStorage.setItem("bun-link-cut", String(!linkSwitch.checked));
    await till.setLinkEnabled(linkSwitch.checked);
  });
  if (isLinkCut()) await till.setLinkEnabled(false);
  till.addEventListener("status", ({ detail }) => show(detail));
  show(await till.status());
  linkSwitch.disabled = false;
}

/** @param {Status} status */
function show({ link, linkError, outbox }) {
  const state = isLinkCut() ? "cut" : link === "online" ? "online" : "away";
  const [title, hint] = state === "away" && !linkError ? ["Connecting", ""] : WORDS[state];
  linkSwitch.checked = state !== "cut";
  byId("till-wire").dataset.live = String(state === "online");
  byId("link-state").textContent = title;
  byId("link-hint").textContent = hint;
  byId("outbox-count").textContent = String(outbox);
}
