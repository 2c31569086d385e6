// Words for the chosen moment, and the buttons that choose one.

import { emptyState, html, sets, toggle } from "./dom.js";
import { formatBytes, formatMoment } from "./format.js";
import { isInSpan } from "./scales.js";
import { goTo } from "./scene.js";

export function momentName({ when, run, span, state }) {
  if (!when && run.isCutOff) return "when last seen";
  if (!when) return run.running && !state.paused ? "now" : run.running ? "when paused" : "at the end";
  const time = formatMoment(when.time, span);
  return when.kind ? `at the ${when.kind}, ${time}` : `at ${time}`;
}

// The blocks of a live run are read less often than its totals.
export function blocksName(scene, moment = scene.moment) {
  const { when, run, span } = scene;
  const isStale = !when && (run.running || run.isCutOff) && moment && run.time - moment.time > 1 && moment.in_use !== scene.pool.in_use;
  return isStale ? `as of ${formatMoment(moment.time, span)}` : momentName(scene);
}

export function drawJumps(scene) {
  const { pool, when, run, span } = scene;
  if (!pool.has_history || !pool.has_blocks) return null;
  const failures = pool.jumps.length - 1;
  const jump = (at, n) => {
    const ordinal = Math.max(pool.failures, failures) - failures + n;
    const label = n === 0 ? "Peak" : failures === 1 && ordinal === 1 ? "Failure" : n === 1 ? `Failure ${ordinal}` : `${ordinal}`;
    const tip = n ? `A request for ${formatBytes(at.bytes)} failed at ${formatMoment(at.time, span)}` : "The most that was in use";
    const isOn = when?.kind === at.kind && when.cursor === at.cursor;
    return toggle(label, isOn, { ...goTo(pool, at), ...(!isInSpan(at.time, span) && { zoom: null, range: null }) }, { "data-tip": tip, class: n ? "mv-to-failure" : "mv-to-peak" });
  };
  return html("span", { class: "mv-group mv-jumps" }, pool.jumps.map(jump), toggle(run.running ? "Now" : run.isCutOff ? "Last" : "End", !when, goTo(pool, null)));
}

// Says why there is nothing to draw of the chosen moment, or gives null if there is.
export function whyNoMoment(scene, needed) {
  const { pool, moment } = scene;
  if (!pool.has_blocks) return emptyState("This pool tells only its totals.");
  if (!moment) return emptyState("Asking the kernel for that moment. A busy one may answer only when its cell ends.");
  const { nearest } = moment;
  const at = nearest && (pool.jumps.find(({ cursor }) => cursor === nearest.cursor) ?? { time: nearest.time, cursor: nearest.cursor });
  return moment[needed] ? null : emptyState(moment.missing, " ", at &&
    html("button", { type: "button", ...sets({ ...goTo(pool, at), zoom: null }) }, `Go to the nearest stored moment, at ${formatMoment(at.time, scene.span)}`));
}
