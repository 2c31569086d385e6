"""The metrics of the cache and of driver calls are PyTorch's own. Takes the detail."""

import sys

import memviz
from tests.support.live import churn, scrape

detail = sys.argv[1]
import torch
from memviz.capture.budget import Budget

Budget.allows = lambda self: True
server, live = memviz.watch("torch", detail=detail).serve_metrics(port=0), []
for seed in range(4):
    churn(100, live, seed)
    if seed == 2:
        torch.cuda.empty_cache()
    seen, stats = scrape(server, pool="pytorch"), torch.cuda.memory_stats()
    blocks = [b for segment in torch.cuda.memory_snapshot() for b in segment["blocks"]]
    free = [block["size"] for block in blocks if block["state"] == "inactive"]
    assert seen["stranded_bytes"] == stats["inactive_split_bytes.all.current"] > 0
    assert seen["largest_free_bytes"] == max(free)
    assert seen["recent_peak_in_use_bytes"] == stats["allocated_bytes.all.peak"]
    for call, name in (("reserve", "num_device_alloc"), ("release", "num_device_free")):
        assert scrape(server, pool="pytorch", call=call)["driver_calls"] == stats[name]
assert stats["num_device_free"]
