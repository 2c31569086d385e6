// Puts the panels together.

import { drawBuckets } from "./buckets.js";
import { drawDevices } from "./devices.js";
import { emptyState, html, sets, toggle } from "./dom.js";
import { drawFindings } from "./findings.js";
import { formatBytes } from "./format.js";
import { drawHeads } from "./heads.js";
import { drawInspector } from "./inspector.js";
import { drawLayers } from "./layers.js";
import { drawSegments } from "./segments.js";
import { drawSites } from "./sites.js";
import { drawTimeline } from "./timeline.js";
import { drawWhatIf } from "./whatif.js";

const POOL_PANELS = { timeline: drawTimeline, layers: drawLayers, sites: drawSites, segments: drawSegments, buckets: drawBuckets, whatif: drawWhatIf, inspector: drawInspector };
// A tab's colours mean what the timeline's do, so it chooses how that is stacked.
const COLOURED_BY = { layers: "role", sites: "line", segments: "line" };
const TABS = [["layers", "Layers"], ["sites", "Lines"], ["segments", "Segments"], ["buckets", "Buckets"], ["heads", "Head states"], ["whatif", "What if"]];

function drawNoPool({ run }) {
  if (!run.running) return emptyState("No pool was used in this run.");
  return emptyState(
    html("b", {}, "No pool has been used yet. "),
    "Run code that makes GPU arrays, and it shows here as it runs. With no GPU, start with ",
    html("code", {}, 'memviz.watch("numpy")'), ".");
}

function drawOne(name, scene) {
  if (name === "heads") return drawHeads(scene);
  return scene.pool ? POOL_PANELS[name](scene) : drawNoPool(scene);
}

function drawPools({ pools, pool: chosen }) {
  const chip = (pool) => html("button", { type: "button", class: "mv-pool", "aria-pressed": pool === chosen, "data-failed": pool.failures > 0, ...sets({ pool: pool.id, flame: null }) },
    html("span", {}, html("b", {}, pool.name), html("small", {}, ` on ${pool.device}`)),
    pool.in_use === null
      ? html("span", {}, formatBytes(pool.reserved), html("small", {}, " reserved"))
      : html("span", {}, pool.printed.in_use, html("small", {}, pool.reserved === null ? " in use" : ` of ${formatBytes(pool.reserved)} reserved`)));
  return html("div", { class: "mv-pools" }, pools.length > 1 && pools.map(chip));
}

function drawTop({ run, state, source }) {
  const status = state.paused && run.running ? "paused" : run.status;
  return html("div", { class: "mv-top" },
    html("b", {}, "memviz"),
    html("span", { class: "mv-status", "data-running": status === "live", "data-cut-off": run.isCutOff }, status),
    html("span", { class: "mv-controls" },
      run.running && toggle(state.paused ? "Resume" : "Pause", state.paused, { paused: !state.paused }, { class: "mv-pause" }),
      source.choosesTheme && html("button", { type: "button", class: "mv-theme", ...sets({ theme: source.isDark() ? "light" : "dark" }) }, source.isDark() ? "Light" : "Dark")));
}

function drawDashboard(scene) {
  const { run, state, parts, pool } = scene;
  const hasLanes = parts.heads.lanes.length > 0;
  const tabs = TABS.filter(([name]) => name !== "layers" || pool?.stackings);
  const [chosen] = tabs.find(([name]) => name === state.tab) ?? tabs[0];
  const tab = ([name, label]) => html("button", { type: "button", role: "tab", "aria-selected": chosen === name, ...sets({ tab: name, by: COLOURED_BY[name] }) },
    label, name === "heads" && parts.heads.lanes.some((lane) => lane.ping_pong) && html("i", { class: "mv-key mv-failure" }));
  // It opens under what was clicked, so that nothing moves from under the pointer.
  const inspector = (from) => html("div", {}, scene.selected?.from === from && drawInspector(scene));
  return [
    drawTop(scene),
    html("div", { class: "mv-remarks" }, run.notes.join(" ")),
    drawDevices(scene),
    drawFindings(scene, false),
    inspector("findings"),
    drawPools(scene),
    html("div", {}, drawOne("timeline", scene)),
    inspector("timeline"),
    (pool || hasLanes) && [html("div", { class: "mv-tabs", role: "tablist" }, tabs.map(tab)), html("div", { role: "tabpanel" }, drawOne(chosen, scene))],
    inspector("tabs"),
  ];
}

export function drawPanel(name, scene) {
  if (name === "dashboard") return drawDashboard(scene);
  const top = html("div", {}, scene.run.isCutOff && drawTop(scene));
  if (name === "devices") return [top, scene.run.devices.length ? drawDevices(scene) : drawNoPool(scene)];
  if (name === "findings") return [top, drawFindings(scene, true)];
  return [top, name !== "heads" && name !== "inspector" && drawPools(scene), drawOne(name, scene)];
}
