// One dashboard or panel on the page. Every control works in the browser alone, since a busy
// kernel may not answer.

import { html, morph } from "./dom.js";
import { drawPanel } from "./panels.js";
import { sceneOf } from "./scene.js";

const LEAST_DRAG = 5;

// `source` has an `id`, the `parts()`, `isDark()`, and `ask(question)` if there is a kernel.
export function mount(parent, panel, store, source) {
  const [body, tip, guide] = ["mv-body", "mv-tip", "mv-guide"].map((name) => html("div", { class: name }));
  const root = html("div", { class: "memviz tex2jax_ignore mathjax_ignore", "data-panel": panel }, body, guide, tip);
  parent.append(root);
  let [parts, scene, pointer, press, frames, width] = [null, null, null, null, 0, 0];
  let inspected = store.state.selected;

  function draw() {
    if (!parts || !store.state.paused || !source.parts().run.running) parts = source.parts();
    root.dataset.theme = source.isDark() ? "dark" : "light";
    width = Math.floor(body.clientWidth) || width; // it has none while JupyterLab changes its theme
    scene = sceneOf(parts, store, source, Math.max(width, 260));
    morph(body, html("div", { class: "mv-body" }, drawPanel(panel, scene)));
    drawPointer();
    if (scene.selected?.from === "tabs" && scene.selected !== inspected) root.querySelector(".mv-inspector")?.scrollIntoView({ block: "nearest" });
    inspected = scene.selected;
    requestAnimationFrame(() => isResized() && draw());
  }

  function probeAt({ clientX, clientY }, element = root.getRootNode().elementFromPoint?.(clientX, clientY)?.closest("[data-probe]")) {
    if (!element || !root.contains(element)) return null;
    const area = element.getBoundingClientRect();
    return { element, area, probe: scene.probes[element.dataset.probe], x: clientX - area.left, y: clientY - area.top };
  }

  function drawPointer() {
    const target = pointer && root.getRootNode().elementFromPoint?.(pointer.clientX, pointer.clientY);
    const text = root.contains(target) && target.closest("[data-tip]")?.dataset.tip;
    const at = pointer && !text && probeAt(pointer, press?.element ?? pointer.target);
    const content = text || (at?.probe && !press?.isDrag && at.probe.tip(at));
    const frame = root.getBoundingClientRect();
    tip.replaceChildren(...[content].flat(Infinity).filter(Boolean));
    if (content) {
      const [x, y] = [pointer.clientX - frame.left, pointer.clientY - frame.top];
      tip.style.left = `${x + 14 + tip.offsetWidth < frame.width ? x + 14 : Math.max(x - 14 - tip.offsetWidth, 0)}px`;
      tip.style.top = `${Math.max(Math.min(y + 14, frame.height - tip.offsetHeight - 4), 0)}px`;
    }
    guide.style.cssText = "display:none";
    if (at?.probe?.range) {
      const clamp = (x) => Math.min(Math.max(x, at.probe.range[0]), at.probe.range[1]);
      const [from, to] = [clamp(press?.isDrag ? press.x : at.x), clamp(at.x)].sort((a, b) => a - b);
      guide.style.cssText = `left:${at.area.left - frame.left + from - 1}px;top:${at.area.top - frame.top}px;width:${to - from}px;height:${at.area.height}px`;
    }
  }

  root.onpointermove = (event) => {
    pointer = { clientX: event.clientX, clientY: event.clientY };
    if (press && Math.abs(event.clientX - press.area.left - press.x) >= LEAST_DRAG) press.isDrag = true;
    drawPointer();
  };
  root.onpointerleave = () => {
    pointer = null;
    drawPointer();
  };
  root.onpointerdown = (event) => {
    const at = event.button === 0 && !event.target.closest("[data-sets]") && probeAt(event);
    press = at?.probe?.click ? at : null;
    if (press) root.setPointerCapture(event.pointerId);
  };
  root.onpointerup = (event) => {
    const [began, at] = [press, press && probeAt(event, press.element)];
    press = null;
    if (at?.probe && began.isDrag) at.probe.drag?.(began.x, at.x);
    else at?.probe?.click(at);
  };
  root.onpointercancel = () => { press = null; };
  root.onclick = (event) => {
    const change = event.target.closest("[data-sets]")?.dataset.sets;
    // Text that is being picked to copy is no click on its row.
    if (change && !event.target.closest(".mv-command") && (event.target.closest("button") || getSelection().isCollapsed)) store.set(JSON.parse(change));
  };
  root.onchange = ({ target: { name, value } }) => {
    if (name && value.trim() !== store.state[name]) store.set({ [name]: value.trim(), replay: store.state.replay + 1 });
  };

  // The keys move a pointer of their own over a chart, and Enter is its click. Not `onkeydown`,
  // which would swallow every key for which this returns false.
  root.addEventListener("keydown", (event) => {
    const { target, key } = event;
    const probe = scene.probes[target.dataset.probe];
    if (key === "Escape") return store.set({ selected: null });
    if (key === "Enter" && target.tagName === "INPUT") return root.onchange(event); // JupyterLab suppresses its change event
    if (!probe) return key === "Enter" && target.dataset.sets && target.tagName !== "BUTTON" && store.set(JSON.parse(target.dataset.sets));
    const [at, step] = [pointer && probeAt(pointer, target), { ArrowLeft: -1, ArrowRight: 1 }[key]];
    if (step) {
      const [area, { x, y }] = [target.getBoundingClientRect(), probe.step(pointer?.target === target ? at : null, step * (event.shiftKey ? 1 : 10))];
      pointer = { clientX: area.left + x, clientY: area.top + y, target };
      drawPointer();
    } else if (key === "Enter" && at) probe.click(at);
    else if (key === "+" && at && probe.drag) probe.drag(at.x - at.area.width / 6, at.x + at.area.width / 6);
    else if (key === "-" && probe.drag) store.set({ zoom: null });
    else return;
    event.preventDefault();
  });

  const isResized = () => body.clientWidth > 0 && Math.floor(body.clientWidth) !== width;
  const resizing = new ResizeObserver(() => isResized() && requestAnimationFrame(draw));
  const theming = new MutationObserver(() => (root.dataset.theme === "dark") !== source.isDark() && draw());
  resizing.observe(body);
  for (const element of [document.body, document.documentElement]) theming.observe(element, { attributes: true });
  // A new view has only the latest frame, so the others go on to it too.
  if (store.state.paused) store.set({ paused: false });
  store.listeners.add(draw);
  return {
    onFrame() {
      draw();
      root.dataset.frames = ++frames;
    },
    close() {
      resizing.disconnect();
      theming.disconnect();
      store.listeners.delete(draw);
    },
  };
}
