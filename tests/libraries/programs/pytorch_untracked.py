"""A PyTorch whose symbols are `stripped`, or whose entries are `misread`."""

import sys
import warnings

import memviz
from memviz.libraries.pytorch import tracking
from tests.support.live import MiB, agree, here, scrape, sites_of, strip_symbols

import torch

if sys.argv[1] == "stripped":
    strip_symbols()
else:
    sizes = tracking.Sizes
    tracking.Sizes = lambda settings: sizes({"no_split_pools": [0]})
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    watch = memviz.watch()
    server, kept = watch.serve_metrics(port=0), []
    for _ in range(8):
        kept.append(torch.empty(3000, device="cuda"))
        assert watch.summary().pools[0].in_use_bytes == torch.cuda.memory_allocated()
    last, line = torch.empty(MiB, device="cuda"), here()
    assert scrape(server, pool="pytorch")["in_use_bytes"] == torch.cuda.memory_allocated()
    assert sites_of(watch)[line].in_use_bytes == 4 * MiB
    del last
    assert agree(watch, but=("peak",)).flushes is None
    assert line not in [site.name for site in watch.breakdown("end").sites]
(told,) = [str(w.message) for w in caught if "can't track" in str(w.message)]
assert ("stripped" if sys.argv[1] == "stripped" else "memory_stats()") in told
watch.stop()
assert not torch._C._cuda_isHistoryEnabled()
