// A lane for each synced buffer. The head moves between three tracks: GPU, synced and CPU.

// In the order of memviz.Head.
const HEADS = [
  { name: "UNINITIALIZED", kind: "uninitialized", y: 21.5, height: 2 },
  { name: "HEAD_AT_CPU", kind: "cpu", y: 27, height: 9 },
  { name: "HEAD_AT_GPU", kind: "gpu", y: 9, height: 9 },
  { name: "SYNCED", kind: "synced", y: 18, height: 9 },
];
const COPIES = [
  { tag: 16, arrow: (at) => `M${at},43l3,-5h-6Z` },
  { tag: 32, arrow: (at) => `M${at},2l3,5h-6Z` },
];
const LANE = { height: 45, inset: 12 };

function drawHeads(frame, span, width) {
  if (!frame.lanes.length) {
    return html("p", { class: "mv-empty" }, "Each memviz.SyncedMemory gets a lane here.");
  }
  const x = timeScale(span, LANE.inset, Math.max(width, 100) - LANE.inset);
  return html("div", {},
    frame.lanes.map((lane) => drawLane(lane, span, x, width)),
    svg("svg", { width, height: 22 }, timeAxis(span, x, 3)),
    frame.more_lanes ? html("small", {}, `${formatCount(frame.more_lanes)} less recently active buffers are not shown`) : null,
  );
}

function drawLane(lane, span, x, width) {
  const data = decode(lane.timeline);
  const paths = HEADS.map(() => "");
  const hold = (head, from, to) => {
    const length = Math.max(to - from, 1).toFixed(1);
    paths[head] += `M${from.toFixed(1)},${HEADS[head].y}h${length}v${HEADS[head].height}h-${length}Z`;
  };
  const copies = COPIES.map(() => []);
  eachInterval(data, span, x, lane.closed ?? span.to, (i, x0, x1, x2, inside) => {
    hold(data.head[i], x1, x2);
    if (!inside) return;
    // Within an interval the order is lost, so each head entered is drawn across all of it.
    HEADS.forEach((_, head) => data.tags[i] & (1 << head) && hold(head, x0, x1));
    COPIES.forEach(({ tag }, way) => {
      if (data.tags[i] & tag && !(x0 < copies[way].at(-1) + 7)) copies[way].push(x0);
    });
  });
  const arrows = COPIES.flatMap(({ arrow }, way) => copies[way].map(arrow));

  const closed = lane.closed !== null;
  const { kind } = closed ? HEADS[0] : HEADS.find(({ name }) => name === lane.head);
  const story = `${formatCount(lane.transitions)} transitions` +
    (lane.last_move ? `, the last by ${lane.last_move}` : "");
  return html("div", { class: "mv-lane", title: story },
    html("header", {},
      html("b", {}, lane.name),
      html("small", {}, `${formatBytes(lane.size)} on ${lane.device}`),
      html("small", { class: "mv-traffic" }, `▲ ${formatCount(lane.to_device)} ▼ ${formatCount(lane.to_host)} · ` +
        `${formatBytes(lane.copied)} copied in ${lane.copy_time}`),
      html("span", { class: "mv-head" }, html("i", { class: `mv-key mv-${kind}` }), closed ? "closed" : lane.head),
    ),
    svg("svg", { width, height: LANE.height, role: "img", "aria-label": story },
      paths.map((d, head) => svg("path", { class: `mv-${HEADS[head].kind}`, d })),
      svg("path", { class: "mv-copies", d: arrows.join("") }),
    ),
  );
}
