// Beside the timeline: who holds the memory at the chosen moment. It is the timeline's legend too.

import { layerNames, siteKind } from "./columns.js";
import { html, pathName, sets, swatch } from "./dom.js";
import { formatBytes, formatShare } from "./format.js";
import { momentName } from "./moments.js";
import { kindOfBand, selecting } from "./selection.js";

// Exactly, from the moment itself if that is here. Else from its column, which needs no kernel.
function layersAt({ pool, when, moment, columns }) {
  const names = layerNames(pool);
  if (moment?.sites && (when || moment.in_use === pool.in_use)) {
    const layers = names.map(() => 0);
    for (const site of moment.sites) {
      layers[names.findIndex(({ kind }) => kind === siteKind(pool, site.key))] += site.bytes;
    }
    return layers;
  }
  if (when) return (when.by === pool.by && when.layers) || columnWith(columns, when.cursor);
  return columns.layers(columns.count - 1, 1);
}

function columnWith(columns, cursor) {
  for (let i = 0; i < columns.count; i++) if (columns.cursor(i) === cursor) return columns.layers(i, 0);
  return null;
}

export function drawHolders(scene) {
  const { pool, when, moment } = scene;
  const layers = layersAt(scene) ?? [];
  const inUse = layers.reduce((a, b) => a + b, 0);
  const reserved = when ? moment?.reserved ?? when.reserved : pool.reserved;
  const rows = layerNames(pool)
    .map((layer, n) => ({ ...layer, bytes: layers[n] ?? 0 }))
    .filter((layer) => layer.key || (layer.bytes > 0 && layer.name))
    .sort((a, b) => Boolean(b.key) - Boolean(a.key) || b.bytes - a.bytes);
  const linking = (key) => key && { "aria-current": scene.focus?.[kindOfBand(pool)].has(key), ...sets(selecting(scene, "timeline", kindOfBand(pool), key)) };
  const row = ({ kind, name, code, bytes, key }) =>
    html("div", { class: `mv-holder${bytes ? "" : " mv-idle"}`, "data-tip": [key, code].filter(Boolean).join("\n") || null, ...linking(key) },
      swatch(kind),
      html("span", {}, pathName(name), code && html("code", {}, code)),
      html("b", {}, formatBytes(bytes)),
      html("small", {}, kind === "cached" ? "" : formatShare(bytes, inUse)));
  return html("div", { class: "mv-holders" },
    html("div", { class: "mv-total" },
      html("b", {}, pool.in_use === null || !layers.length ? "unknown" : formatBytes(inUse)),
      ` in use ${momentName(scene)}`),
    when?.kind === "failure" && html("div", { class: "mv-refused" }, `A request for ${formatBytes(when.bytes)} failed.`),
    pool.in_use !== null && rows.map(row),
    reserved > inUse && layers.length > 0 && row({ kind: "cached", name: "cached", bytes: reserved - inUse }));
}
