// One pool's buckets: bars of bytes, counts of blocks, and the hit rate.

function drawBuckets(pool) {
  if (!pool.buckets.length) return html("p", { class: "mv-empty" },
    pool.polled && pool.peak_reserved !== 0 ? "This pool tells only its totals." : "Nothing allocated yet.");
  const most = Math.max(1, ...pool.buckets.map((bucket) => bucket.in_use + bucket.cached));
  const part = (kind, bytes) =>
    bytes ? html("i", { class: `mv-${kind}`, style: `width:${(100 * bytes) / most}%` }) : null;
  const count = (blocks) => html("span", { class: blocks ? null : "mv-quiet" }, formatCount(blocks));
  const row = (bucket) => html("div", {
    class: "mv-bucket",
    title: `${formatBytes(bucket.in_use)} in use, ${formatBytes(bucket.cached)} cached`,
  },
    html("span", {}, bucket.label),
    html("span", { class: "mv-bar" }, part("in-use", bucket.in_use), part("cached", bucket.cached)),
    html("span", {}, formatBytes(bucket.in_use + bucket.cached)),
    count(bucket.in_use_blocks),
    count(bucket.cached_blocks),
    html("span", {}, bucket.hit_rate),
  );
  const headings = ["block size", "", "held", "blocks in use", "blocks cached", "hit rate"];
  return html("div", { class: "mv-buckets" },
    html("div", { class: "mv-headings" }, headings.map((heading) => html("span", {}, heading))),
    pool.buckets.map(row),
  );
}
