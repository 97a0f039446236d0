// The switch that cuts the till's link, and the count of its outbox.
import { byId, follow } from "./view.js";

/** @import { Broker, Status } from "mantou" */

/** Has an entry while the switch is off. It is not shared, so it stays in this browser, for all of its tabs. */
const CUT = "/topic/link-cut";

const WORDS = {
  online: ["Link is up", "Flip it to cut it"],
  cut: ["Link is cut", "Flip it to sync"],
  away: ["No server", "Still trying"],
};

const linkSwitch = /** @type {HTMLInputElement} */ (byId("link-switch"));

/**
 * Resolves once the link is as the switch was left.
 * @param {Broker} till
 */
export async function startLinkSwitch(till) {
  const cut = await till.watch(CUT);
  follow(cut, ({ length }) => till.setLinkEnabled(length === 0));
  linkSwitch.addEventListener("change", () =>
    linkSwitch.checked ? till.remove(CUT, "cut") : till.publish(CUT, true, { key: "cut" }),
  );
  till.addEventListener("status", ({ detail }) => show(detail));
  show(await till.status());
  linkSwitch.disabled = false;
}

/** @param {Status} status */
function show({ link, linkEnabled, linkError, outbox }) {
  const state = !linkEnabled ? "cut" : link === "online" ? "online" : "away";
  const [title, hint] = state === "away" && !linkError ? ["Connecting", ""] : WORDS[state];
  linkSwitch.checked = linkEnabled;
  byId("till-wire").dataset.live = String(state === "online");
  byId("link-state").textContent = title;
  byId("link-hint").textContent = hint;
  byId("outbox-count").textContent = String(outbox);
}
