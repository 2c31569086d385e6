// A view whose parts come from a kernel, through anywidget.

import { hasLightText, renewStillAtSaves, watchKernel } from "./front_end.js";
import { storeOf } from "./store.js";
import { mount } from "./view.js";

// With no kernel, a run that was live is shown as one that has ended.
function partsOf(model, trouble) {
  const names = ["findings", "heads", "moments"];
  let run = model.get("run");
  for (const slot of run.slots) names.push(`pool_${slot}`, `now_${slot}`, `map_${slot}`);
  if (trouble && run.running) {
    const status = `The kernel is ${trouble}. These are its last figures, from ${new Date(run.clock * 1e3).toLocaleString()}.`;
    run = { ...run, running: false, isCutOff: true, status };
  }
  return { run, ...Object.fromEntries(names.map((name) => [name, model.get(name)])) };
}

function render({ model, el }) {
  const [id, store] = [Math.random().toString(36).slice(2), storeOf(model.get("dashboard_id"))];
  const ask = (question) => model.send(question);
  let trouble = null;
  const source = { id, parts: () => partsOf(model, trouble), isDark: () => hasLightText(el), ask };
  const view = mount(el, model.get("panel"), store, source);
  const onChange = () => {
    const { key, serial, answer } = model.get("answers");
    if (serial === source.answered) return view.onFrame();
    source.answered = serial;
    store.receive(key, answer);
  };
  const endings = [view.close, renewStillAtSaves(model), () => model.off("change", onChange), watchKernel(model, (now) => {
    [trouble, source.ask] = [now, now ? null : ask];
    view.onFrame();
  })];
  source.answered = model.get("answers").serial;
  model.on("change", onChange);
  ask({ view: id, shown: true });
  view.onFrame();
  return () => {
    endings.forEach((end) => end());
    source.ask?.({ view: id, shown: false });
  };
}

export default { render };
