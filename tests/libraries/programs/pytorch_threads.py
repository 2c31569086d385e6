"""Pulls beside allocating threads count nothing twice."""

import threading

import memviz
from tests.support.live import agree, churn

watch = memviz.watch()
import torch  # noqa: F401

threads = [threading.Thread(target=churn, args=(8000, [], n, 22)) for n in range(3)]
for thread in threads:
    thread.start()
while any(thread.is_alive() for thread in threads):
    watch.summary()
pool = agree(watch)
events = (watch.to_pandas().query("pool == 'pytorch'").kind == "allocate").sum()
assert pool.allocations == 24_000
assert 12_000 < events < 24_000 if pool.gaps else events == 24_000, (events, pool.gaps)
