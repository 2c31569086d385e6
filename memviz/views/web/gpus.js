// Where all of a GPU's memory is, as one bar.

const GPU_PARTS = {
  "in use": "in-use",
  cached: "cached",
  "outside the pools": "outside",
  "this process": "in-use",
  "other processes": "others",
  "all processes": "others",
  free: "free",
};

function drawGpu(gpu) {
  const part = ([name, bytes]) => bytes
    ? html("i", { class: `mv-${GPU_PARTS[name]}`, style: `flex:${bytes / gpu.capacity} 0 0`, title: `${name}: ${formatBytes(bytes)}` })
    : null;
  return html("div", { class: "mv-device" },
    html("header", {},
      html("span", {}, html("b", {}, gpu.device), html("small", {}, ` ${formatBytes(gpu.capacity)}`)),
      legend(...gpu.parts.map(([name, bytes]) => [GPU_PARTS[name], `${formatBytes(bytes)} ${name}`]))),
    html("div", { class: "mv-bar" }, gpu.parts.map(part)),
    gpu.note && html("small", {}, gpu.note),
  );
}
