// What the reader has chosen, and the kernel's answers. The widgets of one run share them.

const MAX_ANSWERS = 32;

// The "pool", "now" or "map" part of each pool that is shown.
export const partsNamed = (parts, name) => parts.run.slots.map((slot) => parts[`${name}_${slot}`]).filter(Boolean);

export function newStore() {
  const [listeners, answers] = [new Set(), new Map()];
  const notify = () => listeners.forEach((listener) => listener());
  const state = {
    pool: null, when: null, zoom: null, range: null, skipsIdle: true, paused: false, tab: null, by: null, layers: {},
    sort: "bytes", ascending: false, allSites: false, flame: null, lane: null, open: null, replay: 0,
    selected: null, unfolded: {}, searches: 0, capacity: "",
  };
  let serial = 0;
  return {
    state,
    listeners,
    set(change) {
      Object.assign(state, change);
      notify();
    },
    // Gives null until the answer is here. A busy kernel may not answer before its cell ends.
    ask(source, key, question) {
      if (!answers.has(key)) {
        if (answers.size >= MAX_ANSWERS) answers.delete(answers.keys().next().value);
        answers.set(key, null);
        source.ask({ ...question, key, serial: `${Date.now()}-${serial++}` });
      }
      return answers.get(key);
    },
    receive(key, answer) {
      if (answers.has(key)) answers.set(key, answer);
      notify();
    },
  };
}

// Each widget loads its own copy of this module, so they meet on the window.
export function storeOf(dashboardId) {
  const stores = (globalThis[Symbol.for("memviz.stores")] ??= new Map());
  if (!stores.has(dashboardId)) stores.set(dashboardId, newStore());
  return stores.get(dashboardId);
}
