// In use and reserved over time, for one pool.

const PLOT = { left: 62, right: 14, top: 16, height: 178, bottom: 22 };

function drawTimeline(pool, frame, span, width, pointerX) {
  const data = decode(pool.timeline);
  const floor = PLOT.top + PLOT.height;
  const x = timeScale(span, PLOT.left, width - PLOT.right);

  // Levels that last are "held". Within an interval, in use swung between low and high.
  const steps = { reserved: [], high: [], low: [] };
  const failures = [];
  let top = 1024;
  eachInterval(data, span, x, span.to, (i, x0, x1, x2, inside) => {
    if (inside) {
      steps.reserved.push([x0, x1, data.reserved_high[i]]);
      steps.high.push([x0, x1, data.in_use_high[i]]);
      steps.low.push([x0, x1, data.in_use_low[i]]);
      if (data.failed[i]) failures.push(x0);
    }
    steps.reserved.push([x1, x2, data.reserved[i]]);
    steps.high.push([x1, x2, data.in_use[i]]);
    steps.low.push([x1, x2, data.in_use[i]]);
    top = Math.max(top, data.reserved[i], inside ? data.reserved_high[i] : 0);
  });

  const step = 2 ** Math.ceil(Math.log2(top / 7));
  top = Math.ceil(top / step) * step;
  const y = (bytes) => floor - (bytes / top) * PLOT.height;
  const grid = [];
  for (let bytes = 0; bytes <= top; bytes += step) {
    grid.push(
      svg("path", { class: "mv-grid", d: `M${PLOT.left},${y(bytes)}H${width - PLOT.right}` }),
      svg("text", { x: PLOT.left - 6, y: y(bytes) + 4, "text-anchor": "end" }, formatBytes(bytes, null)),
    );
  }
  const area = (kind, levels, pick) => {
    const columns = byPixel(levels, pick);
    if (!columns.length) return null;
    const edge = columns.map(([pixel, bytes]) => `V${y(bytes).toFixed(1)}H${pixel + 1}`).join("");
    return svg("path", { class: `mv-${kind}`, d: `M${columns[0][0]},${floor}${edge}V${floor}Z` });
  };

  return svg("svg", { width, height: floor + PLOT.bottom, role: "img", "aria-label": "Memory over time" },
    grid,
    pool.reserved === null ? null : area("cached", steps.reserved, Math.max),
    area("swing", steps.high, Math.max),
    area("in-use", steps.low, Math.min),
    drawSteps(decode({ times: frame.steps }).times, span, x, floor),
    drawMarks(frame.marks, span, x, floor),
    [...new Set(failures.map(Math.round))].map((at) =>
      svg("path", { class: "mv-failure", d: `M${at - 1},${floor}V${PLOT.top + 6}l-4,-6h10l-4,6V${floor}Z` })),
    timeAxis(span, x, floor),
    drawReadout(data, span, x, pointerX, floor, pool),
  );
}

// One value for each pixel column, so that a spike narrower than a pixel is still drawn.
function byPixel(levels, pick) {
  const columns = new Map();
  for (const [from, to, bytes] of levels) {
    for (let pixel = Math.floor(from); pixel <= Math.floor(to); pixel++) {
      columns.set(pixel, pick(columns.get(pixel) ?? bytes, bytes));
    }
  }
  return [...columns];
}

function drawSteps(times, span, x, floor) {
  const pixels = new Set(Array.from(times).filter((time) => time >= span.from).map((time) => Math.round(x(time))));
  return svg("path", { class: "mv-step", d: [...pixels].map((at) => `M${at},${floor}v-5h1v5Z`).join("") });
}

function drawMarks(marks, span, x, floor) {
  const drawn = [];
  let [lineFrom, labelFrom] = [0, 0];
  for (const mark of marks.filter(({ time }) => time >= span.from)) {
    const at = x(mark.time);
    if (at < lineFrom) continue;
    lineFrom = at + 12;
    drawn.push(svg("path", { class: "mv-mark", d: `M${at},${PLOT.top - 2}V${floor}` }));
    const label = mark.name.length > 20 ? `${mark.name.slice(0, 19)}…` : mark.name;
    const labelWidth = label.length * 6.5;
    const left = Math.min(at, x(span.to) + PLOT.right - labelWidth);
    if (left < labelFrom) continue;
    labelFrom = left + labelWidth + 8;
    drawn.push(svg("text", { x: left, y: PLOT.top - 5 }, label));
  }
  return drawn;
}

function drawReadout(data, span, x, pointerX, floor, pool) {
  if (pointerX === null || pointerX < x(span.from) || pointerX > x(span.to)) return null;
  const [from, to] = [x.invert(Math.floor(pointerX)), x.invert(Math.floor(pointerX) + 1)];
  let [low, high, reserved] = [Infinity, -1, 0];
  const see = (least, most, held) => {
    [low, high, reserved] = [Math.min(low, least), Math.max(high, most), Math.max(reserved, held)];
  };
  for (let i = 0; i < data.start.length && data.start[i] <= to; i++) {
    if (data.end[i] >= from) see(data.in_use_low[i], data.in_use_high[i], data.reserved_high[i]);
    else if (!(data.start[i + 1] <= from)) see(data.in_use[i], data.in_use[i], data.reserved[i]);
  }
  if (high < 0) return null;
  const inUse = low === high ? formatBytes(high) : `${formatBytes(low)} to ${formatBytes(high)}`;
  const onLeft = pointerX > (x(span.from) + x(span.to)) / 2;
  const lines = [
    formatMoment(Number(from.toPrecision(5)), span),
    `in use ${pool.in_use === null ? "unknown" : inUse}`,
    `reserved ${pool.reserved === null ? "unknown" : formatBytes(reserved)}`,
  ];
  const width = 12 + 6.4 * Math.max(...lines.map((line) => line.length));
  const left = onLeft ? pointerX - 8 - width : pointerX + 8;
  return svg("g", { class: "mv-readout" },
    svg("path", { d: `M${pointerX},${PLOT.top}V${floor}` }),
    svg("rect", { x: left, y: PLOT.top + 2, width, height: 50, rx: 4 }),
    lines.map((line, n) => svg("text", { x: left + 6, y: PLOT.top + 3 + 14 * (n + 1) }, line)),
  );
}
