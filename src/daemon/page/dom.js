// @ts-check
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />
// Screens describe what they show with `h`, and `patch` changes only what differs from before. That is what keeps a
// selection, the focus and a half-typed word while the page updates.
//
// Names and messages come from clusters, so they only ever enter the page as text.

/**
 * @typedef {Record<string, unknown>} Attributes
 * @typedef {{tag: string, attributes: Attributes, children: Part[]}} Described
 * @typedef {Described | string} Part
 * @typedef {Part | false | null | undefined} MaybePart
 * @typedef {MaybePart | (MaybePart | MaybePart[])[]} Content
 */

/** @type {WeakMap<Node, Part>} */
const shown = new WeakMap();

/**
 * `selector` is a tag with its classes, such as `p.note.bad`. The attribute `key` tells siblings apart, `on…` is a
 * listener, and `style` is an object.
 * @param {string} selector @param {Attributes} attributes @param {Content[]} content @returns {Described}
 */
export function h(selector, attributes, ...content) {
  const [tag, ...classes] = selector.split(".");
  const children = /** @type {Part[]} */ (content.flat(2).filter(Boolean));
  return { tag, attributes: { class: classes.join(" ") || null, ...attributes }, children };
}

/** @param {Part | undefined} part */
function identity(part) {
  if (typeof part !== "object") return typeof part;
  return `${part.tag} ${part.attributes.key ?? part.attributes.id ?? part.attributes.class}`;
}

/** @param {Element} parent @param {Part[]} parts */
export function patch(parent, parts) {
  /** @type {Map<string, ChildNode[]>} */
  const unused = Map.groupBy(parent.childNodes, (node) => identity(shown.get(node)));
  const nodes = parts.map((part) => unused.get(identity(part))?.shift() ?? create(part));
  // A node that moves loses its selection, so those that go are removed first.
  [...unused.values()].flat().forEach((node) => node.remove());
  let next = parent.firstChild;
  nodes.forEach((node, index) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, parts[index]);
  });
}

/** @param {Part} part @returns {ChildNode} */
const create = (part) => typeof part === "string" ? document.createTextNode("") : document.createElement(part.tag);

/** @param {ChildNode} node @param {Part} part */
function update(node, part) {
  const before = shown.get(node);
  shown.set(node, part);
  if (typeof part === "string") {
    if (part !== before) replaceEnd(/** @type {Text} */ (node), part);
    return;
  }
  const [element, old] = [/** @type {HTMLElement} */ (node), typeof before === "object" ? before.attributes : {}];
  for (const name of Object.keys({ ...old, ...part.attributes })) {
    if (name !== "key" && part.attributes[name] !== old[name]) setAttribute(element, name, part.attributes[name]);
  }
  patch(element, part.children);
}

/** Leaves the beginning alone, so that a selection in it stays. @param {Text} node @param {string} text */
function replaceEnd(node, text) {
  let same = 0;
  while (same < text.length && text[same] === node.data[same]) same++;
  node.replaceData(same, node.length - same, text.slice(same));
}

/** @param {HTMLElement} element @param {string} name @param {unknown} value */
function setAttribute(element, name, value) {
  if (name === "style") Object.assign(element.style, value);
  else if (name.startsWith("on") || name === "value") Object.assign(element, { [name]: value });
  else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}

/** Asks main.js to draw the page again. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}
