// A lane for each synced buffer, whose head moves between three tracks, and the state diagram.

import { box, emptyState, heading, html, legend, sets, svg, swatch } from "./dom.js";
import { counted, formatBytes, formatCount } from "./format.js";
import { allNumbers, timeAxis, timeScale } from "./scales.js";

// In the order of memviz.Head. `node` is its place in the diagram.
const HEADS = [
  { name: "UNINITIALIZED", kind: "uninitialized", y: 21.5, height: 2, node: [58, 110] },
  { name: "HEAD_AT_CPU", kind: "cpu", y: 27, height: 9, node: [185, 196], track: "CPU" },
  { name: "HEAD_AT_GPU", kind: "gpu", y: 9, height: 9, node: [185, 24], track: "GPU" },
  { name: "SYNCED", kind: "synced", y: 18, height: 9, node: [318, 110], track: "synced" },
];
const COPIES = [
  { tag: 16, arrow: (at) => `M${at},43l3,-5h-6Z` },
  { tag: 32, arrow: (at) => `M${at},2l3,5h-6Z` },
];
const EDGES = [[0, 1], [0, 2], [1, 2], [2, 1], [1, 3], [3, 1], [2, 3], [3, 2]];
const DIAGRAM = { width: 372, height: 220, node: [104, 24] };

export function drawHeads(scene) {
  const { parts: { heads }, span, state } = scene;
  const keys = legend(["gpu", "at GPU"], ["synced", "synced"], ["cpu", "at CPU"]);
  if (!heads.lanes.length) {
    return html("section", { class: "mv-heads" }, heading("Head states"),
      emptyState("No synced buffer has been used. Each ", html("code", {}, "memviz.SyncedMemory"), " gets a lane here."));
  }
  const isWide = scene.width >= 860;
  const width = isWide ? scene.width - DIAGRAM.width - 16 : scene.width;
  const [x, chosen] = [timeScale(span, width), heads.lanes.find(({ id }) => id === state.lane)];
  return html("section", { class: "mv-heads" },
    heading("Head states", keys, html("span", { class: "mv-legend" }, "▲ copy to device", html("span", {}, "▼ copy to host"))),
    html("div", { class: isWide ? "mv-beside" : null },
      html("div", { style: `width:${width}px` },
        heads.lanes.map((lane) => drawLane(lane, span, x, width, lane === chosen)),
        svg("svg", { width, height: 22 }, timeAxis(span, x, 3)),
        heads.more_lanes > 0 && html("small", {}, `${formatCount(heads.more_lanes)} less recently active buffers are not shown`)),
      html("div", { class: "mv-diagram" },
        html("div", {}, html("b", {}, "Transitions"), " of ", chosen?.name ?? "all buffers", !chosen && html("small", {}, " · click a lane for its own")),
        drawDiagram(chosen ?? heads, chosen ? chosen.ping_pong > 0 : heads.lanes.some((lane) => lane.ping_pong)))));
}

function drawLane(lane, span, x, width, isChosen) {
  const data = allNumbers(lane.timeline);
  const paths = HEADS.map(() => "");
  const hold = (head, from, to) => {
    if (to >= span.from && from <= span.to) paths[head] += box(x(from), HEADS[head].y, Math.max(x(to) - x(from), 1), HEADS[head].height);
  };
  const copies = COPIES.map(() => []);
  data.start.forEach((start, i) => {
    hold(data.head[i], data.end[i], data.start[i + 1] ?? lane.closed ?? Infinity);
    if (data.end[i] < span.from || start > span.to) return;
    // Within an interval the order is lost, so each head entered is drawn across all of it.
    HEADS.forEach((_, head) => data.tags[i] & (1 << head) && hold(head, start, data.end[i]));
    COPIES.forEach(({ tag }, way) => {
      if (data.tags[i] & tag && !(x(start) < copies[way].at(-1) + 7)) copies[way].push(x(start));
    });
  });
  const closed = lane.closed !== null;
  const { kind } = closed ? HEADS[0] : HEADS.find(({ name }) => name === lane.head);
  const story = counted(lane.transitions, "transition") + (lane.last_move ? `, the last by ${lane.last_move}` : "");
  return html("div", { class: "mv-lane", "aria-current": isChosen, "data-tip": story, ...sets({ lane: isChosen ? null : lane.id }) },
    html("header", {},
      html("b", {}, lane.name),
      html("small", {}, `${formatBytes(lane.size)} on ${lane.device}`),
      lane.ping_pong > 0 && html("span", { class: "mv-badge" }, `ping-pong: ${counted(lane.ping_pong, "needless upload")}`),
      html("small", { class: "mv-traffic" }, `▲ ${formatCount(lane.to_device)} ▼ ${formatCount(lane.to_host)} · ${formatBytes(lane.copied)} copied in ${lane.copy_time}`),
      html("span", { class: "mv-head" }, swatch(kind), closed ? "closed" : lane.head)),
    svg("svg", { width, height: 45, role: "img", "aria-label": story },
      svg("rect", { class: "mv-track", x: x.left, width: x.right - x.left, height: 45, rx: 4 }),
      HEADS.slice(1).map(({ y, track }) => svg("text", { class: "mv-track-name", x: x.left - 6, y: 25.5 + (y - 18) * 1.25, "text-anchor": "end" }, track)),
      paths.map((d, head) => svg("path", { class: `mv-${HEADS[head].kind}`, d })),
      svg("path", { class: lane.ping_pong ? "mv-copies mv-failure" : "mv-copies", d: COPIES.flatMap(({ arrow }, way) => copies[way].map(arrow)).join("") })));
}

function drawDiagram({ edges }, hasPingPong) {
  const countOf = (from, to) => edges.find((edge) => edge[0] === from && edge[1] === to)?.[2] ?? 0;
  const most = Math.max(1, ...EDGES.map(([from, to]) => countOf(from, to)));
  const arrow = ([from, to]) => {
    const [[x0, y0], [x1, y1], count] = [HEADS[from].node, HEADS[to].node, countOf(from, to)];
    const length = Math.hypot(x1 - x0, y1 - y0);
    const [dx, dy] = [(x1 - x0) / length, (y1 - y0) / length];
    // The two ways between a pair run side by side, and each stops short of the nodes.
    const [side, inset] = [from ? 6 : 0, 20 / Math.abs(dy)];
    const point = (along, across) => [x0 + dx * along - dy * (side + across), y0 + dy * along + dx * (side + across)];
    const [labelX, labelY] = point(length / 2, 9);
    const isWasteful = hasPingPong && from + to === 3 && from * to === 2 && count > 0;
    return svg("g", { class: `mv-edge${count ? "" : " mv-idle"}${isWasteful ? " mv-failure" : ""}`, "data-edge": `${HEADS[from].name}>${HEADS[to].name}` },
      svg("path", { d: `M${point(inset, 0)}L${point(length - inset - 6, 0)}`, "stroke-width": 1 + (2.5 * count) / most }),
      svg("path", { class: "mv-point", d: `M${point(length - inset, 0)}L${point(length - inset - 9, 4.5)}L${point(length - inset - 9, -4.5)}Z` }),
      svg("text", { x: labelX, y: labelY + 4, "text-anchor": dy > 0 ? "end" : "start" }, formatCount(count)));
  };
  const [width, height] = DIAGRAM.node;
  return svg("svg", { width: DIAGRAM.width, height: DIAGRAM.height, role: "img", "aria-label": "How often each transition was made" },
    EDGES.map(arrow),
    HEADS.map(({ name, kind, node: [x, y] }) => svg("g", { class: `mv-node mv-${kind}` },
      svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 12 }),
      svg("text", { x, y: y + 4, "text-anchor": "middle" }, name))));
}
