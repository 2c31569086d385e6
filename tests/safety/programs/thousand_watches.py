"""A thousand watches leave nothing behind. Takes `numpy` or `cupy`."""

import sys
import time

import memviz
from tests.support.live import pool_of, scrape

library = sys.argv[1]
import gc
import psutil

if library == "numpy":
    import numpy as xp
else:
    import cupy as xp


def holdings():
    gc.collect()
    time.sleep(0.5)
    process = psutil.Process()
    return process.num_threads(), process.num_fds(), len(gc.get_objects())


pool = memviz.BucketPool(memviz.HostDevice(), name="own")
where = "host" if library == "numpy" else "cuda:0"
for n in range(1020):
    if n == 20:
        before = holdings()
    with memviz.watch(library) as watch:
        if n % 10 == 0:
            scrape(watch.serve_metrics(port=0))
        kept = xp.empty(512 * (n + 1), "uint8")  # it dies under the next watch
        pool.free(pool.allocate(100))
    told = pool_of(watch, library, where)
    assert (told.allocations, told.in_use_bytes) == (1, kept.nbytes), (n, told)
    assert pool_of(watch, "own", "host").allocations == 1
threads, files, objects = (now - then for now, then in zip(holdings(), before, strict=True))
assert threads <= 0 and files <= 0 and objects < 500, (threads, files, objects)
