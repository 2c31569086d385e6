// What each site, role or layer of a pool held over time, under what the pool reserved.

import { highestByPixel, layerNames } from "./columns.js";
import { box, clipText, emptyState, heading, html, legend, probed, sets, svg, swatch, toggle } from "./dom.js";
import { counted, formatBytes, formatMoment } from "./format.js";
import { drawHolders } from "./holders.js";
import { drawJumps } from "./moments.js";
import { drawSkipped, isInSpan, numbers, timeAxis, timeScale } from "./scales.js";
import { goTo, stackedScene } from "./scene.js";
import { kindOfBand, selecting } from "./selection.js";

const PLOT = { top: 18, height: 200, axis: 22, cells: 16 };
const HOLDERS_WIDTH = 300;
const RANGES = [["1 min", 60], ["10 s", 10]];

export function drawTimeline(whole) {
  const scene = stackedScene(whole);
  const { pool, run } = scene;
  const isWide = scene.width >= 760;
  const width = isWide ? scene.width - HOLDERS_WIDTH - 16 : scene.width;
  const keys = legend(
    pool.reserved !== null && ["cached", "cached"],
    pool.reserved !== null && ["reserved", "reserved"],
    pool.has_blocks && pool.totals.start.byteLength > 0 && ["unknown", layerNames(pool).at(-1).name],
    run.steps.byteLength > 0 && ["step", "optimiser step"],
    pool.failures > 0 && ["failure", "out of memory"],
  );
  return html("section", { class: "mv-timeline" },
    heading("Memory over time", drawStackings(pool), keys, html("span", { class: "mv-controls" }, drawRanges(scene), drawJumps(scene))),
    html("div", { class: isWide ? "mv-beside" : null },
      html("div", { style: `width:${width}px` }, pool.has_history ? drawChart(scene, width) : emptyState("This file has no history.")),
      drawHolders(scene)),
    html("div", { class: "mv-notes" }, describePool(pool, run.more_pools)));
}

function drawStackings({ stackings, by = "line" }) {
  return stackings && html("span", { class: "mv-group mv-stackings" },
    ["role", "layer", "line"].filter((name) => name !== "role" || stackings.role).map((name) => toggle(`by ${name}`, name === by, { by: name })));
}

function drawRanges({ run, state, idle }) {
  // Late in a long run, a short range would hold only a column or two.
  const isFine = (seconds) => state.range === seconds || seconds > run.time / 100;
  const ranges = run.running && run.timed ? RANGES.filter(([, seconds]) => seconds < run.time && isFine(seconds)) : [];
  return html("span", { class: "mv-group" },
    !ranges.length && !state.zoom && html("small", {}, "Drag to zoom, click for a moment"),
    idle.length > 0 && toggle("Skip idle", state.skipsIdle, { skipsIdle: !state.skipsIdle }, { "data-tip": "Shorten the long waits on the time axis" }),
    (ranges.length > 0 || state.zoom) && toggle("Whole run", !state.zoom && !state.range, { zoom: null, range: null }, { class: "mv-unzoom" }),
    ranges.map(([label, range]) => toggle(label, !state.zoom && state.range === range, { zoom: null, range })));
}

function describePool(pool, morePools) {
  const peaks = [
    pool.in_use !== null && `${pool.printed.peak_in_use} in use`,
    pool.reserved !== null && `${pool.printed.peak_reserved} reserved`,
  ];
  const hits = pool.hit_rate === "–" ? "" : `, ${pool.hit_rate} from the cache`;
  return [
    `${pool.name} peaked at ${peaks.filter(Boolean).join(" and ")}`,
    pool.allocations !== null && `${counted(pool.allocations, "allocation")}${hits}`,
    ...pool.notes,
    morePools > 0 && `${counted(morePools, "smaller pool")} not shown`,
  ].filter(Boolean).join(" · ");
}

function drawChart(scene, width) {
  const { pool, run, span, columns, when } = scene;
  const [x, floor] = [timeScale(span, width), PLOT.top + PLOT.height];
  const pixels = highestByPixel(columns, pool, span, x);
  const most = Math.max(1024, ...pixels.map(({ inUse, reserved }) => Math.max(inUse, reserved)));
  const step = 2 ** Math.ceil(Math.log2(most / 6));
  const y = (bytes) => floor - (bytes / (most * 1.04)) * PLOT.height;
  const edge = (levels) => levels
    .map((bytes, at) => (bytes === levels[at - 1] ? "" : `H${x.left + at}V${y(bytes).toFixed(1)}`))
    .join("");
  const chosen = scene.focus?.[kindOfBand(pool)];
  const isDim = (key) => pool.sites.some((site) => chosen?.has(site?.key)) && !chosen.has(key);
  const area = (kind, levels, key) => levels.some(Boolean) &&
    svg("path", { class: `mv-${kind}`, "data-dim": isDim(key) || null, d: `M${x.left},${floor}${edge(levels)}H${x.right}V${floor}Z` });

  // Each layer is filled from the floor up, the highest first, so that no seam shows between them.
  const order = [...pool.order, pool.order.length, pool.order.length + 1];
  const inOrder = (layers) => order.map((n) => layers[n]);
  const names = inOrder(layerNames(pool));
  const tops = pixels.map(({ column, side }) => {
    let sum = 0;
    return column === null ? names.map(() => 0) : inOrder(columns.layers(column, side)).map((bytes) => (sum += bytes));
  });
  const isUsed = (n) => tops.some((top) => top[n] > (top[n - 1] ?? 0));
  const reserved = pixels.map((pixel) => pixel.reserved);
  const grid = Array.from({ length: Math.floor((most * 1.04) / step) + 1 }, (_, n) => n * step);

  const bandAt = (pointer) => pointer.y <= floor && names[tops[Math.floor(pointer.x) - x.left].findIndex((bytes) => y(bytes) <= pointer.y)]?.key;
  scene.probes.timeline = timeProbe(scene, x, pixels, bandAt);
  const height = floor + PLOT.axis + (run.cells.length ? PLOT.cells : 0);
  return svg("svg", { width, height, ...probed("timeline", `Memory over time, by ${pool.by ?? "line"}`) },
    svg("g", {}, grid.map((bytes) => [
      svg("path", { class: "mv-grid", d: `M${x.left},${y(bytes)}H${x.right}` }),
      svg("text", { x: x.left - 6, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes, null)),
    ])),
    svg("g", { class: "mv-layers" },
      pool.reserved !== null && area("cached", reserved),
      pool.reserved !== null && svg("path", { class: "mv-reserved", d: `M${x.left},${y(reserved[0])}${edge(reserved)}H${x.right}` }),
      pixels.some(({ inUse }, at) => inUse > tops[at].at(-2)) && area("unknown", pixels.map(({ inUse }) => inUse)),
      names.slice(0, -1).map(({ kind, key }, n) => isUsed(n) && area(kind, tops.map((top) => top[n]), key)).reverse()),
    drawSkipped(span, x, PLOT.top, floor),
    drawSteps(numbers(run.steps), span, x, floor),
    svg("g", {}, drawMarks(run.marks, span, x, floor)),
    svg("g", {}, [...new Set(pool.failed_at.filter((time) => isInSpan(time, span)).map((time) => Math.round(x(time))))].map((at) =>
      svg("path", { class: "mv-failure", d: `M${at - 1},${floor}V${PLOT.top + 6}l-4,-6h10l-4,6V${floor}Z` }))),
    timeAxis(span, x, floor),
    svg("g", {}, drawCells(run, span, x, floor + PLOT.axis)),
    svg("g", {}, when && isInSpan(when.time, span) && drawCursor(x(when.time), PLOT.top - 4, floor)));
}

export const drawCursor = (at, top, bottom) => svg("path", { class: "mv-cursor", d: `M${at},${top}V${bottom}` });

function drawSteps(times, span, x, floor) {
  const pixels = new Set(times.filter((time) => isInSpan(time, span)).map((time) => Math.round(x(time))));
  return svg("path", { class: "mv-step", d: [...pixels].map((at) => box(at, floor - 5, 1, 5)).join("") });
}

function drawMarks(marks, span, x, floor) {
  const drawn = [];
  let [lineFrom, labelFrom] = [0, 0];
  for (const mark of marks.filter(({ time }) => isInSpan(time, span))) {
    const at = x(mark.time);
    if (at < lineFrom) continue;
    lineFrom = at + 24;
    drawn.push(svg("path", { class: "mv-mark", d: `M${at},${PLOT.top - 2}V${floor}` }));
    const label = clipText(mark.name, 130);
    const left = Math.min(at, x.right + 14 - label.length * 6.2);
    if (left < labelFrom) continue;
    labelFrom = left + label.length * 6.2 + 10;
    drawn.push(svg("text", { x: left, y: PLOT.top - 6 }, label));
  }
  return drawn;
}

function drawCells(run, span, x, y) {
  const shown = run.cells.filter(([, start, end]) => start <= span.to && (end ?? Infinity) >= span.from);
  return [
    run.cells.length > 0 && svg("text", { class: "mv-axis-name", x: 0, y: y + 11 }, "cells"),
    shown.map(([number, start, end]) => {
      const [until, width] = [end ?? run.time, Math.max(x(end ?? span.to) - x(start) - 1, 3)];
      const zoom = until > start ? sets({ zoom: [start, until] }) : {};
      return svg("g", { class: "mv-cell", "data-tip": `Cell [${number}]. Click to zoom to it`, ...zoom },
        svg("rect", { x: x(start), y, width, height: 14, rx: 3 }),
        width > 26 && svg("text", { x: x(start) + 4, y: y + 11 }, `[${number}]`));
    }),
  ];
}

// What the pointer does over anything with a time axis.
export function timeProbe(scene, x, pixels, bandAt = () => null) {
  const { pool, span, columns, store } = scene;
  const pixelAt = (pointer) => pixels[Math.floor(pointer.x) - x.left];
  const timeOf = (pointer, { column, side }) =>
    column === null || side || !isInSpan(columns.peakTime(column), span) ? x.invert(pointer.x) : columns.peakTime(column);
  return {
    range: [x.left, x.right],
    step: (pointer, by) => ({ x: Math.min(Math.max(pointer ? pointer.x + by : x.left, x.left), x.right - 1), y: 4 }),
    tip(pointer) {
      const pixel = pixelAt(pointer);
      if (!pixel) return null;
      const layers = pixel.column === null ? [] : columns.layers(pixel.column, pixel.side);
      const row = (kind, name, bytes) => html("div", { class: "mv-tip-row" }, swatch(kind), html("span", {}, name), formatBytes(bytes));
      return [
        html("b", {}, formatMoment(timeOf(pointer, pixel), span)),
        pool.reserved !== null && row("reserved", "reserved", pixel.reserved),
        row("none", "in use", pool.in_use === null ? null : pixel.inUse),
        layerNames(pool).map(({ kind, name }, n) => layers[n] > 0 && name !== "in use" && row(kind, name, layers[n])).reverse(),
      ];
    },
    click(pointer) {
      const pixel = pixelAt(pointer);
      if (!pixel || !pool.has_blocks) return;
      const time = timeOf(pointer, pixel);
      const near = pool.jumps.findLast((jump) => isInSpan(jump.time, span) && Math.abs(x(jump.time) - pointer.x) <= 3);
      const { column, side } = pixel;
      const at = near ?? (column === null ? { time, cursor: null }
        : { time, cursor: columns.cursor(column, side), by: pool.by, layers: columns.layers(column, side), reserved: columns.reserved(column, side) });
      const band = bandAt(pointer);
      store.set({ ...goTo(pool, at), ...(band && selecting({ ...scene, selected: null }, "timeline", kindOfBand(pool), band)) });
    },
    drag(from, to) {
      const zoom = [x.invert(Math.min(from, to)), x.invert(Math.max(from, to))];
      if (zoom[1] - zoom[0] > 1e-6) store.set({ zoom });
    },
  };
}
