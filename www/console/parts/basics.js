// Small pieces that several pages share.

/** @import { Child } from "../lib/dom.js" */
import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, rate } from "../lib/format.js";

/** @typedef {"good" | "warn" | "bad" | "blue" | "accent" | "plain"} Tone */

/** @type {(title: string, about: Child, ...actions: Child[]) => HTMLElement} */
export const heading = (title, about, ...actions) =>
  h(
    "header",
    { class: "row apart" },
    h("div", { class: "heading" }, h("h1", {}, title), h("p", {}, about)),
    h("div", { class: "row" }, ...actions),
  );

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);

/** @type {(text: string, tone: Tone) => HTMLElement} */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @type {(title: string, text: string, tone: Tone) => HTMLElement} */
export const callout = (title, text, tone) => h("p", { class: `callout ${tone}` }, h("strong", {}, title), " ", text);

/** @type {(title: string, hint: string) => HTMLElement} */
export const empty = (title, hint) =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", { class: "hint" }, hint));

/** @type {(label: string, onclick: () => unknown, style?: string) => HTMLElement} */
export const button = (label, onclick, style) => h("button", { type: "button", class: style, onclick }, label);

/** @type {(text: string, href?: string) => HTMLElement} */
export const named = (text, href) => h(href ? "a" : "span", { class: "name", href }, text);

/** @param {string} name */
export const queueLink = (name) => named(name, path`#/queues/${name}`);

/** @param {string | undefined | null} text */
export const reason = (text) => text && h("p", { class: "reason" }, text);

/** @param {string | undefined | null | false} text */
export const hint = (text) => text && h("p", { class: "hint" }, text);

/** @param {number} value */
export const amount = (value) => h("span", { class: !value && "zero" }, count(value));

/** @param {number | undefined} value */
export const speed = (value) => h("span", { class: !value && "zero" }, value === undefined ? "–" : rate(value));

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );

/** @param {[label: string, value: string, tone?: Tone | false][]} all */
export const figures = (all) =>
  h(
    "dl",
    { class: "figures" },
    all.map(([label, value, tone]) => h("div", { class: "card" }, h("dt", {}, label), h("dd", { class: tone }, value))),
  );

/** @type {(label: string, control: HTMLElement, help?: string) => HTMLElement} */
export const field = (label, control, help) => h("div", {}, h("label", {}, label, control), hint(help));

/** @param {string[]} options */
export const choice = (options) =>
  h(
    "select",
    {},
    options.map((option) => h("option", {}, option)),
  );

/**
 * A badge for each of these flags of a queue or an exchange that is set.
 * @template {string} Flag
 * @param {Record<Flag, boolean>} flags
 * @param {Flag[]} names
 */
export const flagBadges = (flags, names) =>
  names.filter((name) => flags[name]).flatMap((name) => [" ", badge(name.replace("_", "-"), "plain")]);
