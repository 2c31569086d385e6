// A lane for each synced buffer. The head moves between three tracks: GPU, synced and CPU.

const TRACKS = ["uninitialized", "cpu", "synced", "gpu"];
const HEAD_KINDS = { UNINITIALIZED: 0, HEAD_AT_CPU: 1, SYNCED: 2, HEAD_AT_GPU: 3 };
const LANE = { height: 46, track: 9, margin: 9, inset: 12, sides: 340 };

function drawHeads(frame, span, width) {
  if (!frame.lanes.length) {
    return html("p", { class: "mv-empty" }, "Each memviz.SyncedMemory gets a lane here.");
  }
  const laneWidth = Math.max(width - LANE.sides, 80);
  const x = timeScale(span, LANE.inset, laneWidth - LANE.inset);
  const more = frame.more_lanes ? `and ${formatCount(frame.more_lanes)} more` : "";
  return html("div", {},
    frame.lanes.map((lane) => drawLane(lane, span, x, laneWidth)),
    html("div", { class: "mv-lane" },
      html("small", {}, more),
      svg("svg", { width: laneWidth, height: 22 }, timeAxis(span, x, 1)),
    ),
  );
}

function drawLane(lane, span, x, width) {
  const data = decode(lane.timeline);
  const y = (level) => LANE.margin + (3 - level) * LANE.track;
  const paths = ["", "", "", ""];
  const hold = (level, from, to) => {
    const length = Math.max(to - from, 1).toFixed(1);
    paths[level] += level
      ? `M${from.toFixed(1)},${y(level)}h${length}v${LANE.track}h-${length}Z`
      : `M${from.toFixed(1)},${y(2) + 3.5}h${length}v2h-${length}Z`;
  };
  const copies = { to_device: [], to_host: [] };
  eachInterval(data, span, x, lane.closed ?? span.to, (i, x0, x1, x2, inside) => {
    hold(data.level[i], x1, x2);
    if (!inside) return;
    for (let level = Math.max(data.low[i], 1); level <= data.high[i]; level++) hold(level, x0, x1);
    for (const [way, drawn] of Object.entries(copies)) {
      const copied = data[way][i] > (i ? data[way][i - 1] : 0);
      if (copied && !(x0 < drawn.at(-1) + 7)) drawn.push(x0);
    }
  });
  const arrows = [
    ...copies.to_device.map((at) => `M${at},${y(3) - 7}l3,5h-6Z`),
    ...copies.to_host.map((at) => `M${at},${y(0) + 7}l3,-5h-6Z`),
  ];

  const closed = lane.closed !== null;
  const kind = TRACKS[closed ? 0 : HEAD_KINDS[lane.head]];
  const story = `${formatCount(lane.transitions)} transitions` +
    (lane.last_move ? `, the last by ${lane.last_move}` : "");
  return html("div", { class: "mv-lane", title: story },
    html("div", {},
      html("b", {}, lane.name),
      html("small", {}, `${formatBytes(lane.size)} on ${lane.device}`),
    ),
    svg("svg", { width, height: LANE.height, role: "img", "aria-label": story },
      paths.map((d, level) => svg("path", { class: `mv-${TRACKS[level]}`, d })),
      svg("path", { class: "mv-copies", d: arrows.join("") }),
    ),
    html("div", {},
      html("span", { class: "mv-head" }, html("i", { class: `mv-key mv-${kind}` }), closed ? "closed" : lane.head),
      html("small", {}, `▲ ${formatCount(lane.to_device)} ▼ ${formatCount(lane.to_host)} · ` +
        `${formatBytes(lane.copied)} in ${lane.copy_time}`),
    ),
  );
}
