// The one selection that all panels share: a line, role, layer, band, frame, block or finding.

import { numbers } from "./scales.js";
import { partsNamed } from "./store.js";

const PIECE_FIELDS = ["size", "state", "stream", "blocks", "inUse", "requested", "site", "made", "stack", "label", "address"];
const STACKED_BY = { line: "line", frame: "line", role: "role", band: "layer" };
const piecesRead = new WeakMap();

export function piecesOf(layout) {
  if (!piecesRead.has(layout.pieces)) {
    const data = numbers(layout.pieces);
    const piece = (_, n) => Object.fromEntries(PIECE_FIELDS.map((field, at) => [field, data[n * PIECE_FIELDS.length + at]]));
    piecesRead.set(layout.pieces, Array.from({ length: data.length / PIECE_FIELDS.length }, piece));
  }
  return piecesRead.get(layout.pieces);
}

export function ownerOf(layout, piece) {
  const [layer, folded, band, role] = layout.labels[piece.label];
  return { site: layout.sites[piece.site], layer, folded, band, role };
}

// The change of state that selects something, or lets go of it if it is selected already.
// `from` is the part of the dashboard that the inspector then opens under.
export function selecting({ pool, selected, state }, from, kind, key, more = {}) {
  if (selected?.kind === kind && selected.key === key) return { selected: null };
  return { pool: pool.id, selected: { pool: pool.id, from, kind, key, ...more }, by: STACKED_BY[kind] ?? state.by };
}

export const kindOfBand = ({ by }) => ({ role: "role", layer: "band" })[by] ?? "line";

// A finding leads to its pool, to the moment that shows it best, and to its line.
export function following(parts, finding) {
  if (finding.kind === "ping pong") return { tab: "heads", selected: null };
  const pool = partsNamed(parts, "pool").find((each) => each.name === finding.pool && each.device === finding.device);
  if (!pool) return null;
  const now = partsNamed(parts, "now").find((each) => each.pool === pool.id);
  const [held, most] = [now?.sites, now?.whole_run].map((sites) => sites?.find(({ key }) => key === finding.site));
  const hasFailed = finding.kind === "out of memory" || finding.kind === "recovered";
  const isOver = finding.kind === "leak" && (held?.bytes ?? 0) < (most?.at_peak ?? 0) / 2;
  const at = !pool.has_blocks || !pool.has_history ? null : hasFailed ? pool.jumps.at(-1) : isOver ? pool.jumps[0] : null;
  const isOfTheCache = finding.cause === "fragmentation" || ["fragmentation", "stream caches", "private pools"].includes(finding.kind);
  const tab = isOfTheCache ? "segments" : ["bucket growth", "rounding waste", "flush thrash"].includes(finding.kind) ? "buckets" : null;
  const line = { pool: pool.id, from: "findings", kind: "line", key: finding.site, finding: finding.kind, failed: finding.stack };
  return {
    pool: pool.id, when: { pool: pool.id, at }, zoom: null, range: null, flame: null, selected: finding.site ? line : null,
    ...(tab && { tab }), ...(finding.site && !hasFailed && { by: "line" }),
  };
}

// The chosen frame is known by the names that lead to it, which outlast a change in the bytes.
export function withPaths(flames) {
  const names = [];
  return [...flames].sort((a, b) => a[1] - b[1] || a[0] - b[0]).map(([depth, offset, bytes, name, site, stack]) => {
    names.splice(depth, Infinity, name);
    return { depth, offset, bytes, name, site, stack, path: names.join("\n") };
  });
}

const isWithin = (path, outer) => path !== null && (outer === "" || `${path}.`.startsWith(`${outer}.`));

function matcherOf({ kind, key }, moment, flame) {
  if (kind === "block") return (piece) => piece.address === key;
  if (kind === "line") return (_, { site }) => site?.key === key;
  if (kind === "layer") return (_, { layer, folded, band }) => isWithin(folded, key) || isWithin(layer, key) || band === key;
  if (kind !== "frame") return (_, owner) => owner[kind] === key;
  const [pairs, stacks] = [flame ? numbers(moment.stack_offsets) : [], new Set()];
  for (let n = 0; n < pairs.length; n += 2) if (flame.offset <= pairs[n + 1] && pairs[n + 1] < flame.offset + flame.bytes) stacks.add(pairs[n]);
  return (piece) => stacks.has(piece.stack);
}

// The selection's blocks at the chosen moment, and the rows and bands that they are in.
export function focusOf({ selected, moment }) {
  if (!selected) return null;
  const { kind, key } = selected;
  const flame = kind === "frame" ? withPaths(moment?.flames ?? []).find(({ path }) => path === key) : null;
  const [layout, matches] = [moment?.layout, matcherOf(selected, moment, flame)];
  const pieces = layout ? piecesOf(layout).filter((piece) => piece.blocks && matches(piece, ownerOf(layout, piece))) : [];
  const owners = pieces.map((piece) => ownerOf(layout, piece));
  const keys = (own, of) => new Set(kind === own ? [key] : owners.map(of));
  const lines = keys("line", ({ site }) => site.key);
  if (moment?.sites?.[flame?.site]) lines.add(moment.sites[flame.site].key);
  return {
    flame,
    pieces: new Set(pieces),
    largest: pieces.reduce((most, piece) => (piece.inUse > (most?.inUse ?? -1) ? piece : most), null),
    line: lines,
    role: keys("role", ({ role }) => role),
    band: keys("band", ({ band }) => band),
    layer: keys("layer", ({ folded }) => folded),
  };
}
