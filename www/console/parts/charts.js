// Line charts, gauges and bars, drawn in SVG.

/** @import { Tone } from "./basics.js" */
/** @import { Usage } from "../lib/types.js" */
import { h, svg } from "../lib/dom.js";
import { bytes, compact, duration } from "../lib/format.js";

/** A chart spans at least this long, so that its first few points do not look like a trend. */
const LEAST_SPAN_MS = 60_000;

/** @typedef {{ label: string, tone: Tone, values: number[] }} Series */

/**
 * The least round number that is at least `value`, and whose half is whole.
 * @param {number} value
 */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 10)) - 1);
  return unit * ([10, 12, 16, 20, 30, 40, 60, 80].find((step) => step * unit >= value) ?? 100);
}

/**
 * A card with a line for each series, and their latest values.
 * @param {string} title
 * @param {number[]} times In milliseconds, rising.
 * @param {Series[]} series
 * @param {(value: number) => string} format
 */
export function chart(title, times, series, format) {
  const now = times.at(-1) ?? 0;
  const span = Math.max(LEAST_SPAN_MS, now - (times[0] ?? 0));
  const top = roundUp(Math.max(0, ...series.flatMap(({ values }) => values)));
  const xs = times.map((time) => (100 - (100 * (now - time)) / span).toFixed(2));
  const lines = series.map(({ tone, values }) => {
    const points = values.map((value, index) => `${xs[index]},${(100 - (100 * value) / top).toFixed(2)}`).join(" ");
    const area = svg("polygon", { points: `${xs[0] ?? 100},100 ${points} 100,100` });
    return svg("g", { class: tone }, area, svg("polyline", { points }));
  });
  const legend = series.map(({ label, tone, values }) =>
    h("span", { class: tone }, `${label} `, h("b", {}, format(values.at(-1) ?? 0))),
  );
  const plot = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    svg("path", { class: "rules", d: "M0 0H100M0 50H100M0 100H100" }),
    lines,
  );
  /** @type {(style: string, labels: string[]) => HTMLElement} */
  const axis = (style, labels) => h("div", { class: style }, ...labels.map((label) => h("span", {}, label)));
  return h(
    "section",
    { class: "card", "aria-label": title },
    h("div", { class: "row apart" }, h("h2", {}, title), h("div", { class: "row legend" }, legend)),
    h(
      "div",
      { class: "chart", "aria-hidden": "true" },
      axis("scale", [top, top / 2, 0].map(compact)),
      plot,
      axis("times", [`${duration(span)} ago`, "now"]),
    ),
  );
}

/**
 * A ring that shows how much of a limit is used.
 * @param {string} title
 * @param {string} about
 * @param {Usage} usage
 */
export function gauge(title, about, { used_bytes, limit_bytes }) {
  const percent = Math.min(100, (100 * used_bytes) / (limit_bytes || 1));
  const tone = percent >= 90 ? "bad" : percent >= 75 ? "warn" : "good";
  const ring = { cx: 20, cy: 20, r: 17, pathLength: 100 };
  return h(
    "div",
    { class: `card gauge ${tone}` },
    svg(
      "svg",
      { viewBox: "0 0 40 40", role: "meter", "aria-label": title, "aria-valuenow": Math.round(percent) },
      svg("circle", ring),
      svg("circle", { ...ring, "stroke-dasharray": `${percent} 100` }),
      svg("text", { x: 20, y: 20 }, `${Math.round(percent)}%`),
    ),
    h(
      "div",
      {},
      h("h2", {}, title),
      h("p", {}, `${bytes(used_bytes)} of ${bytes(limit_bytes)}`),
      h("p", { class: "hint" }, about),
    ),
  );
}

/** @param {number} share From 0 to 1. */
export const bar = (share) =>
  svg("svg", { class: "bar", "aria-hidden": "true" }, svg("rect", { width: `${100 * share}%`, height: "100%" }));
