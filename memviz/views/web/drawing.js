// Building blocks of the panels. Text only ever goes into the page as a text node.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null) node.setAttribute(name, value);
  }
  node.append(...children.flat().filter((child) => child !== null));
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const legend = (...entries) =>
  html("span", { class: "mv-legend" }, entries.map(([kind, label]) =>
    html("span", {}, html("i", { class: `mv-key mv-${kind}` }), label)));

function formatBytes(bytes, decimals = 1) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1023.95 && unit < units.length - 1; unit++) bytes /= 1024;
  const exact = decimals === null || unit === 0;
  return `${exact ? Number(bytes.toFixed(2)) : bytes.toFixed(decimals)} ${units[unit]}`;
}

const formatCount = (count) => (count === null ? "?" : count.toLocaleString("en-US"));

function formatTime(seconds) {
  if (seconds < 120) return `${Number(seconds.toFixed(3))} s`;
  const whole = Math.round(seconds);
  const two = (part) => String(Math.floor(part) % 60).padStart(2, "0");
  const hours = Math.floor(whole / 3600);
  return hours ? `${hours}:${two(whole / 60)}:${two(whole)}` : `${Math.floor(whole / 60)}:${two(whole)}`;
}

// A file with no times has its events a millisecond apart.
function formatMoment(seconds, span) {
  if (!span.timed) return `event ${formatCount(Math.round(seconds * 1e3))}`;
  return span.to < 0.1 ? `${Number((seconds * 1e3).toFixed(3))} ms` : formatTime(seconds);
}

// Columns arrive as DataViews on a message, where they need not be aligned.
function decode(columns) {
  const floats = (view) =>
    new Float32Array(view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength));
  return Object.fromEntries(Object.entries(columns).map(([name, view]) => [name, floats(view)]));
}

// Maps the times from span.from to span.to onto the pixels from left to right, clamped.
function timeScale(span, left, right) {
  const perSecond = (right - left) / (span.to - span.from);
  const x = (time) => left + (Math.min(Math.max(time, span.from), span.to) - span.from) * perSecond;
  x.invert = (pixel) => span.from + (pixel - left) / perSecond;
  return x;
}

function timeAxis(span, x, y) {
  const rough = (span.to - span.from) / Math.max((x(span.to) - x(span.from)) / 70, 1);
  const fine = [1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]);
  const steps = [...fine, 10, 30, 60, 120, 300, 600, 1800, 3600];
  const step = steps.find((seconds) => seconds >= Math.max(rough, span.timed ? 0 : 1e-3)) ?? 3600 * Math.ceil(rough / 3600);
  const ticks = [];
  for (let n = Math.ceil(span.from / step); n * step <= span.to; n++) {
    const at = x(n * step);
    ticks.push(
      svg("path", { class: "mv-axis", d: `M${at},${y}v4` }),
      svg("text", { x: at, y: y + 16, "text-anchor": "middle" }, formatMoment(n * step, span)),
    );
  }
  const line = svg("path", { class: "mv-axis", d: `M${x(span.from)},${y}H${x(span.to)}` });
  return svg("g", {}, line, ticks);
}

// Calls back with each interval that shows in the span, and its pixels: it has events from x0
// to x1, and its last values hold until x2. `inside` is false for one that ended before the span.
function eachInterval(data, span, x, until, callback) {
  for (let i = 0; i < data.start.length; i++) {
    const next = i + 1 < data.start.length ? data.start[i + 1] : until;
    if (next >= span.from) {
      callback(i, x(data.start[i]), x(data.end[i]), x(next), data.end[i] >= span.from);
    }
  }
}
