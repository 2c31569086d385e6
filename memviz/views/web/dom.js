// Builds and patches elements. Text only ever goes into the page as a text node.

function fillNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export const html = (tag, attributes, ...children) =>
  fillNode(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fillNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Makes a node like another, in place. One that was replaced would lose a click, the focus, a
// selection or its scroll position with every frame.
export function morph(node, wanted) {
  if (node.nodeName !== wanted.nodeName) return node.replaceWith(wanted);
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data) node.data = wanted.data;
    return;
  }
  for (const { name } of [...node.attributes]) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const [old, children] = [[...node.childNodes], [...wanted.childNodes]];
  children.forEach((child, i) => (i < old.length ? morph(old[i], child) : node.append(child)));
  old.slice(children.length).forEach((child) => child.remove());
}

export const swatch = (kind) => html("i", { class: `mv-key mv-${kind}` });

export const legend = (...entries) =>
  html("span", { class: "mv-legend" },
    entries.filter(Boolean).map(([kind, label]) => html("span", {}, swatch(kind), label)));

export const heading = (title, ...rest) => html("header", {}, html("b", {}, title), rest);

export const emptyState = (...text) => html("p", { class: "mv-empty" }, text);

// Attributes that make an element change the state when it is clicked.
export const sets = (change) => ({ "data-sets": JSON.stringify(change), tabindex: 0 });

// Where there is no room for it, it loses its start, and keeps its line's number.
export const pathName = (name) => html("span", { class: "mv-path" }, html("bdi", {}, name));

// Attributes of a chart that answers the pointer and the keys, which JupyterLab then leaves to it.
export const probed = (name, label) => ({
  "data-probe": name, tabindex: 0, "data-lm-suppress-shortcuts": true, role: "application",
  "aria-label": `${label}. The arrow keys move along it, and Enter chooses.`,
});

export const toggle = (label, isOn, change, more = {}) =>
  html("button", { type: "button", "aria-pressed": isOn, ...sets(change), ...more }, label);

export const box = (x, y, width, height) =>
  `M${x.toFixed(1)},${y.toFixed(1)}h${width.toFixed(1)}v${height}h${(-width).toFixed(1)}Z`;

export const clipText = (text, pixels) => {
  const most = Math.floor(pixels / 6.2);
  if (text.length <= most) return text;
  return most < 4 ? "" : `${text.slice(0, most - 1)}…`;
};
