"""Managed memory makes what is outside the pools unknown."""

import memviz
from tests.support.live import GiB, MiB, device_of, pool_of

watch = memviz.watch()
import cupy

pool = cupy.cuda.MemoryPool(cupy.cuda.malloc_managed)
cupy.cuda.set_allocator(pool.malloc)
for size in (MiB, 4 * GiB):
    kept = cupy.empty(size, "uint8")
    assert pool_of(watch, "cupy-2").reserved_bytes == pool.total_bytes()
    assert device_of(watch).outside_bytes is None and "managed" in repr(watch.summary())
del kept
pool.free_all_blocks()
assert pool_of(watch, "cupy-2").flushes == 1 and device_of(watch).outside_bytes > 0
