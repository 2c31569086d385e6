// The selection in full: its size, its call stack, and the variables that hold it.

import { siteKind } from "./columns.js";
import { emptyState, html, pathName, sets, swatch } from "./dom.js";
import { counted, formatAge, formatBytes, formatCount, formatShare } from "./format.js";
import { blocksName } from "./moments.js";
import { ownerOf } from "./selection.js";

const FEW_KEEPERS = 6;

function siteOf({ selected, focus, moment, now }) {
  const key = selected.kind === "line" ? selected.key : focus.line.size === 1 ? [...focus.line][0] : null;
  const known = [...(moment?.sites ?? []), ...(moment?.layout?.sites ?? []), ...(now?.whole_run ?? [])];
  return key && (known.find((site) => site.key === key) ?? { key, name: key });
}

function bytesOf({ selected: { kind, key }, focus, moment }, site) {
  if (!moment?.sites) return null;
  if (kind === "line") return site.bytes ?? 0;
  if (kind === "frame") return focus.flame?.bytes ?? 0;
  if (kind === "block") return focus.largest?.inUse ?? 0;
  const repeats = (moment.layers ?? []).flatMap((layer) => layer.repeats).map(([path, bytes]) => ({ key: path, bytes }));
  const rows = kind === "layer" ? [...(moment.layers ?? []), ...repeats] : moment.bands?.[kind === "band" ? "layer" : kind];
  return rows?.find((row) => row.key === key)?.bytes ?? 0;
}

function drawFacts(scene, site) {
  const { selected, focus: { largest }, moment } = scene;
  const [bytes, isBlock] = [bytesOf(scene, site), selected.kind === "block"];
  const fact = (name, value) => value && html("div", {}, html("dt", {}, name), html("dd", {}, value));
  const owner = largest && ownerOf(moment.layout, largest);
  const age = largest && formatAge(largest, scene);
  return html("dl", {},
    bytes !== null && fact(`in use ${blocksName(scene)}`, bytes ? `${formatBytes(bytes)}, ${formatShare(bytes, moment.in_use)} of the pool` : "nothing"),
    selected.kind === "line" && site.blocks > 0 && fact("blocks", formatCount(site.blocks)),
    !isBlock && largest?.blocks === 1 &&
      fact("its largest block", [formatBytes(largest.size), age, owner.layer, owner.role].filter(Boolean).join(", ")),
    isBlock && largest && [
      largest.blocks > 1 && fact("drawn as one", `${counted(largest.blocks, "small block")}; these facts are of the largest`),
      largest.blocks === 1 && fact("requested", `${formatCount(largest.requested)} B`),
      fact("age", age),
      fact("stream", moment.layout.streams[largest.stream]),
      fact("layer", owner.layer),
      fact("role", owner.role),
      fact("address", `0x${largest.address.toString(16)}`),
    ]);
}

// A run of library frames is one row, which opens.
function drawFrames(frames, { state }) {
  const runs = [];
  for (const frame of frames) {
    if (frame[2] || runs.at(-1)?.[0][2] !== false) runs.push([]);
    runs.at(-1).push(frame);
  }
  const row = ([name, code, isOwn]) => html("li", { class: isOwn ? "mv-own" : "mv-quiet" }, pathName(name), code && html("code", {}, code));
  return html("ol", { class: "mv-stack" }, runs.map((run) => {
    if (run.length === 1) return row(run[0]);
    const key = `${run[0][0]} ${run.length}`;
    const isOpen = Boolean(state.unfolded[key]);
    const words = `${counted(run.length, "library frame")}${isOpen ? "" : `, to ${run.at(-1)[0]}`}`;
    return [
      html("li", {}, html("button", { type: "button", class: "mv-branch mv-quiet", "aria-expanded": isOpen, ...sets({ unfolded: { ...state.unfolded, [key]: !isOpen } }) }, words)),
      isOpen && run.map(row),
    ];
  }));
}

function drawStack(scene, site) {
  const { selected, focus, pool, source, store, run } = scene;
  const isOfALine = selected.kind === "line" && site.stack >= 0;
  const number = selected.failed ?? focus.flame?.stack ?? (isOfALine ? site.stack : focus.largest?.stack);
  if (!(number >= 0)) return null;
  const several = isOfALine && site.stacks > 1 ? `The largest of its ${counted(site.stacks, "call stack")}` : "Its call stack";
  const title = Number.isInteger(selected.failed) ? "The call stack of the request that failed"
    : ["layer", "role", "band"].includes(selected.kind) ? "The call stack of its largest block" : several;
  const known = source.ask ? store.ask(source, `stack ${number} ${run.cells.length}`, { about: "stack", pool: pool.id, stack: number }) : source.stacks;
  const frames = known?.stacks?.[number]?.map((n) => known.frames[n]);
  const instead = frames ? "No frames were recorded." : source.ask ? "Asking the kernel. A busy one may answer only when its cell ends." : "Only the kernel had the frames.";
  return html("div", {}, html("b", {}, title), html("small", {}, " outermost first"), frames?.length ? drawFrames(frames, scene) : emptyState(instead));
}

function keepersFor({ selected, pool, run, source, store, when }) {
  if (!source.ask) return { keepers: source.keepers ?? [] };
  if (run.running && !selected.search) return undefined;
  const address = selected.kind === "block" && run.running && !when ? selected.key : null;
  return store.ask(source, `keepers ${address} ${run.running ? selected.search : "final"}`, { about: "keepers", pool: pool.id, address });
}

function drawKeepers(scene, site) {
  const { selected, pool, run, state, source } = scene;
  const answer = keepersFor(scene);
  const search = run.running && source.ask &&
    html("button", { type: "button", class: "mv-search", ...sets({ searches: state.searches + 1, selected: { ...selected, search: state.searches + 1 } }) },
      selected.search ? "Look again" : "Find the variables that hold it");
  if (!answer) return html("div", {}, answer === null ? emptyState("Looking. A busy kernel may answer only when its cell ends.") : search);
  const all = (answer.keepers ?? []).filter((keeper) => keeper.pool === pool.id);
  const direct = all.filter((keeper) => keeper.site === site.key).sort((a, b) => b.size_bytes - a.size_bytes);
  const graphs = direct.length ? [] : all.filter((keeper) => keeper.has_graph).sort((a, b) => b.blocks - a.blocks);
  const found = [...direct, ...graphs].slice(0, FEW_KEEPERS);
  const row = (keeper) => html("tr", { class: "mv-keeper" },
    html("td", { class: "mv-text" }, html("code", {}, keeper.name)), html("td", { class: "mv-text" }, keeper.held), html("td", { class: "mv-text" }, html("code", { class: "mv-letting-go" }, keeper.fix)));
  const none = answer.missing ?? (run.running ? "No variable that holds its blocks was found now. A library may hold them."
    : all.length ? "No variable that holds its blocks was found." : "This recording names no variables. memviz run looks for them at a failure and in a job that leaks.");
  return html("div", {},
    found.length > 0 && html("b", {}, graphs.length ? `No variable holds it, but these keep an autograd graph alive ${found[0].when}` : `The variables that hold it ${found[0].when}`),
    found.length ? html("div", {}, html("table", { class: "mv-table" },
      html("thead", {}, html("tr", {}, ["variable", "holds", "to let go"].map((text) => html("th", { class: "mv-text" }, text)))),
      html("tbody", {}, found.map(row)))) : emptyState(none),
    search);
}

export function drawInspector(scene) {
  const { selected, pool, focus, state } = scene;
  if (!selected) return emptyState("Click a finding, a band, a line, a layer, a frame or a block to inspect it.");
  const site = siteOf(scene);
  const name = { line: site?.name, block: "A block", frame: String(selected.key).split("\n").at(-1) }[selected.kind] ?? (selected.key || "The whole model");
  return html("section", { class: "mv-inspector", "aria-label": "The inspector" },
    html("header", {},
      html("b", {}, site && selected.kind === "line" && swatch(siteKind(pool, site.key)), name),
      site && selected.kind === "block" && html("span", {}, `from ${site.name}`),
      site?.code && ["line", "block"].includes(selected.kind) && html("code", {}, site.code),
      html("span", { class: "mv-controls" },
        focus.pieces.size > 0 && state.tab !== "segments" && html("button", { type: "button", ...sets({ tab: "segments" }) }, "Show its blocks"),
        html("button", { type: "button", class: "mv-close", ...sets({ selected: null }) }, "Close"))),
    drawFacts(scene, site),
    html("div", {}, site && ["line", "block", "frame"].includes(selected.kind) && drawKeepers(scene, site)),
    drawStack(scene, site));
}
