// Makes and updates elements. Whatever came from a client enters the page as a text node only; the
// Content-Security-Policy makes any assignment of markup throw.

export const $ = (selector, within = document) => within.querySelector(selector);

// A child may be left out by giving false, null or "" in its place.
const present = (children) => children.flat(Infinity).filter(Boolean);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...present(children));
  return made;
}

export const styled = (tag, className, ...children) => element(tag, { className }, ...children);
export const name = (text) => styled("span", "name", text);
export const tag = (tone, text) => text && styled("span", `tag ${tone}`, text);
export const link = (href, text) => element("a", { href, className: "name" }, text);

export const button = (label, onclick, className = "") =>
  element("button", { type: "button", onclick, className }, label);

export const options = (labels) =>
  Object.entries(labels).map(([value, label]) => element("option", { value }, label));

// Leaves what has not changed alone, so that focus, a selection or a click in it lasts.
export function fill(parent, ...children) {
  const nodes = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
  nodes.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
}

// Each is [label, figure, note].
export const tiles = (list) => list.map(([label, figure, note]) =>
  styled("div", "card", styled("dt", "quiet", label),
    element("dd", {}, element("b", {}, figure)), styled("dd", "quiet", note)));

// Each is [label, value]. One without a value is left out.
export const facts = (list) => list
  .filter(([, value]) => value !== undefined && value !== null && value !== false)
  .map(([label, value]) => [
    styled("dt", "quiet", label), styled("dd", "name", value instanceof Node ? value : `${value}`)]);
