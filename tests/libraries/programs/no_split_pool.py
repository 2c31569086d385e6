"""Each block of a MemPool with no_split takes a whole segment."""

import memviz
from tests.support.live import agree, churn

import torch

torch.cuda.memory._record_memory_history(stacks="python")
watch, live = memviz.watch("pytorch"), []
pools = [torch.cuda.MemPool(no_split=True), torch.cuda.MemPool()]
for seed in range(6):
    with torch.cuda.use_mem_pool(pools[seed % 2]):
        churn(80, live, seed)
    churn(20, live, seed)
agree(watch)
for run in (watch, memviz.open(torch.cuda.memory._snapshot())):
    (baseline,) = run.what_if("pytorch").baselines
    assert baseline.replayed_peak_reserved_bytes == torch.cuda.max_memory_reserved()
