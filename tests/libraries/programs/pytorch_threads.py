"""Readings, and the snapshots that new settings take, beside allocating threads."""

import threading

import memviz
from tests.support.live import agree, churn

watch = memviz.watch()
import torch

threads = [threading.Thread(target=churn, args=(8000, [], n, 22)) for n in range(3)]
for thread in threads:
    thread.start()
while any(thread.is_alive() for thread in threads):
    watch.summary()
    torch.cuda.memory._set_allocator_settings("")
pool = agree(watch)
events = (watch.to_pandas().query("pool == 'pytorch'").kind == "allocate").sum()
assert pool.allocations == 24_000
assert (events, pool.gaps) == (24_000, 0)
