// Puts the panels together. Every control works in the browser alone, since a busy kernel
// does not answer.

const RANGES = [["All", Infinity], ["1 min", 60], ["10 s", 10]];

function panel(name, title, key) {
  const body = html("div", { class: "mv-body" });
  const heading = html("header", {}, html("b", {}, title), key);
  return { body, root: html("section", { class: `mv-panel mv-${name}` }, heading, body) };
}

function largestAtWork(pools) {
  const size = (pool) => pool.peak_reserved ?? pool.peak_in_use;
  const working = pools.filter((pool) => pool.allocations || pool.failures);
  return [...(working.length ? working : pools)].sort((a, b) => size(b) - size(a))[0];
}

function render({ model, el }) {
  const state = { pool: null, range: Infinity, pointerX: null, frames: 0, quiet: false };
  const status = html("span", { class: "mv-status" });
  const ranges = RANGES.map(([label, seconds]) => {
    const button = html("button", { type: "button" }, label);
    button.onclick = () => { state.range = seconds; draw(); };
    return button;
  });
  const chips = html("div", { class: "mv-pools" });
  const notes = html("div", { class: "mv-notes" });
  const gpus = html("div", { class: "mv-gpus" });
  const remarks = html("div", { class: "mv-remarks" });
  const failureKey = legend(["failure", "out of memory"]);
  const reservedKey = legend(["cached", "reserved"]);
  const inUseKey = legend(["in-use", "in use"], ["swing", "brief peaks"]);
  const stepKey = legend(["step", "optimiser step"]);
  const timeline = panel("timeline", "Memory over time", [inUseKey, reservedKey, stepKey, failureKey]);
  const buckets = panel("bucket-panel", "Buckets", legend(["in-use", "in use"], ["cached", "cached"]));
  const heads = panel("heads", "Head states", [
    legend(["gpu", "at GPU"], ["synced", "synced"], ["cpu", "at CPU"]),
    html("span", { class: "mv-legend" }, html("span", {}, "▲ copy to device"), html("span", {}, "▼ copy to host")),
  ]);
  const root = html("div", { class: "memviz tex2jax_ignore mathjax_ignore" },
    html("div", { class: "mv-top" }, html("b", {}, "memviz"), status, html("span", { class: "mv-ranges" }, ranges)),
    remarks,
    gpus,
    chips,
    html("div", { class: "mv-row" }, timeline.root, buckets.root),
    notes,
    heads.root,
  );
  el.append(root);

  // Buttons last from frame to frame: one that was replaced in mid-click would lose the click.
  const buttons = new Map();
  function drawChips(frame, chosen) {
    for (const [id, button] of buttons) {
      if (!frame.pools.some((pool) => pool.id === id)) { button.remove(); buttons.delete(id); }
    }
    for (const pool of frame.pools) {
      if (!buttons.has(pool.id)) {
        const button = html("button", { type: "button", class: "mv-pool" });
        button.onclick = () => { state.pool = pool.id; draw(); };
        buttons.set(pool.id, chips.appendChild(button));
      }
      const button = buttons.get(pool.id);
      button.setAttribute("aria-pressed", pool === chosen);
      button.dataset.failed = pool.failures > 0;
      button.title = `${pool.name} on ${pool.device}`;
      button.replaceChildren(
        html("span", {}, html("b", {}, pool.name), html("small", {}, ` on ${pool.device}`)),
        pool.in_use === null
          ? html("span", {}, formatBytes(pool.reserved), html("small", {}, " reserved"))
          : html("span", {}, pool.printed.in_use,
            html("small", {}, pool.reserved === null ? " in use" : ` of ${formatBytes(pool.reserved)} reserved`)),
      );
    }
  }

  function draw() {
    const frame = model.get("frame");
    const to = Math.max(frame.time, frame.running ? 0.1 : 1e-6);
    const span = { from: Math.max(frame.time - state.range, 0), to, timed: frame.timed };
    const pool = frame.pools.find(({ id }) => id === state.pool) ?? largestAtWork(frame.pools);
    status.textContent = frame.status;
    if (frame.running && state.quiet) status.textContent += `, no change since ${formatTime(Number(frame.time.toFixed(1)))}`;
    failureKey.hidden = !pool?.failures;
    inUseKey.hidden = pool?.in_use === null;
    stepKey.hidden = !frame.steps.byteLength;
    gpus.replaceChildren(...frame.gpus.map(drawGpu));
    reservedKey.hidden = pool?.reserved === null;
    remarks.textContent = frame.notes.join(" ");
    heads.root.hidden = !frame.running && !frame.lanes.length;
    ranges[0].parentNode.hidden = !frame.timed || (!frame.running && frame.time <= RANGES.at(-1)[1]);
    status.dataset.running = frame.running;
    ranges.forEach((button, i) => button.setAttribute("aria-pressed", RANGES[i][1] === state.range));
    drawChips(frame, pool);
    const waiting = () => html("p", { class: "mv-empty" }, `No pool has been used${frame.running ? " yet" : ""}.`);
    if (!pool) timeline.body.replaceChildren(waiting());
    else if (pool.allocations === null && !pool.polled) timeline.body.replaceChildren(html("p", { class: "mv-empty" }, "This file has no history."));
    else timeline.body.replaceChildren(drawTimeline(pool, frame, span, Math.max(timeline.body.clientWidth, 200), state.pointerX));
    buckets.body.replaceChildren(pool ? drawBuckets(pool) : waiting());
    heads.body.replaceChildren(drawHeads(frame, span, heads.body.clientWidth));
    notes.textContent = pool ? describe(pool, frame.more_pools) : "";
  }

  function describe(pool, morePools) {
    const peaks = [
      ...(pool.in_use === null ? [] : [`${pool.printed.peak_in_use} in use`]),
      ...(pool.reserved === null ? [] : [`${pool.printed.peak_reserved} reserved`]),
    ];
    const hits = pool.hit_rate === "–" ? "" : `, ${pool.hit_rate} from the cache`;
    return [
      `${pool.name} peaked at ${peaks.join(" and ")}`,
      ...(pool.allocations === null ? [] : [`${formatCount(pool.allocations)} allocations${hits}`]),
      ...pool.notes,
      ...(morePools ? [`${formatCount(morePools)} smaller pools are not shown`] : []),
    ].join(" · ");
  }

  let quieting;
  function onFrame() {
    state.quiet = false;
    clearTimeout(quieting);
    quieting = setTimeout(() => { state.quiet = true; draw(); }, 2000);
    draw();
    root.dataset.frames = ++state.frames;
  }

  timeline.body.onpointermove = (event) => {
    state.pointerX = event.clientX - timeline.body.getBoundingClientRect().left;
    draw();
  };
  timeline.body.onpointerleave = () => { state.pointerX = null; draw(); };

  let width = 0;
  const resizing = new ResizeObserver(() => {
    if (root.clientWidth !== width) requestAnimationFrame(draw);
    width = root.clientWidth;
  });
  resizing.observe(root);
  model.on("change:frame", onFrame);
  onFrame();
  return () => {
    clearTimeout(quieting);
    resizing.disconnect();
    model.off("change:frame", onFrame);
  };
}

export default { render };
