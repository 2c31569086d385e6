"""Blocks have their lines, and buckets add up."""

import memviz
from tests.support.live import MiB, here, pool_of, scrape, sites_of, stats_as_ours

import torch

earlier = torch.empty(MiB, device="cuda")
watch = memviz.watch("torch", detail="full")
watch.summary()
server = watch.serve_metrics(port=0)
a, line = torch.empty(1000, device="cuda"), here()
b = [torch.empty(3 * MiB, dtype=torch.uint8, device="cuda") for _ in range(4)]
metrics, true = scrape(server, pool="pytorch"), stats_as_ours()
assert metrics["in_use_bytes"] == metrics["bucket_in_use_bytes"] == true["in_use_bytes"]
assert metrics["cached_bytes"] == metrics["bucket_cached_bytes"]
assert metrics["allocations"] == 5
sites = sites_of(watch)
assert (sites[line].in_use_bytes, sites[line].allocations) == (4096, 1)
assert sites["(before the watch)"].in_use_bytes == pool_of(watch).before_watch_bytes
assert pool_of(watch).before_watch_bytes == 4 * MiB
watch.stop()
assert sites_of(memviz.watch())[line].in_use_bytes == 4096
