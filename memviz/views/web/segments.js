// The address map: a pool's segments one after another, wrapped like lines of text.

import { layerNames, siteKind } from "./columns.js";
import { box, emptyState, heading, html, legend, probed, svg, swatch } from "./dom.js";
import { counted, formatAge, formatBytes, formatCount } from "./format.js";
import { blocksName, whyNoMoment } from "./moments.js";
import { ownerOf, piecesOf, selecting } from "./selection.js";

// In the order of layout.State.
const PIECE_STATES = [
  { kind: null, words: "in use" },
  { kind: "unknown", words: "freed, but waiting for another stream" },
  { kind: "stranded", words: "free, but stranded beside a live block" },
  { kind: "cached", words: "free and releasable" },
  { kind: "others", words: "free, but kept for a CUDA graph or a MemPool" },
  { kind: null, words: "small blocks and the gaps between them" },
];
const MIXED = 5;
const MAP = { row: 22, height: 17, gap: 4, least: 4, rows: 14 };

// Gives each stretch and piece its place along one line, which is then cut into rows.
function placePieces(layout, width) {
  const all = piecesOf(layout);
  const total = layout.stretches.reduce((sum, [, size]) => sum + size, 0);
  const rows = Math.min(Math.max(Math.ceil(layout.stretches.length / 6), Math.ceil(all.length / 100), 3), MAP.rows);
  const room = Math.max(rows * width - layout.stretches.length * (MAP.gap + 1), width);
  let [at, offset] = [0, 0];
  return layout.stretches.map(([address, size, segments, count]) => {
    const length = Math.max((size * room) / total, MAP.least);
    if (length < width / 3 && (at % width) + length > width) at = Math.ceil(at / width) * width;
    const stretch = { address, size, segments, from: at, to: at + length, pieces: [] };
    for (let n = 0, inside = 0; n < count; n++) {
      const piece = all[offset++];
      piece.from = at + (inside * length) / size;
      inside += piece.size;
      stretch.pieces.push(Object.assign(piece, { to: at + (inside * length) / size }));
    }
    at += length + MAP.gap;
    return stretch;
  });
}

function wrappedBox(from, to, width, top = 0, height = MAP.height) {
  let d = "";
  for (let row = Math.floor(from / width); row * width < to; row++) {
    const [left, right] = [Math.max(from - row * width, 0), Math.min(to - row * width, width)];
    d += box(left, row * MAP.row + 1 + top, right - left, height);
  }
  return d;
}

export function drawSegments(scene) {
  const { pool, moment } = scene;
  const why = whyNoMoment(scene, "layout");
  const title = `${moment?.layout?.stretches[0]?.[2] === 0 ? "Blocks" : "Segments"} ${blocksName(scene, moment?.layout)}`;
  if (why || !moment.layout.stretches.length) {
    return html("section", { class: "mv-segments" }, heading(title), why ?? emptyState("Nothing is reserved."));
  }
  const width = scene.width - 2;
  const stretches = placePieces(moment.layout, width);
  const kindOf = (piece) => PIECE_STATES[piece.state].kind ?? siteKind(pool, moment.layout.sites[piece.site]?.key);
  const [free, live, chosen] = [new Map(), new Map(), new Map()];
  const add = (paths, kind, d) => paths.set(kind, (paths.get(kind) ?? "") + d);
  for (const piece of stretches.flatMap(({ pieces }) => pieces)) {
    const length = piece.to - piece.from;
    if (!piece.blocks || piece.state === MIXED) add(free, piece.state === MIXED ? "stranded" : kindOf(piece), wrappedBox(piece.from, piece.to, width));
    // A block is never thinner than a pixel: the smallest are the ones that strand the rest.
    const filled = piece.state === MIXED ? (length * piece.inUse) / piece.size : length - (length > 4);
    const d = wrappedBox(piece.from, piece.from + Math.max(filled, 1.2), width);
    if (piece.blocks) add(live, kindOf(piece), d);
    if (scene.focus?.pieces.has(piece)) add(chosen, kindOf(piece), d);
  }
  scene.probes.segments = mapProbe(scene, stretches, width, kindOf);
  const hatch = `mv-hatch-${scene.source.id}`;
  const path = ([kind, d]) => svg("path", { class: `mv-${kind}`, d, style: kind === "stranded" ? `fill:url(#${hatch})` : null });
  const keys = layerNames(pool).filter(({ kind, name }) => name && live.has(kind)).map(({ kind, name }) => [kind, name]);
  return html("section", { class: "mv-segments" },
    heading(title, legend(...keys, free.has("stranded") && ["stranded", "stranded"], free.has("others") && ["others", "kept for private pools"], free.has("cached") && ["cached", "releasable"])),
    html("div", { class: "mv-notes" }, describeLayout(scene, stretches)),
    svg("svg", { width: width + 2, height: Math.ceil(stretches.at(-1).to / width) * MAP.row, ...probed("segments", "The address map") },
      svg("pattern", { id: hatch, width: 5, height: 5, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" },
        svg("rect", { class: "mv-hatch-back", width: 5, height: 5 }), svg("rect", { class: "mv-hatch-line", width: 1.4, height: 5 })),
      svg("g", {}, [...free].map(path)),
      svg("path", { class: "mv-outline", d: stretches.map(({ from, to, segments }) => (segments ? wrappedBox(from, to, width) : "")).join("") }),
      svg("g", { class: "mv-live", "data-dim": chosen.size > 0 || null }, [...live].map(path)),
      svg("g", { class: "mv-picked" }, [...chosen].map(path))));
}

// A block that is too thin to point at is found from beside it.
function pieceAt(stretches, at) {
  const stretch = stretches.find(({ from, to }) => from - 1 <= at && at <= to + 1);
  const isNear = (piece) => piece.from - 1.5 <= at && at <= Math.max(piece.to, piece.from + 1) + 1.5;
  const piece = stretch?.pieces.find((each) => each.blocks && each.to - each.from < 3 && isNear(each)) ??
    stretch?.pieces.find(({ to }) => at <= to) ?? stretch?.pieces.at(-1);
  return { stretch, piece };
}

function mapProbe(scene, stretches, width, kindOf) {
  const along = (pointer) => Math.floor(pointer.y / MAP.row) * width + pointer.x;
  return {
    tip: (pointer) => describePiece(scene, pieceAt(stretches, along(pointer)), kindOf),
    click(pointer) {
      const { piece } = pieceAt(stretches, along(pointer));
      scene.store.set(piece?.blocks ? selecting(scene, "tabs", "block", piece.address) : { selected: null });
    },
    step(pointer, by) {
      const middles = stretches.flatMap(({ pieces }) => pieces).map(({ from, to }) => (from + to) / 2);
      const now = pointer ? along(pointer) : -1;
      const at = (by > 0 ? middles.find((each) => each > now + 0.5) : middles.findLast((each) => each < now - 0.5)) ?? Math.max(now, 0);
      return { x: at % width, y: (Math.floor(at / width) + 0.5) * MAP.row };
    },
  };
}

function describeLayout({ moment, when }, stretches) {
  const pieces = stretches.flatMap((stretch) => stretch.pieces);
  const sum = (rows, field) => rows.reduce((total, row) => total + row[field], 0);
  const blocks = `${counted(sum(pieces, "blocks"), "block")} with ${formatBytes(sum(pieces, "inUse"))} in use`;
  const segments = sum(stretches, "segments");
  if (!segments) return `${blocks}, in the order of their addresses.`;
  const { releasable } = moment.layout;
  const kept = sum(pieces.filter(({ state }) => PIECE_STATES[state].kind === "others"), "size");
  const stranded = sum(stretches, "size") - sum(pieces, "inUse") - releasable - kept;
  const largest = Math.max(0, ...pieces.filter(({ blocks }) => !blocks).map(({ size }) => size));
  const failed = when?.kind === "failure" ? ` The request was for ${formatBytes(when.bytes)}, and the largest free piece is ${formatBytes(largest)}.` : "";
  return `${counted(segments, "segment")} ${segments === 1 ? "holds" : "hold"} ${blocks}. ${formatBytes(stranded)} is stranded and ${formatBytes(releasable)} is releasable.${kept ? ` ${formatBytes(kept)} is kept for private pools.` : ""}${failed}`;
}

function describePiece(scene, { stretch, piece }, kindOf) {
  if (!piece) return null;
  const { moment } = scene;
  const { site, layer, role } = ownerOf(moment.layout, piece);
  const what = piece.blocks > 1 ? `${counted(piece.blocks, "small block")}, ${formatBytes(piece.inUse)} in use` : `${formatBytes(piece.size)}, ${PIECE_STATES[piece.state].words}`;
  const home = stretch.segments > 1 ? `${counted(stretch.segments, "small segment")} from` : `a segment of ${formatBytes(stretch.size)} at`;
  return [
    html("b", {}, what),
    site && html("div", {}, swatch(kindOf(piece)), piece.blocks > 1 ? "the largest from " : "", site.name),
    site?.code && html("code", {}, site.code),
    site && (layer || role) && html("div", {}, [layer, role].filter(Boolean).join(", ")),
    piece.blocks === 1 && piece.requested !== piece.size && html("div", {}, `${formatCount(piece.requested)} B requested`),
    html("div", {}, piece.blocks ? `${formatAge(piece, scene)}, ` : "", moment.layout.streams[piece.stream]),
    stretch.segments > 0 && html("small", {}, `in ${home} ${stretch.address}`),
  ];
}
