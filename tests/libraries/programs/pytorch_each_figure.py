"""Each figure is PyTorch's own after every step. Takes the detail."""

import sys
import threading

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
assert pool.flushes and not pool.unattributed_bytes
events = watch.to_pandas().query("pool == 'pytorch'")
made = events[events.kind == "allocate"]
assert len(made) == 1200 and events.groupby("device").time_ns.is_monotonic_increasing.all()
assert set(made.thread) == {threading.get_native_id()}
assert made.site.notna().all() == (detail == "full")
assert not torch._C._cuda_isHistoryEnabled()
