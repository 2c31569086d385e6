"""A loop that empties the cache itself is not taken to be capped."""

import memviz
from tests.support.live import MiB, empty

import torch

torch.cuda.init()
watch = memviz.watch()
for size in [40] * 10 + list(range(40, 80, 2)):
    empty(size * MiB)
    torch.cuda.empty_cache()
result = watch.what_if("pytorch")
assert (result.baselines[0].capacity_bytes, result.candidates[0].flushes) == (None, 0)
assert result.candidates[0].peak_reserved_bytes == torch.cuda.max_memory_reserved()
assert not [f for f in watch.summary().findings if f.kind == "flush_thrash"]
