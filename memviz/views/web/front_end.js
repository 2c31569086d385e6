// What a notebook's front end can tell or do, beyond what anywidget passes on.

const ENDINGS = ["restarting", "autorestarting", "terminating", "dead"];
const WIDGET_VIEW = "application/vnd.jupyter.widget-view+json";

// Front ends mark their theme in different ways, but each has light text on a dark one.
export function hasLightText(element) {
  const { jpThemeLight } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "false";
  const [red, green, blue] = getComputedStyle(element).color.match(/[\d.]+/g) ?? [0, 0, 0];
  return 0.3 * red + 0.6 * green + 0.1 * blue > 140;
}

// Some front ends throw when they are asked for what they lack.
function managerOf(model) {
  try {
    return model.widget_manager;
  } catch {
    return undefined;
  }
}

// Calls back with "gone", "not connected" or null whenever that changes. Gives what stops it.
export function watchKernel(model, onChange) {
  const manager = managerOf(model);
  const kernel = manager?.kernel;
  let [hasEnded, told, widget] = [false, null, null];
  const check = () => {
    hasEnded ||= ENDINGS.includes(kernel?.status) || Boolean(kernel && manager.kernel?.id !== kernel.id);
    const isCutOff = kernel?.connectionStatus && manager.kernel?.connectionStatus !== "connected";
    const now = hasEnded || (!isCutOff && widget?.comm_live === false) ? "gone" : isCutOff ? "not connected" : null;
    if (now !== told) onChange((told = now));
  };
  Promise.resolve().then(() => manager?.get_model(model.get("own_id"))).then((found) => (widget = found)).then(check, check);
  const timer = setInterval(check, 500);
  kernel?.statusChanged?.connect(check);
  return () => {
    clearInterval(timer);
    kernel?.statusChanged?.disconnect(check);
  };
}

// After a reload, JupyterLab drops the kernel's updates to the outputs that follow the widget. So
// the widget puts the latest into the notebook, just before that is saved. Gives what stops it.
export function renewStillAtSaves(model) {
  const context = managerOf(model)?.context;
  const renew = (_, state) => {
    const still = model.get("still");
    for (const { outputs } of state === "started" && still.length ? context.model.cells : []) {
      for (let n = 0; n + still.length < outputs?.length; n++) {
        const isOurs = outputs.get(n).data[WIDGET_VIEW]?.model_id === model.get("own_id") && outputs.get(n + 1).data["image/png"];
        if (isOurs && outputs.get(n + still.length).data["text/plain"] !== still.at(-1).data["text/plain"]) {
          still.forEach((output, k) => outputs.set(n + 1 + k, { output_type: "display_data", ...output }));
        }
      }
    }
  };
  context?.saveState?.connect(renew);
  return () => context?.saveState?.disconnect(renew);
}
