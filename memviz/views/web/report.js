// A view whose parts are in the page itself, as gzipped JSON.

import { storeOf } from "./store.js";
import { mount } from "./view.js";

const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

async function readReport() {
  const packed = new Blob([fromBase64(document.getElementById("data").textContent)]);
  const text = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).text();
  return JSON.parse(text, (_, value) => (typeof value?.$bytes === "string" ? new DataView(fromBase64(value.$bytes).buffer) : value));
}

const { parts: reportParts, whatifs } = await readReport();
const [reportStore, prefersDark] = [storeOf("report"), matchMedia("(prefers-color-scheme: dark)")];
const reportView = mount(document.body, "dashboard", reportStore, {
  id: "report",
  parts: () => reportParts,
  whatIfs: whatifs,
  isDark: () => (reportStore.state.theme ? reportStore.state.theme === "dark" : prefersDark.matches),
});
prefersDark.addEventListener("change", reportView.onFrame);
reportView.onFrame();
