// Creates elements, and reconciles the page with a newly rendered tree.
//
// A string only ever becomes a text node or an attribute value, so nothing from a model, a tool or a file is parsed as
// markup. Reconciliation reuses existing elements, which preserves focus, scroll position and typed text during live
// updates. A handler must therefore find its elements through its event, and a `key` prevents an element from being
// reused for something else.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const EVENT_HANDLERS = ["onclick", "onsubmit", "oninput", "onkeydown"];
const PRESERVED_ATTRIBUTES = ["open", "aria-busy", "inert"]; // set by user actions and timers, not by a view

function populateElement(element, properties, children) {
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (value === null || value === undefined || value === false) continue;
    if (EVENT_HANDLERS.includes(name)) element[name] = value;
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name === "key" ? "data-key" : name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** Creates an HTML element, hyperscript style: `h("a.button", {href}, "text")`. Falsy children are omitted. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = populateElement(document.createElement(tag), properties, children);
  if (classes.length) element.classList.add(...classes);
  return element;
}

/** Like `h`, for an SVG element. */
export const svg = (tag, properties, ...children) => populateElement(document.createElementNS(SVG_NAMESPACE, tag), properties, children);

const getNodeIdentity = (node) => `${node.nodeName} ${node.dataset?.key}`;

function patchNode(oldNode, newNode) {
  if (oldNode.nodeType === Node.TEXT_NODE) {
    if (oldNode.data !== newNode.data) oldNode.data = newNode.data;
    return;
  }
  for (const name of oldNode.getAttributeNames()) {
    if (!newNode.hasAttribute(name) && !PRESERVED_ATTRIBUTES.includes(name)) oldNode.removeAttribute(name);
  }
  for (const { name, value } of newNode.attributes) {
    if (oldNode.getAttribute(name) === value || PRESERVED_ATTRIBUTES.includes(name)) continue;
    if (name === "style") oldNode.style.cssText = value;
    else oldNode.setAttribute(name, value);
  }
  for (const name of EVENT_HANDLERS) if (oldNode[name] !== newNode[name]) oldNode[name] = newNode[name];
  if (!newNode.hasAttribute("data-unmanaged")) reconcileChildren(oldNode, [...newNode.childNodes]);
}

function reconcileChildren(parent, newNodes) {
  const unusedNodes = Map.groupBy([...parent.childNodes].reverse(), getNodeIdentity);
  const children = newNodes.map((newNode) => {
    const oldNode = unusedNodes.get(getNodeIdentity(newNode))?.pop();
    if (oldNode) patchNode(oldNode, newNode);
    return oldNode ?? newNode;
  });
  for (const nodes of unusedNodes.values()) for (const node of nodes) node.remove();
  let nextNode = parent.firstChild;
  for (const node of children) {
    if (node === nextNode) nextNode = nextNode.nextSibling;
    else parent.insertBefore(node, nextNode);
  }
}

/** Updates `parent` to contain `children`. The content of an element with `data-unmanaged` is left unchanged. */
export const renderInto = (parent, ...children) => reconcileChildren(parent, [...h("div", null, children).childNodes]);
