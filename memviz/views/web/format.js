// Numbers as people read them.

export function formatBytes(bytes, decimals = 1) {
  if (bytes === null) return "unknown";
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; Math.abs(bytes) >= 1023.95 && unit < units.length - 1; unit++) bytes /= 1024;
  const exact = decimals === null || unit === 0;
  return `${exact ? Number(bytes.toFixed(2)) : bytes.toFixed(decimals)} ${units[unit]}`;
}

export const formatCount = (count) =>
  count === null || count === undefined ? "–" : count.toLocaleString("en-US");

export const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function formatShare(part, whole) {
  const percent = (100 * part) / (whole || 1);
  return part && percent < 0.5 ? "<1%" : `${Math.round(percent)}%`;
}

// With as many decimals as tell apart two times that are a step apart.
function formatClock(seconds, step) {
  const decimals = Math.min(Math.max(Math.ceil(-Math.log10(step) - 1e-9), 0), 6);
  if (seconds < 120 || decimals) return `${Number(seconds.toFixed(decimals))} s`;
  const whole = Math.round(seconds);
  const two = (part) => String(Math.floor(part) % 60).padStart(2, "0");
  const hours = Math.floor(whole / 3600);
  return hours ? `${hours}:${two(whole / 60)}:${two(whole)}` : `${Math.floor(whole / 60)}:${two(whole)}`;
}

// A file with no times has its events a millisecond apart.
export function formatMoment(seconds, span, step = (span.to - span.from) / 500) {
  if (!span.timed) return `event ${formatCount(Math.round(seconds * 1e3))}`;
  if (span.to >= 0.1) return formatClock(seconds, step);
  return formatClock(seconds * 1e3, step * 1e3).replace(" s", " ms");
}

function formatDuration(seconds, span) {
  if (!span.timed) return counted(Math.round(seconds * 1e3), "event");
  if (seconds < 1e-3) return `${Math.round(seconds * 1e6)} µs`;
  if (seconds < 1) return `${(seconds * 1e3).toFixed(1)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

export const formatAge = ({ made }, { when, run, span }) =>
  made < 0 ? "from before the first event" : `${formatDuration(Math.max((when?.time ?? run.time) - made, 0), span)} old`;
