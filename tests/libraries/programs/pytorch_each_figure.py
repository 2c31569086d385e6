"""Each figure is PyTorch's own after every step. Takes the detail."""

import sys

import memviz
from tests.support.live import agree, churn

detail = sys.argv[1]
watch = memviz.watch(detail=detail)
import torch

live, streams = [], [torch.cuda.Stream(), torch.cuda.current_stream()]
for step in range(30):
    with torch.cuda.stream(streams[step % 2]):
        churn(40, live, step)
    live.pop().record_stream(streams[step % 3 % 2])
    if step % 7 == 6:
        torch.cuda.empty_cache()
    pool = agree(watch)
assert (pool.gaps, pool.lower_bounds, pool.estimates) == (0, (), ())
assert pool.hits == pool.allocations - pool.misses
if detail == "full":
    assert pool.flushes and not pool.unattributed_bytes
    events = watch.to_pandas().query("pool == 'pytorch'")
    assert (events.kind == "allocate").sum() == 1200
    assert events.time_ns.is_monotonic_increasing and events.thread.isna().all()
else:
    assert pool.flushes is None and not torch._C._cuda_isHistoryEnabled()
