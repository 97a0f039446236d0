// Small helpers for the page. What comes from a message is only ever set as text.

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** @param {string} bun Which kind, for its colour. */
export function bunPicture(bun) {
  const template = /** @type {HTMLTemplateElement} */ (byId("bun"));
  const picture = /** @type {SVGElement} */ (template.content.firstElementChild?.cloneNode(true));
  picture.dataset.bun = bun;
  return picture;
}

/** @param {number} milliseconds */
export const timeOf = (milliseconds) => new Date(milliseconds).toLocaleTimeString([], { hourCycle: "h23" });

/**
 * Makes a list show these entries. Rows that stay are kept, so that only new ones play their entrance.
 * @template {{ id: string, number?: number }} Entry
 * @param {HTMLElement} list
 * @param {Entry[]} entries
 * @param {(entry: Entry) => HTMLElement} makeRow
 * @param {(row: HTMLElement, entry: Entry) => void} [updateRow]
 */
export function showList(list, entries, makeRow, updateRow) {
  const rows = new Map(/** @type {HTMLElement[]} */ ([...list.children]).map((row) => [row.dataset.id, row]));
  const ids = new Set(entries.map(({ id }) => id));
  for (const [id = "", row] of rows) {
    if (!ids.has(id)) row.remove();
  }
  entries.forEach((entry, index) => {
    const row = rows.get(entry.id) ?? makeRow(entry);
    row.dataset.id = entry.id;
    row.querySelector(".number")?.replaceChildren(entry.number ? `#${entry.number}` : "");
    updateRow?.(row, entry);
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
}

/**
 * Calls `show` with a watch's entries, now and after each change.
 * @param {import("mantou").Watch} watch
 * @param {(entries: import("mantou").Watch["messages"]) => unknown} show
 */
export function follow(watch, show) {
  watch.addEventListener("change", () => show(watch.messages));
  show(watch.messages);
}

/**
 * Gives a function that runs `work`, after any run that is under way. Calls that wait together share one run.
 * @param {() => Promise<void>} work
 */
export function inTurn(work) {
  let [last, isWaiting] = [Promise.resolve(), false];
  return () => {
    if (isWaiting) return;
    isWaiting = true;
    last = last.then(() => ((isWaiting = false), work())).catch(showProblem);
  };
}

/** @param {unknown} error */
export function showProblem(error) {
  const problem = byId("problem");
  problem.textContent = error instanceof Error ? error.message : String(error);
  problem.hidden = false;
}
