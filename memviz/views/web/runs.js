// Several runs on one page: their curves and tables, and the dashboard of the one that is chosen.

import { heading, html, legend, morph, sets, svg } from "./dom.js";
import { formatBytes } from "./format.js";
import { drawSkipped, idleStretches, timeAxis, timeScale } from "./scales.js";
import { goTo } from "./scene.js";
import { following } from "./selection.js";
import { newStore, partsNamed } from "./store.js";
import { storedSource, unpack } from "./stored.js";
import { drawTable } from "./tables.js";
import { mount } from "./view.js";

const CURVES = { top: 8, floor: 128, height: 152 };

function drawCurves(runs, chosen, width) {
  const span = { from: 0, to: Math.max(1e-6, ...runs.map(({ time }) => time)), timed: runs.every(({ timed }) => timed), idle: [] };
  if (span.timed) span.idle = idleStretches(span, runs.flatMap(({ curve }) => curve.map(([time]) => [time, time])));
  const most = Math.max(1024, ...runs.map(({ curve }) => Math.max(0, ...curve.map(([, bytes]) => bytes))));
  const [x, step] = [timeScale(span, width), 2 ** Math.ceil(Math.log2(most / 4))];
  const y = (bytes) => (CURVES.floor - (bytes / most) * (CURVES.floor - CURVES.top)).toFixed(1);
  const kindOf = (n) => (n === chosen ? "site-0" : runs[n].odd || runs.length === 2 ? "site-1" : "unknown");
  const curve = (n) => svg("path", {
    class: `mv-curve mv-${kindOf(n)}`, ...sets({ run: n }), tabindex: null,
    d: `M${x.left},${y(0)}${runs[n].curve.map(([time, bytes]) => `H${x(time).toFixed(1)}V${y(bytes)}`).join("")}H${x(runs[n].time)}`,
  }, svg("title", {}, runs[n].label));
  const order = runs.map((_, n) => n).sort((a, b) => kindOf(b).localeCompare(kindOf(a)));
  const has = (kind) => order.some((n) => kindOf(n) === kind);
  return html("div", {},
    heading("In use over time, in each one's largest pool", legend(["site-0", runs[chosen].label],
      has("site-1") && ["site-1", runs.length === 2 ? runs[1 - chosen].label : "unlike the rest"], has("unknown") && ["unknown", "the others"])),
    svg("svg", { width, height: CURVES.height, role: "img", "aria-label": "Each run's memory over time" },
      Array.from({ length: Math.floor(most / step) + 1 }, (_, n) => [
        svg("path", { class: "mv-grid", d: `M${x.left},${y(n * step)}H${x.right}` }),
        svg("text", { x: x.left - 6, y: y(n * step), dy: 4, "text-anchor": "end" }, formatBytes(n * step, null)),
      ]),
      order.map(curve),
      drawSkipped(span, x, CURVES.top, CURVES.floor),
      timeAxis(span, x, CURVES.floor)));
}

// What a link of the page means in its run's dashboard.
function changeFor({ pool: name, device, site, finding: kind }, parts) {
  const finding = parts.findings.findings.find((each) => each.kind === kind);
  if (finding) return following(parts, finding);
  const named = partsNamed(parts, "pool").filter((each) => each.name === name);
  const pool = named.find((each) => each.device === device) ?? named[0];
  if (!pool || !site) return pool && { pool: pool.id };
  const selected = { pool: pool.id, from: "timeline", kind: "line", key: site };
  return { ...goTo(pool, pool.has_blocks && pool.has_history ? pool.jumps[0] : null), selected, by: "line", tab: "sites" };
}

export function mountRuns(parent, { title, tables, runs, opens }, isDark) {
  const [body, below] = [html("div", {}), html("div", { class: "mv-chosen" })];
  const root = html("div", { class: "memviz mv-runs tex2jax_ignore mathjax_ignore" }, body);
  parent.append(root, below);
  let [chosen, view, width] = [opens, null, 280];

  function draw() {
    root.dataset.theme = isDark() ? "dark" : "light";
    width = Math.floor(body.clientWidth) || width;
    const linking = (table) => (n) => (table.links?.[n] ? { ...sets(table.links[n]), "aria-current": table.links[n].run === chosen && runs.length > 2 } : {});
    morph(body, html("div", {},
      html("div", { class: "mv-top" }, html("b", {}, "memviz"), html("span", { class: "mv-status" }, title)),
      drawCurves(runs, chosen, width),
      tables.map((table) => drawTable(table, linking(table))),
      html("div", { class: "mv-group mv-choices" }, html("small", {}, "The dashboard of"), runs.map(({ label }, n) =>
        html("button", { type: "button", "aria-pressed": n === chosen, ...sets({ run: n }) }, runs.length > 8 ? label.replace(/^rank /, "") : label)))));
  }

  async function choose(link) {
    chosen = link.run;
    draw();
    const contents = await unpack(runs[link.run].data);
    if (chosen !== link.run) return;
    const store = newStore();
    store.set(changeFor(link, contents.parts) ?? {});
    view?.close();
    below.replaceChildren();
    view = mount(below, "dashboard", store, storedSource(contents, `run-${link.run}`, isDark));
    view.onFrame();
    if (link.pool || link.finding) below.scrollIntoView({ block: "nearest" });
  }

  root.onclick = (event) => {
    const link = event.target.closest("[data-sets]")?.dataset.sets;
    if (link) choose(JSON.parse(link));
  };
  root.onkeydown = (event) => {
    if (event.key === "Enter" && event.target.tagName !== "BUTTON") root.onclick(event);
  };
  const watching = [new ResizeObserver(() => requestAnimationFrame(draw)), new MutationObserver(draw)];
  watching[0].observe(body);
  watching[1].observe(document.body, { attributes: true });
  choose({ run: opens });
  return {
    onFrame() {
      draw();
      view?.onFrame();
    },
    close() {
      watching.forEach((each) => each.disconnect());
      view?.close();
    },
  };
}
