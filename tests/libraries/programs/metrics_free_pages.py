"""Whole free pages of an expandable segment are not stranded."""

import memviz
from tests.support.live import MiB, empty, scrape

import torch

server = memviz.watch("torch", detail="counters").serve_metrics(port=0)
first, middle, last = empty(10 * MiB), empty(200 * MiB), empty(10 * MiB)
del middle
seen = scrape(server, pool="pytorch")
assert seen["cached_bytes"] == seen["largest_free_bytes"] == 200 * MiB
torch.cuda.empty_cache()
kept = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
assert seen["stranded_bytes"] == kept == 20 * MiB
