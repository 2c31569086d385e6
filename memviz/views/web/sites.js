// Who holds a pool's memory at the chosen moment: a table of lines, and a flame graph of calls.

import { siteKind } from "./columns.js";
import { clipText, emptyState, heading, html, pathName, sets, svg, swatch } from "./dom.js";
import { counted, formatBytes, formatCount, formatShare } from "./format.js";
import { blocksName, whyNoMoment } from "./moments.js";
import { selecting, withPaths } from "./selection.js";

const FEW_SITES = 8;
const FLAME_ROW = 19;
const SITE_COLUMNS = [
  ["name", "line"], ["code", "code"], ["bytes", "in use"], ["share", ""], ["blocks", "blocks"],
  ["at_peak", "at the peak"], ["allocations", "allocations"],
];

export function drawSites(scene) {
  const why = whyNoMoment(scene, "sites");
  return html("section", { class: "mv-sites" },
    heading(`Lines ${blocksName(scene)}`),
    why ?? [drawSiteTable(scene), drawFlames(scene)]);
}

function sortedSites({ moment, now, state }) {
  const rows = new Map((now?.whole_run ?? []).map((site) => [site.key, { ...site, bytes: 0, blocks: 0 }]));
  for (const site of moment.sites) rows.set(site.key, { ...rows.get(site.key), ...site });
  const order = (a, b, field) => typeof (a[field] ?? b[field]) === "string"
    ? (a[field] ?? "").localeCompare(b[field] ?? "", "en", { numeric: true })
    : (a[field] ?? -1) - (b[field] ?? -1);
  return [...rows.values()].sort((a, b) => (state.ascending ? 1 : -1) * order(a, b, state.sort) || order(b, a, "at_peak"));
}

function drawSiteTable(scene) {
  const { pool, moment, state } = scene;
  const sites = sortedSites(scene);
  if (!sites.length) return emptyState("Nothing has been allocated.");
  const head = ([field, label]) => {
    const isText = field === "name" || field === "code";
    const sort = state.sort === field ? (state.ascending ? "ascending" : "descending") : null;
    const change = { sort: field, ascending: sort ? !state.ascending : isText };
    return html("th", { class: isText ? "mv-text" : null, "aria-sort": sort }, label && html("button", { type: "button", ...sets(change) }, label));
  };
  const row = (site) => html("tr", { class: "mv-site", "aria-current": scene.focus?.line.has(site.key), ...sets(selecting(scene, "tabs", "line", site.key)) },
    html("td", { class: "mv-text", "data-tip": site.key }, html("span", { class: "mv-named" }, swatch(siteKind(pool, site.key)), pathName(site.name))),
    html("td", { class: "mv-text mv-code", "data-tip": site.code }, html("code", {}, site.code)),
    html("td", { class: site.bytes ? null : "mv-quiet" }, formatBytes(site.bytes)),
    html("td", { class: "mv-share" }, html("span", { class: "mv-bar" },
      site.bytes > 0 && html("i", { class: `mv-${siteKind(pool, site.key)}`, style: `width:${(100 * site.bytes) / moment.in_use}%` }))),
    html("td", {}, formatCount(site.blocks)),
    html("td", {}, site.at_peak === undefined ? "–" : formatBytes(site.at_peak)),
    html("td", {}, formatCount(site.allocations)));
  return html("div", {},
    html("table", { class: "mv-table" },
      html("thead", {}, html("tr", {}, SITE_COLUMNS.map(head))),
      html("tbody", {}, sites.filter((site, n) => state.allSites || n < FEW_SITES || site.key === scene.selected?.key).map(row))),
    sites.length > FEW_SITES && html("button", { type: "button", class: "mv-link", ...sets({ allSites: !state.allSites }) },
      state.allSites ? "Show fewer" : `Show all ${counted(sites.length, "line")}`));
}

// Where there is little room, the folders go first.
function flameLabel(name, bytes, pixels) {
  const labels = [name, name.replace(/^\S*[\\/]/, "")].map((text) => `${text}  ${formatBytes(bytes)}`);
  return labels.find((label) => clipText(label, pixels) === label) ?? clipText(labels[1], pixels);
}

function drawFlames(scene) {
  const { pool, moment, state, width, selected } = scene;
  if (!moment.flames.length) return null;
  const flames = withPaths(moment.flames);
  const focus = flames.find(({ path }) => path === state.flame) ?? { offset: 0, bytes: moment.in_use };
  const x = (offset) => Math.min(Math.max(((offset - focus.offset) * width) / focus.bytes, 0), width);
  const shown = flames.filter(({ offset, bytes }) => x(offset + bytes) - x(offset) >= 1);
  const frame = ({ depth, offset, bytes, name, site, path }) => {
    const [left, length, line] = [x(offset), x(offset + bytes) - x(offset), moment.sites[site]];
    const code = line?.code && `${name} `.startsWith(`${line.name} `) ? line.code : null;
    const tip = [name, code, `${formatBytes(bytes)}, ${formatShare(bytes, moment.in_use)}`].filter(Boolean).join("\n");
    const change = { ...selecting(scene, "tabs", "frame", path), flame: path === state.flame ? null : path };
    const isChosen = selected?.kind === "frame" ? selected.key === path : Boolean(scene.focus?.line.has(line?.key) && `${name} `.startsWith(`${line.name} `));
    const kind = line ? siteKind(pool, line.key) : "shared";
    return svg("g", { class: `mv-flame mv-${kind}`, "data-tip": tip, "aria-current": isChosen, ...sets(change) },
      svg("rect", { x: left, y: depth * FLAME_ROW, width: Math.max(length - 1, 0.8), height: FLAME_ROW - 1, rx: 2 }),
      svg("text", { x: left + 5, y: depth * FLAME_ROW + 13 }, flameLabel(name, bytes, length - 8)));
  };
  return html("div", { class: "mv-flames" },
    heading("Calls that made it",
      html("small", {}, "outermost at the top, as wide as their bytes; click one to widen it"),
      focus.path && html("button", { type: "button", class: "mv-link", ...sets({ flame: null }) }, "Show all")),
    svg("svg", { width, height: (Math.max(...shown.map(({ depth }) => depth)) + 1) * FLAME_ROW, role: "group", "aria-label": "Flame graph" }, shown.map(frame)));
}
