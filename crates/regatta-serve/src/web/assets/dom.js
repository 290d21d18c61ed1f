// Describes elements as values, and brings the document in line with them.
//
// Strings only ever become text nodes, so no text can be taken for markup. An element that is still
// wanted is kept, and with it the focus, the selection and the scroll position.

/**
 * `key` tells siblings apart. A function is the listener for the event that its name has after `on`.
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} Attributes
 * @typedef {{tag: string, attributes: Attributes, children: Part[]}} Part
 * @typedef {Part | string | false | null | undefined | Content[]} Content
 */

const TEXT = "#text";
const SVG = "http://www.w3.org/2000/svg";

/** What each node was last drawn as. @type {WeakMap<Node, {key: string, part: Part}>} */
const drawn = new WeakMap();

/**
 * @param {string} selector A tag and its classes, such as `p.faint`.
 * @param {Attributes} attributes
 * @param {Content[]} content
 * @returns {Part}
 */
export function h(selector, attributes, ...content) {
  const [tag = "div", ...classes] = selector.split(".");
  return {
    tag,
    attributes: classes.length ? { ...attributes, class: classes.join(" ") } : attributes,
    children: parts(content),
  };
}

/**
 * What is absent keeps its place in the count, so that its siblings keep their keys.
 * @param {Content} content
 * @param {Part[]} found
 */
function parts(content, place = "", found = []) {
  if (Array.isArray(content)) {
    for (const [at, inner] of content.entries()) parts(inner, `${place}/${at}`, found);
  } else if (typeof content === "string") {
    if (content) found.push({ tag: TEXT, attributes: { key: place, text: content }, children: [] });
  } else if (content) {
    const hasKey = content.attributes.key !== undefined;
    found.push(hasKey ? content : { ...content, attributes: { ...content.attributes, key: place } });
  }
  return found;
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
export function draw(parent, content) {
  arrange(parent, parts(content));
}

/**
 * @param {Element} parent
 * @param {Part[]} wanted
 */
function arrange(parent, wanted) {
  const keys = wanted.map((part) => `${part.tag} ${part.attributes.key}`);
  const staying = new Set(keys);
  /** @type {Map<string, ChildNode>} */
  const kept = new Map();
  for (const node of [...parent.childNodes]) {
    const key = drawn.get(node)?.key;
    if (key !== undefined && staying.delete(key)) kept.set(key, node);
    else node.remove();
  }
  let next = parent.firstChild;
  wanted.forEach((part, at) => {
    const key = keys[at] ?? "";
    const node = kept.get(key) ?? create(part.tag, parent);
    kept.delete(key);
    update(node, key, part);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  });
}

/**
 * @param {string} tag
 * @param {Element} parent
 */
function create(tag, parent) {
  if (tag === TEXT) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

/**
 * @param {Node} node
 * @param {string} key
 * @param {Part} part
 */
function update(node, key, part) {
  const old = drawn.get(node)?.part;
  if (old === part) return;
  drawn.set(node, { key, part });
  if (!(node instanceof HTMLElement || node instanceof SVGElement)) {
    if (old?.attributes.text !== part.attributes.text) node.textContent = String(part.attributes.text);
    return;
  }
  for (const name of Object.keys({ ...old?.attributes, ...part.attributes })) {
    const value = part.attributes[name];
    if (name !== "key" && value !== old?.attributes[name]) set(node, name, value);
  }
  if (old?.children !== part.children) arrange(node, part.children);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {Attributes[string]} value
 */
function set(element, name, value) {
  if (name.startsWith("on") || name === "value") Reflect.set(element, name, value ?? null);
  // The content security policy allows the property, and not the attribute.
  else if (name === "style") element.style.cssText = String(value ?? "");
  else if (value === false || value === null || value === undefined) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : String(value));
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no element ${id}`);
  return element;
}
