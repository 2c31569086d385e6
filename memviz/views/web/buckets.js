// One pool's buckets at the chosen moment, and a heat map of its block sizes over time.

import { eachShown, highestByPixel } from "./columns.js";
import { box, emptyState, heading, html, legend, probed, svg } from "./dom.js";
import { formatBytes, formatCount } from "./format.js";
import { momentName, whyNoMoment } from "./moments.js";
import { isInSpan, timeAxis, timeScale } from "./scales.js";
import { drawCursor, timeProbe } from "./timeline.js";

const HEAT = { shades: 6, factor: 4, row: 13 };

export function drawBuckets(scene) {
  const { pool, when, moment } = scene;
  return html("section", { class: "mv-bucket-panel" },
    heading(`Buckets ${momentName(scene)}`, legend(["in-use", "in use"], ["cached", "cached"])),
    (when && whyNoMoment(scene, "buckets")) || drawBucketRows(when ? moment.buckets : pool.buckets, pool),
    pool.has_history && scene.columns.classes.length > 0 && drawHeat(scene));
}

function drawBucketRows(buckets, pool) {
  if (!buckets.length) {
    return emptyState(pool.polled && pool.peak_reserved !== 0 ? "This pool tells only its totals." : "Nothing is allocated.");
  }
  const most = Math.max(1, ...buckets.map((bucket) => bucket.in_use + bucket.cached));
  const part = (kind, bytes) => bytes > 0 && html("i", { class: `mv-${kind}`, style: `width:${(100 * bytes) / most}%` });
  const cell = (value, format) => html("td", { class: value ? null : "mv-quiet" }, value === null ? "–" : format(value));
  const row = (bucket) => html("tr", { class: "mv-bucket" },
    html("td", {}, bucket.label),
    html("td", { class: "mv-wide" }, html("span", { class: "mv-bar" }, part("in-use", bucket.in_use), part("cached", bucket.cached))),
    cell(bucket.in_use, formatBytes), cell(bucket.in_use_blocks, formatCount),
    cell(bucket.cached, formatBytes), cell(bucket.cached_blocks, formatCount),
    cell(bucket.rounding, formatBytes),
    cell(bucket.hits, formatCount), cell(bucket.misses, formatCount),
    html("td", {}, bucket.hit_rate));
  const headings = ["block size", "", "in use", "blocks", "cached", "blocks", "lost to rounding", "hits", "misses", "hit rate, whole run"];
  return html("div", {}, html("table", { class: "mv-table mv-buckets" },
    html("thead", {}, html("tr", {}, headings.map((text) => html("th", {}, text)))),
    html("tbody", {}, buckets.map(row))));
}

function drawHeat(scene) {
  const { pool, span, columns, width, when } = scene;
  const x = timeScale(span, width);
  const all = columns.classes.map((exponent) => ({ exponent, levels: new Float32Array(x.right - x.left) }));
  eachShown(columns, span, x, span.to, (at, column, side) =>
    all.forEach(({ levels }, row) => { levels[at] = Math.max(levels[at], columns.heat(column, side, row)); }));
  const rows = all.filter(({ levels }) => levels.some(Boolean)).reverse();
  const top = 2 ** Math.ceil(Math.log2(Math.max(1024, ...rows.map(({ levels }) => Math.max(...levels)))));
  const shadeOf = (bytes) => (bytes > 0 ? Math.min(Math.floor(Math.log(top / bytes) / Math.log(HEAT.factor)), HEAT.shades - 1) : -1);
  const paths = Array(HEAT.shades).fill("");
  rows.forEach(({ levels }, row) => {
    for (let at = 0, from = 0; at < levels.length; at++) {
      const shade = shadeOf(levels[at]);
      if (shade === shadeOf(levels[at + 1]) && at + 1 < levels.length) continue;
      if (shade >= 0) paths[shade] += box(x.left + from, row * HEAT.row, at + 1 - from, HEAT.row - 1);
      from = at + 1;
    }
  });
  const label = ({ exponent }) => `≤ ${formatBytes(2 ** exponent, null)}`;
  const floor = rows.length * HEAT.row;
  scene.probes.heat = {
    ...timeProbe(scene, x, highestByPixel(columns, pool, span, x)),
    tip(pointer) {
      const row = rows[Math.floor(pointer.y / HEAT.row)];
      const bytes = row?.levels[Math.floor(pointer.x) - x.left];
      return bytes === undefined ? null : `Up to ${formatBytes(bytes)} in use in blocks of ${label(row)}`;
    },
  };
  const keys = paths.map((_, shade) => [`heat mv-heat-${shade}`, `≤ ${formatBytes(top / HEAT.factor ** shade, null)}`]);
  return html("div", { class: "mv-heat-map" },
    heading("In use over time, by block size", html("small", {}, "bytes in use:"), legend(...keys.reverse())),
    svg("svg", { width, height: floor + 24, ...probed("heat", "Bytes in use by block size") },
      svg("g", {}, rows.map((row, n) => svg("text", { x: x.left - 6, y: n * HEAT.row + 10, "text-anchor": "end" }, label(row)))),
      paths.map((d, shade) => svg("path", { class: `mv-heat mv-heat-${shade}`, d })),
      timeAxis(span, x, floor + 2),
      svg("g", {}, when && isInSpan(when.time, span) && drawCursor(x(when.time), 0, floor))));
}
