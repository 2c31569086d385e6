// Where all of each device's memory is, as one bar.

import { html, legend } from "./dom.js";
import { formatBytes } from "./format.js";

const DEVICE_PARTS = {
  "in use": "in-use",
  cached: "cached",
  "outside the pools": "outside",
  "this process": "in-use",
  "other processes": "others",
  "all processes": "others",
  free: "free",
};

function drawDevice(device, run) {
  const known = device.parts.filter(([, bytes]) => bytes !== null);
  const unknown = device.parts.filter(([, bytes]) => bytes === null).map(([name]) => name);
  if (!known.length) return null;
  const whole = device.capacity ?? known.reduce((sum, [, bytes]) => sum + bytes, 0);
  const part = ([name, bytes]) => bytes > 0 &&
    html("i", { class: `mv-${DEVICE_PARTS[name]}`, style: `flex:${bytes / whole} 0 0`, "data-tip": `${name}: ${formatBytes(bytes)}` });
  return html("div", { class: "mv-device" },
    html("header", {},
      html("span", {},
        html("b", {}, device.device),
        html("small", {}, run.running ? "" : run.isCutOff ? " when last seen" : " at the end", device.capacity ? ` (capacity ${formatBytes(device.capacity)})` : "")),
      legend(...known.map(([name, bytes]) => [DEVICE_PARTS[name], `${formatBytes(bytes)} ${name}`])),
      unknown.length > 0 && html("small", {}, `not known: ${unknown.join(", ")}`)),
    whole > 0 && html("div", { class: "mv-bar" }, known.map(part)),
    device.note && html("small", {}, device.note));
}

export const drawDevices = ({ run }) =>
  html("section", { class: "mv-devices" }, run.devices.map((device) => drawDevice(device, run)));
