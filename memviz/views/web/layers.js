// Which layers hold a pool's memory at the chosen moment, as a tree, and what it is for.

import { siteKind } from "./columns.js";
import { emptyState, heading, html, legend, sets } from "./dom.js";
import { formatBytes, formatShare } from "./format.js";
import { blocksName, whyNoMoment } from "./moments.js";
import { selecting } from "./selection.js";

const roleKind = (pool, key) => (pool.stackings?.role ? siteKind(pool.stackings.role, key) : "in-use");

export function drawLayers(scene) {
  const { pool, moment } = scene;
  const why = pool.stackings ? whyNoMoment(scene, "sites") : emptyState("Layers are known for PyTorch's pool, when it is watched live.");
  // The smallest roles share a colour, and so share an entry in the legend.
  const held = new Map();
  for (const { key } of (moment?.bands?.role ?? []).filter(({ bytes }) => bytes > 0)) {
    const kind = roleKind(pool, key);
    held.set(kind, held.has(kind) ? `${held.get(kind)} and ${key}` : key);
  }
  return html("section", { class: "mv-layer-tree" },
    heading(`Layers ${blocksName(scene)}`, legend(...held)),
    why ?? (moment.layers ? drawLayerTable(scene) : emptyState("Nothing is in use.")));
}

// At first the tree is open down to the largest groups of layers.
function isLayerOpen({ key, depth }, { moment, state }) {
  return state.layers[key] ?? (depth === 0 || moment.open_layers.some((name) => name.startsWith(`${key}.`)));
}

function drawLayerTable(scene) {
  const { pool, moment, state } = scene;
  const part = (size, n) => {
    const { key } = moment.bands.role[n];
    return [roleKind(pool, key), size, `${key} ${formatBytes(size)}`];
  };
  const toggled = (key, isOpen) => sets({ layers: { ...state.layers, [key]: !isOpen } });
  const cells = (bytes, parts) => [
    html("td", {}, formatBytes(bytes)),
    html("td", { class: "mv-quiet" }, formatShare(bytes, moment.in_use)),
    html("td", { class: "mv-wide" }, html("span", { class: "mv-bar" }, parts.map(([kind, size, tip]) =>
      size > 0 && html("i", { class: `mv-${kind}`, "data-tip": tip, style: `width:${(100 * size) / moment.in_use}%` })))),
  ];
  const indent = (depth) => ({ class: "mv-text", style: `padding-left:${14 * depth}px` });
  const linking = (key) => ({ "aria-current": scene.focus?.layer.has(key) && scene.focus.layer.size === 1, ...sets(selecting(scene, "tabs", "layer", key)) });
  const rows = [];
  let closedAt = Infinity;
  moment.layers.forEach((layer, n) => {
    if (layer.depth > closedAt) return;
    const [isOpen, hasChildren] = [isLayerOpen(layer, scene), moment.layers[n + 1]?.depth > layer.depth];
    const [eachKey, name] = [`${layer.key} each`, html("span", { "data-tip": layer.key || null }, layer.name)];
    closedAt = isOpen ? Infinity : layer.depth;
    rows.push(html("tr", { class: "mv-layer", ...linking(layer.key) },
      html("td", indent(layer.depth), hasChildren
        ? html("button", { type: "button", class: "mv-branch", "aria-expanded": isOpen, ...toggled(layer.key, isOpen) }, name)
        : html("span", { class: "mv-leaf" }, name)),
      html("td", { class: "mv-text mv-quiet" }, layer.class),
      html("td", { class: "mv-text mv-quiet" }, layer.repeats.length
        ? html("button", { type: "button", class: "mv-link", "aria-expanded": Boolean(state.layers[eachKey]), ...toggled(eachKey, state.layers[eachKey]) }, layer.about)
        : layer.about),
      cells(layer.bytes, layer.roles.map(part))));
    for (const [path, bytes] of state.layers[eachKey] ? layer.repeats : []) {
      rows.push(html("tr", { class: "mv-repeat mv-quiet", ...linking(path) },
        html("td", indent(layer.depth + 1), html("span", { class: "mv-leaf" }, path)), html("td", {}), html("td", {}), cells(bytes, [["in-use", bytes, null]])));
    }
  });
  return html("div", {}, html("table", { class: "mv-table" },
    html("thead", {}, html("tr", {}, ["layer", "class", "repeats"].map((text) => html("th", { class: "mv-text" }, text)), ["in use", "share", ""].map((text) => html("th", {}, text)))),
    html("tbody", {}, rows)));
}
