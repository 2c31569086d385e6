"""Ctrl-C in the middle of allocations loses no count. Takes `numpy` or `cupy`."""

import sys

import memviz
from tests.support.live import pool_of, sites_of

if sys.argv[1] == "numpy":
    import numpy as xp

    where, flush = "host", int
else:
    import cupy as xp

    xp.empty(1)
    own = xp.get_default_memory_pool()
    where, flush = "cuda:0", own.free_all_blocks
import gc
import random
import signal

signal.signal(signal.SIGALRM, signal.default_int_handler)
gc.disable()  # Python itself drops an error that is raised in a finaliser
watch, chance, kept = memviz.watch(xp.__name__), random.Random(0), [None] * 20


def allocate():
    signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 3e-4))
    for n in range(10**7):
        kept[n % 20] = xp.empty(512 * chance.randrange(1, 4000), "uint8")
        if n % 10 == 0:
            flush()


for _ in range(2000):
    try:
        allocate()
        raise AssertionError("the interrupt was lost")
    except KeyboardInterrupt:
        pass
pool = pool_of(watch, xp.__name__, where)
kept = [array for array in kept if array is not None]
assert pool.in_use_bytes == sum(array.nbytes for array in kept)
assert pool.allocations - pool.frees == len(kept)
sites = sites_of(watch, pool.name).values()
assert sum(site.in_use_bytes for site in sites) == pool.in_use_bytes
if sys.argv[1] == "cupy":
    assert (pool.in_use_bytes, pool.reserved_bytes) == (own.used_bytes(), own.total_bytes())
