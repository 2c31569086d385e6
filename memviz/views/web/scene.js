// Works out what the panels are to show, from the parts and from what the reader has chosen.

import { columnAt, readColumns } from "./columns.js";
import { allNumbers, idleStretches } from "./scales.js";
import { focusOf } from "./selection.js";
import { partsNamed } from "./store.js";

function largestAtWork(pools) {
  const size = (pool) => pool.peak_in_use ?? pool.peak_reserved;
  const working = pools.filter((pool) => pool.allocations || pool.failures);
  return [...(working.length ? working : pools)].sort((a, b) => size(b) - size(a))[0];
}

function spanOf(run, state) {
  const end = Math.max(run.time, run.running ? 0.1 : 1e-6);
  const [from, to] = state.zoom ?? [Math.max(end - (state.range ?? Infinity), 0), end];
  return { from, to, timed: run.timed, idle: [] };
}

// Where a zoom has few columns, the kernel can give finer ones.
function columnsFor({ pool, span, store, source, width }) {
  const whole = readColumns(pool.columns, pool);
  if (!store.state.zoom || !source.ask || !pool.has_blocks) return whole;
  const [first, last] = [columnAt(whole, span.from) - 1, columnAt(whole, span.to) + 1];
  if (last - first > width / 2) return whole;
  const between = [
    first < 0 ? null : whole.cursor(first, 1),
    last < whole.count ? whole.cursor(last) : null,
    first < 0 ? whole.start(0) : whole.end(first),
  ];
  const finer = store.ask(source, `zoom ${pool.id} ${pool.by} ${span.from} ${span.to}`, { about: "zoom", pool: pool.id, by: pool.by, between });
  const isUsable = finer?.columns && JSON.stringify(finer.sites) === JSON.stringify(pool.sites);
  return isUsable ? readColumns(finer.columns, pool) : whole;
}

function busyTimes({ columns, pool, parts }) {
  const others = [pool.totals, ...(parts.heads?.lanes ?? []).map((lane) => lane.timeline)].map(allNumbers);
  return [
    ...Array.from({ length: columns.count }, (_, i) => [columns.start(i), columns.end(i)]),
    ...others.flatMap(({ start, end }) => Array.from(start, (time, i) => [time, end[i]])),
  ];
}

function momentFor({ pool, when, stored, now, store, source }) {
  if (!when) return now;
  if (when.cursor === null && !when.kind) return { missing: "The blocks of that moment are not kept." };
  const found = stored.find(({ cursor }) => cursor === when.cursor);
  if (found) return found;
  if (!source.ask) {
    const [nearest] = [...stored].sort((a, b) => Math.abs(a.time - when.time) - Math.abs(b.time - when.time));
    return { missing: "This page has the totals of that moment, but not its blocks.", nearest };
  }
  return store.ask(source, `moment ${pool.id} ${when.cursor} ${when.time}`, { about: "moment", pool: pool.id, when });
}

// `when` is null for the latest moment. `moment` is null until the kernel has given it.
export function sceneOf(parts, store, source, width) {
  const { run } = parts;
  const { state } = store;
  const pools = partsNamed(parts, "pool");
  const pool = pools.find(({ id }) => id === state.pool) ?? largestAtWork(pools);
  const scene = { parts, run, pools, pool, state, store, source, width, span: spanOf(run, state), probes: {} };
  if (!pool) return scene;
  scene.selected = state.selected?.pool === pool.id ? state.selected : null;
  const opening = parts.moments?.[pool.id];
  scene.stored = opening?.stored ?? [];
  scene.when = state.when?.pool === pool.id ? state.when.at : (opening?.opens_at ?? null);
  // A higher peak has come since that one was chosen.
  if (scene.when?.kind === "peak" && scene.when.bytes < pool.jumps[0].bytes) scene.when = { ...scene.when, kind: null };
  const [now, layout] = ["now", "map"].map((name) => partsNamed(parts, name).find((part) => part.pool === pool.id));
  scene.now = now && { ...now, layout };
  scene.columns = columnsFor(scene);
  scene.idle = run.timed && !state.zoom && !state.range ? idleStretches(scene.span, busyTimes(scene)) : [];
  if (state.skipsIdle) scene.span.idle = scene.idle;
  scene.moment = momentFor(scene);
  scene.focus = focusOf(scene);
  return scene;
}

// The scene as the timeline has it: stacked by role or by layer, those take the lines' place.
export function stackedScene(scene) {
  const { pool, state, moment } = scene;
  const wanted = state.by ?? "role";
  const by = wanted === "role" && !pool.stackings?.role ? "layer" : wanted;
  if (!pool.stackings?.[by]) return scene;
  const stacked = { ...scene, pool: { ...pool, ...pool.stackings[by], by } };
  stacked.columns = columnsFor(stacked);
  stacked.moment = moment && { ...moment, sites: moment.bands?.[by] ?? (moment.in_use === 0 ? [] : null) };
  return stacked;
}

// The change of state that shows a moment, or with null the latest.
export const goTo = (pool, at) => ({ pool: pool.id, when: { pool: pool.id, at }, flame: null });
