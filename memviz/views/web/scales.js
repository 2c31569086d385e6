// From numbers to pixels.

import { box, svg } from "./dom.js";
import { formatMoment } from "./format.js";

const MARGIN = { left: 66, right: 14 };

const [IDLE_WIDTH, MAX_IDLE, LEAST_IDLE_SECONDS] = [26, 12, 1];
const decoded = new WeakMap();

// Numbers arrive as DataViews on a message, where they need not be aligned.
export function numbers(view, Type = Float64Array) {
  if (!decoded.has(view)) {
    decoded.set(view, new Type(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength)));
  }
  return decoded.get(view);
}

export const allNumbers = (views) =>
  Object.fromEntries(Object.entries(views).map(([name, view]) => [name, numbers(view)]));

// Maps the times of a span onto the pixels between the margins, clamped. Each of its idle
// stretches gets only a few pixels.
export function timeScale(span, width) {
  const [left, right] = [MARGIN.left, Math.max(width - MARGIN.right, MARGIN.left + 50)];
  const idleWidth = Math.min(IDLE_WIDTH, (right - left) / 3 / span.idle.length);
  const busy = span.idle.reduce((rest, [from, to]) => rest - (to - from), span.to - span.from);
  const perSecond = (right - left - idleWidth * span.idle.length) / busy;
  const [times, pixels] = [[span.from, ...span.idle.flat(), span.to], [left]];
  times.slice(1).forEach((time, n) => pixels.push(pixels[n] + (n % 2 ? idleWidth : (time - times[n]) * perSecond)));
  const between = (from, to) => (value) => {
    if (value <= from[0]) return to[0];
    const n = from.findIndex((edge) => value < edge);
    return n < 0 ? to.at(-1) : to[n - 1] + ((value - from[n - 1]) * (to[n] - to[n - 1])) / (from[n] - from[n - 1]);
  };
  return Object.assign(between(times, pixels), { invert: between(pixels, times), left, right, perSecond });
}

// The long waits of a span, such as those between cells. `busy` has [from, to] for what happened.
export function idleStretches(span, busy) {
  const gaps = [];
  let at = span.from;
  for (const [from, to] of [...busy.sort((a, b) => a[0] - b[0]), [span.to, span.to]]) {
    if (Math.min(from, span.to) > at) gaps.push([at, Math.min(from, span.to)]);
    at = Math.max(at, to);
  }
  const length = ([from, to]) => to - from;
  gaps.sort((a, b) => length(b) - length(a));
  // A loop's own pauses are many and alike, so the first gap that is not cut sets the scale.
  const usual = length(gaps[MAX_IDLE] ?? [0, 0]);
  const long = gaps.filter((gap) => length(gap) >= Math.max(LEAST_IDLE_SECONDS, 8 * usual)).slice(0, MAX_IDLE);
  const rest = long.reduce((sum, gap) => sum - length(gap), span.to - span.from);
  const margin = Math.max(rest / 100, 0.01);
  return long.filter((gap) => length(gap) > rest / 4).map(([from, to]) => [from + margin, to - margin]).sort((a, b) => a[0] - b[0]);
}

export const isInSpan = (time, span) => span.from <= time && time <= span.to;

// Fades what is drawn in the idle stretches.
export const drawSkipped = (span, x, top, floor) =>
  svg("path", { class: "mv-skipped", d: span.idle.map(([from, to]) => box(x(from), top, x(to) - x(from), floor - top)).join("") });

const TIME_STEPS = [
  ...[1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]),
  ...[10, 30, 60, 120, 300, 600, 1800, 3600],
];

export function timeAxis(span, x, y) {
  const rough = Math.max(80 / x.perSecond, span.timed ? 0 : 1e-3);
  const step = TIME_STEPS.find((seconds) => seconds >= rough) ?? 3600 * Math.ceil(rough / 3600);
  const ticks = [];
  let last = -Infinity;
  for (let n = Math.ceil(span.from / step); n * step <= span.to; n++) {
    const idle = span.idle.find(([from, to]) => from < n * step && n * step < to);
    if (idle) n = Math.max(Math.ceil(idle[1] / step) - 1, n);
    const at = x(n * step);
    if (idle || at - last < 50) continue;
    last = at;
    ticks.push(
      svg("path", { class: "mv-axis", d: `M${at},${y}v4` }),
      svg("text", { x: at, y: y + 16, "text-anchor": "middle" }, formatMoment(n * step, span, step)),
    );
  }
  return svg("g", {},
    svg("path", { class: "mv-axis", d: `M${x.left},${y}H${x.right}` }),
    svg("text", { class: "mv-axis-name", x: 0, y: y + 16 }, span.timed ? "time" : ""),
    ticks,
    span.idle.map(([from, to]) => {
      const at = (x(from) + x(to)) / 2;
      return svg("path", { class: "mv-break", d: `M${at - 5},${y + 5}l4,-10m2,10l4,-10` });
    }));
}

// Calls back with each pixel from one time to another, and none if both are outside the span.
export function eachPixel(span, x, from, to, callback) {
  if (to < span.from || from > span.to) return;
  const last = Math.min(Math.floor(x(to)), x.right - 1);
  for (let pixel = Math.min(Math.floor(x(from)), last); pixel <= last; pixel++) callback(pixel - x.left);
}
