// Tables, and the searchable, sortable, paged list that most pages are.

/** @import { Child } from "../lib/dom.js" */
/** @import { Context, Page } from "../lib/types.js" */
import { get } from "../lib/api.js";
import { h, update } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { empty } from "./basics.js";

const PAGE_SIZE = 50;

/**
 * @template T
 * @typedef {object} Column
 * @property {string} label
 * @property {(item: T) => Child} cell
 * @property {string} [sort] The API's name for it, if it sorts.
 * @property {boolean} [wide] On a phone it takes the room of two.
 * @property {boolean} [number] Numbers align right, and sort largest first.
 */

/** @typedef {{ by: string, descending: boolean, change: (by: string, descending: boolean) => void }} Sorting */

/**
 * @template T
 * @param {Column<T>} column
 * @param {Sorting} [sorting]
 */
function columnHeading({ label, sort, number }, sorting) {
  const attributes = { scope: "col", class: number && "number" };
  if (!sort || !sorting) return h("th", attributes, label);
  const active = sorting.by === sort;
  const onclick = () => sorting.change(sort, active ? !sorting.descending : Boolean(number));
  const order = active && (sorting.descending ? "descending" : "ascending");
  return h("th", { ...attributes, "aria-sort": order }, h("button", { type: "button", onclick }, label));
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items
 * @param {(item: T) => string} key
 * @param {Sorting} [sorting]
 */
export function table(columns, items, key, sorting) {
  const headings = columns.map((column) => columnHeading(column, sorting));
  const rows = items.map((item) =>
    h(
      "tr",
      { "data-key": key(item) },
      columns.map(({ label, number, wide, cell }) =>
        h("td", { "data-label": label, class: `${number ? "number" : ""} ${wide ? "wide" : ""}` }, cell(item)),
      ),
    ),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, headings)), h("tbody", {}, rows));
}

/**
 * @param {string} summary
 * @param {false | (() => void)} previous
 * @param {false | (() => void)} next
 */
export function pager(summary, previous, next) {
  /** @type {(label: string, onclick: false | (() => void)) => HTMLElement} */
  const step = (label, onclick) => h("button", { type: "button", class: "small", disabled: !onclick, onclick }, label);
  return h(
    "footer",
    { class: "row apart" },
    h("span", { class: "hint" }, summary),
    (previous || next) && h("div", { class: "row" }, step("Previous", previous), step("Next", next)),
  );
}

/**
 * One of the API's lists. Its search, order and page live in the address, so a view can be bookmarked.
 * @template T
 * @param {Context} context
 * @param {{ source: string, noun: string, hint: string, columns: Column<T>[], key: (item: T) => string }} options
 */
export function list({ query, refresh }, { source, noun, hint, columns, key }) {
  /** @param {Record<string, string | number>} changes */
  function change(changes) {
    for (const [name, value] of Object.entries({ offset: 0, ...changes })) {
      if (value) query.set(name, String(value));
      else query.delete(name);
    }
    history.replaceState(null, "", `${location.hash.split("?")[0]}?${query}`);
    refresh();
  }

  const label = `Search ${noun}`;
  const search = h("input", { type: "search", class: "search", placeholder: label, "aria-label": label });
  search.value = query.get("search") ?? "";
  search.oninput = () => change({ search: search.value });
  const results = h("div", { class: "stack" });

  async function load() {
    const asked = String(query);
    /** @type {Page<T>} */
    const { items, total } = await get(`${source}?limit=${PAGE_SIZE}&${asked}`);
    if (asked !== String(query)) return;
    const offset = Number(query.get("offset"));
    if (!items.length && offset) return change({});
    if (!items.length) {
      return update(
        results,
        search.value ? empty(`No ${noun} match`, "Try a shorter search.") : empty(`No ${noun}`, hint),
      );
    }
    /** @type {Sorting} */
    const sorting = {
      by: query.get("sort") ?? columns[0]?.sort ?? "",
      descending: query.get("order") === "desc",
      change: (sort, descending) => change({ sort, order: descending ? "desc" : "" }),
    };
    const end = offset + items.length;
    update(
      results,
      table(columns, items, key, sorting),
      pager(
        `${count(offset + 1)}–${count(end)} of ${count(total)}`,
        offset > 0 && (() => change({ offset: Math.max(0, offset - PAGE_SIZE) })),
        end < total && (() => change({ offset: end })),
      ),
    );
  }

  return {
    node: h("section", { class: "card", "aria-label": noun }, h("div", { class: "row" }, search), results),
    load,
  };
}
