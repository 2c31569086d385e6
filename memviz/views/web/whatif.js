// What other allocators and settings would reserve.

import { emptyState, heading, html, legend, sets } from "./dom.js";
import { drawLine, drawTable, headCells, isCode, rowCells } from "./tables.js";

export function drawWhatIf(scene) {
  const { pool, run, state, store, source } = scene;
  const again = run.running &&
    html("button", { type: "button", ...sets({ replay: state.replay + 1 }) }, state.replay ? "Replay again" : "Replay the run so far");
  const capacity = source.ask && html("label", {}, "Capacity ",
    html("input", { name: "capacity", value: state.capacity, size: 9, placeholder: "24 GiB", "data-lm-suppress-shortcuts": true }));
  const section = (title, ...body) => html("section", { class: "mv-whatif" }, heading(title, html("span", { class: "mv-controls" }, capacity, again)), body);
  if (run.running && !state.replay) {
    return section("What if", emptyState("A replay predicts what other allocators and settings would reserve. It takes a few seconds of the kernel's time."));
  }
  const key = `whatif ${pool.id} ${run.running ? state.replay : "final"} ${state.capacity}`;
  const absent = { missing: source.whatIfs ? "This page has no replay of that pool. The command memviz whatif gives one." : "A replay needs the kernel." };
  const result = source.ask ? store.ask(source, key, { about: "whatif", pool: pool.id, capacity: state.capacity }) : source.whatIfs?.[pool.id] ?? absent;
  if (!result) return section("What if", emptyState("Replaying. A busy kernel may answer only when its cell ends."));
  if (result.missing) return section("What if", emptyState(result.missing));

  const peaks = result.peaks.filter(Boolean).sort((a, b) => a - b);
  const most = Math.max(result.floor, Math.min(peaks.at(-1) ?? 0, 4 * (peaks[peaks.length >> 1] ?? 0)));
  const part = (kind, bytes) => html("i", { class: `mv-${kind}`, style: `width:${(100 * bytes) / most}%` });
  const bar = (peak) => html("td", { class: "mv-wide" }, peak && html("span", { class: "mv-bar" },
    part("in-use", Math.min(result.floor, peak)), peak > result.floor && part("cached", Math.min(peak, most) - result.floor)));
  const row = (texts, n) => {
    const [first, ...rest] = rowCells(result.columns, texts);
    const isFloor = n === result.rows.length - 1;
    return html("tr", { class: result.recorded[n] ? "mv-recorded" : n >= result.peaks.length ? "mv-quiet" : null }, first, bar(isFloor ? result.floor : result.peaks[n]), rest);
  };
  const [first, ...rest] = headCells(result.columns);
  return section(result.title,
    html("div", { class: "mv-advice" }, result.verdict.split("\n").map((line) => (isCode(line) ? drawLine(line) : html("div", {}, line))), result.line && html("pre", {}, result.line)),
    html("div", {}, html("table", { class: "mv-table mv-candidates" },
      html("thead", {}, html("tr", {}, first, html("th", {}, legend(["in-use", "requested"], ["cached", "waste"])), rest)),
      html("tbody", {}, result.rows.map(row)))),
    html("div", { class: "mv-notes" }, result.notes.map((note) => html("div", {}, note))),
    result.checkpointing.map((table) => drawTable(table)));
}
