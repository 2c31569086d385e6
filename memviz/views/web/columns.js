// A pool's columns of time, reduced to one moment for each pixel: the highest, so no spike is lost.

import { allNumbers, eachPixel, numbers } from "./scales.js";

// A column has each figure twice: at its peak (side 0), and at its end (side 1).
export function readColumns(columns, pool) {
  const [times, levels] = [numbers(columns.times), numbers(columns.levels, Float32Array)];
  const heat = numbers(columns.heat, Float32Array);
  const count = times.length / 5;
  const width = levels.length / count;
  const level = (i, side, figure) => levels[i * width + 2 * figure + side];
  return {
    count,
    classes: columns.classes,
    start: (i) => times[5 * i],
    end: (i) => times[5 * i + 1],
    peakTime: (i) => times[5 * i + 2],
    cursor: (i, side = 0) => times[5 * i + 3 + side],
    reserved: (i, side) => level(i, side, 0),
    inUse: (i, side) => level(i, side, 1),
    heat: (i, side, row) => heat[2 * (i * columns.classes.length + row) + side],
    // The coloured sites, then the other sites, then what no block explains.
    layers(i, side) {
      const sites = pool.sites.map((_, n) => Math.max(level(i, side, 2 + n), 0));
      const unknown = Math.max(level(i, side, 2 + sites.length), 0);
      const rest = level(i, side, 1) - unknown - sites.reduce((a, b) => a + b, 0);
      // These are 32-bit floats, so a remainder that small is only their rounding.
      return [...sites, rest > level(i, side, 1) * 1e-6 ? rest : 0, unknown];
    },
  };
}

// Calls back with each pixel, and each column and side that shows in it.
export function eachShown(columns, span, x, until, callback) {
  for (let i = 0; i < columns.count; i++) {
    const next = i + 1 < columns.count ? columns.start(i + 1) : Math.max(until, columns.end(i));
    eachPixel(span, x, columns.start(i), columns.end(i), (pixel) => callback(pixel, i, 0));
    eachPixel(span, x, columns.end(i), next, (pixel) => callback(pixel, i, 1));
  }
}

// For each pixel: its highest column and side, if it has one; the most in use; and the most reserved.
export function highestByPixel(columns, pool, span, x) {
  const pixels = Array.from({ length: x.right - x.left }, () => ({ column: null, side: 0, known: -1, inUse: 0, reserved: 0 }));
  const raise = (pixel, inUse, reserved) => {
    pixel.inUse = Math.max(pixel.inUse, inUse);
    pixel.reserved = Math.max(pixel.reserved, reserved);
  };
  eachShown(columns, span, x, span.to, (at, column, side) => {
    const [pixel, inUse] = [pixels[at], columns.inUse(column, side)];
    if (inUse > pixel.known) Object.assign(pixel, { column, side, known: inUse });
    raise(pixel, inUse, columns.reserved(column, side));
  });
  const totals = allNumbers(pool.totals);
  totals.start.forEach((start, i) => {
    eachPixel(span, x, start, totals.end[i], (at) => raise(pixels[at], totals.high[i], totals.reserved_high[i]));
    eachPixel(span, x, totals.end[i], totals.hold_until[i], (at) => raise(pixels[at], totals.last[i], totals.reserved[i]));
  });
  return withWiderSpikes(pixels);
}

// A spike one pixel wide is too faint to see, and too thin to point at.
function withWiderSpikes(pixels) {
  const least = Math.max(...pixels.map(({ inUse }) => inUse)) / 20;
  const isSpike = (at) => at in pixels &&
    pixels[at].inUse - Math.max(pixels[at - 1]?.inUse ?? 0, pixels[at + 1]?.inUse ?? 0) > least;
  return pixels.map((pixel, at) => {
    const spike = pixels[isSpike(at - 1) ? at - 1 : at === pixels.length - 2 && isSpike(at + 1) ? at + 1 : at];
    return { ...spike, reserved: Math.max(spike.reserved, pixel.reserved) };
  });
}

// The last column that starts by this time.
export function columnAt(columns, time) {
  let column = 0;
  while (column + 1 < columns.count && columns.start(column + 1) <= time) column++;
  return column;
}

export function siteKind(pool, key) {
  const colour = pool.sites.findIndex((site) => site?.key === key);
  if (colour >= 0) return `site-${colour}`;
  return key === "(unattributed)" ? "unknown" : "in-use";
}

export const layerNames = (pool) => [
  ...pool.sites.map((site, n) => ({ ...site, kind: `site-${n}` })),
  { name: pool.sites.some(Boolean) ? { role: "buffers and other tensors", layer: "other layers" }[pool.by] ?? "other lines" : "in use", kind: "in-use" },
  { name: pool.has_blocks ? `${pool.by ?? "line"} not known` : "in use", kind: "unknown" },
];
