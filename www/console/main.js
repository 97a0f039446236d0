// Shows the page that the address names, and keeps it up to date.

/** @import { Context, Session, View } from "./lib/types.js" */
import { call, get, reasonOf } from "./lib/api.js";
import { find, h, svg, update } from "./lib/dom.js";
import { connectionsPage } from "./pages/connections.js";
import { exchangePage, exchangesPage } from "./pages/exchanges.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { sendPage } from "./pages/send.js";
import { subscriptionsPage } from "./pages/subscriptions.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { button, hint, named } from "./parts/basics.js";

const REFRESH_MS = 2000;

/** @typedef {{ slug: string, label: string, icon: string, page: (context: Context) => View, detail?: (context: Context) => View }} Section */

/** @type {[Section, ...Section[]]} */
const SECTIONS = [
  { slug: "", label: "Overview", icon: "M3 13h4l3-8 4 14 3-6h4", page: overviewPage },
  { slug: "queues", label: "Queues", icon: "M4 6v12M9 6v12M14 12h7m-3-3 3 3-3 3", page: queuesPage, detail: queuePage },
  { slug: "topics", label: "Topics", icon: "M3 12h18M9 12l5-7h7M9 12l5 7h7", page: topicsPage, detail: topicPage },
  { slug: "subscriptions", label: "Subscribers", icon: "M6 4h12v16l-6-4-6 4z", page: subscriptionsPage },
  {
    slug: "exchanges",
    label: "Exchanges",
    icon: "M4 8h16l-4-4M20 16H4l4 4",
    page: exchangesPage,
    detail: exchangePage,
  },
  {
    slug: "connections",
    label: "Connections",
    icon: "M9 3v5m6-5v5M6 8h12v3a6 6 0 0 1-12 0zm6 9v4",
    page: connectionsPage,
  },
  { slug: "send", label: "Send", icon: "M21 3 3 10l7 4 4 7zM10 14l5-5", page: sendPage },
];

/** @type {Session} */
const session = await get("session");
/** @type {View} */
let view = { nodes: [] };
let loading = 0;

async function refresh() {
  const shown = view;
  let trouble = "";
  loading++;
  await shown.load?.().catch((error) => (trouble = reasonOf(error)));
  loading--;
  if (shown === view) update(find("#trouble"), trouble);
}

/** @param {Section} current */
function showNavigation(current) {
  const links = SECTIONS.map(({ slug, label, icon }) =>
    h(
      "a",
      { href: `#/${slug}`, "aria-current": slug === current.slug && "page" },
      svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icon })),
      label,
    ),
  );
  update(find("nav"), links);
}

/**
 * A name in an address that was typed by hand, such as `100%`, may not be encoded.
 * @param {string} text
 */
function decodeName(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function showPage() {
  const [, slug, encodedName = "", query] = /^#\/([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const section = SECTIONS.find((section) => section.slug === slug) ?? SECTIONS[0];
  const name = decodeName(encodedName);
  const page = (name && section.detail) || section.page;
  document.title = `${name || section.label} · Mantou`;
  document.querySelector("dialog")?.close();
  showNavigation(section);
  view = page({ name, query: new URLSearchParams(query), canChange: !session.read_only, refresh });
  find("main").replaceChildren();
  update(find("main"), view.nodes);
  void refresh();
}

update(
  find(".account"),
  h("div", {}, named(session.user), hint(session.read_only && "read-only")),
  button("Log out", () => call("DELETE", "session").then(() => location.reload()), "small"),
);
addEventListener("hashchange", () => {
  showPage();
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("changed", refresh);
addEventListener("keydown", (event) => {
  const search = document.querySelector("input.search");
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || typing || !(search instanceof HTMLElement)) return;
  event.preventDefault();
  search.focus();
});
setInterval(() => document.hidden || loading || refresh(), REFRESH_MS);
showPage();
