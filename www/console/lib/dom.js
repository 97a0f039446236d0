// Builds the page from nodes. Strings only ever become text, so no name or body can turn into markup.

/** @typedef {Node | string | false | null | undefined} Single */
/** @typedef {Single | (Single | Single[])[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child[]} children */
const nodesOf = (children) =>
  children.flat(2).flatMap((child) => (!child ? [] : child instanceof Node ? child : new Text(child)));

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    else if (value !== false && value !== null && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  element.append(...nodesOf(children));
  return element;
}

/**
 * Makes an HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/**
 * Makes an SVG element.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Gives `parent` these children by changing only what differs, so that focus and selection survive a refresh.
 * An element is never reused for another `data-key`: a focused button must not come to mean another row.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function update(parent, ...children) {
  const wanted = nodesOf(children);
  wanted.forEach((node, index) => {
    const current = parent.childNodes[index];
    if (!current) parent.append(node);
    else if (current instanceof Element && node instanceof Element && alike(current, node)) morph(current, node);
    else if (!current.isEqualNode(node)) current.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @type {(one: Element, other: Element) => boolean} */
const alike = (one, other) =>
  one.tagName === other.tagName && one.getAttribute("data-key") === other.getAttribute("data-key");

/**
 * @param {Element} current
 * @param {Element} wanted
 */
function morph(current, wanted) {
  for (const name of current.getAttributeNames()) if (!wanted.hasAttribute(name)) current.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  if (wanted instanceof HTMLElement) Object.assign(current, { onclick: wanted.onclick });
  update(current, [...wanted.childNodes]);
}

/**
 * The element of index.html that a selector names.
 * @param {string} selector
 */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
