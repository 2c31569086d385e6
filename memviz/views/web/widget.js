// A view whose parts come from a kernel, through anywidget.

import { storeOf } from "./store.js";
import { mount } from "./view.js";

// Front ends mark their theme in different ways, but each has light text on a dark one.
function hasLightText(element) {
  const { jpThemeLight } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "false";
  const [red, green, blue] = getComputedStyle(element).color.match(/[\d.]+/g) ?? [0, 0, 0];
  return 0.3 * red + 0.6 * green + 0.1 * blue > 140;
}

function partsOf(model) {
  const names = ["findings", "heads", "moments"];
  for (const slot of model.get("run").slots) names.push(`pool_${slot}`, `now_${slot}`);
  return Object.fromEntries(["run", ...names].map((name) => [name, model.get(name)]));
}

function render({ model, el }) {
  const [id, store] = [Math.random().toString(36).slice(2), storeOf(model.get("dashboard_id"))];
  const source = { id, parts: () => partsOf(model), isDark: () => hasLightText(el), ask: (question) => model.send(question) };
  const view = mount(el, model.get("panel"), store, source);
  const onChange = () => {
    const { key, serial, answer } = model.get("answers");
    if (serial === source.answered) return view.onFrame();
    source.answered = serial;
    store.receive(key, answer);
  };
  source.answered = model.get("answers").serial;
  model.on("change", onChange);
  model.send({ view: id, shown: true });
  view.onFrame();
  return () => {
    view.close();
    model.off("change", onChange);
    model.send({ view: id, shown: false });
  };
}

export default { render };
