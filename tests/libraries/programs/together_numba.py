"""Numba's blocks and put-off frees. Takes when its context comes: `before` or `after`."""

import sys

import memviz
from tests.support.live import MiB, device_of, fails, here, pool_of, sites_of

if was_first := sys.argv[1] == "before":
    from numba import cuda

    earlier = cuda.device_array(2 * MiB, "uint8")
watch = memviz.watch()
from numba import cuda

if not was_first:
    earlier = cuda.device_array(2 * MiB, "uint8")
kept, line = cuda.device_array(64 * MiB, "uint8"), here()
outside, manager = device_of(watch).outside_bytes, cuda.current_context().memory_manager
cuda.device_array(32 * MiB, "uint8")
pool = pool_of(watch, "numba")
assert (pool.in_use_bytes, pool.cached_bytes) == (66 * MiB, 32 * MiB), pool
assert pool.before_watch_bytes == 2 * MiB * was_first
assert sites_of(watch, "numba")[line].in_use_bytes == 64 * MiB
assert device_of(watch).outside_bytes == outside
del earlier
assert fails(Exception, cuda.device_array, 2**40, "uint8")
pool = pool_of(watch, "numba")
assert (pool.in_use_bytes, pool.reserved_bytes, pool.failures) == (64 * MiB, 64 * MiB, 1)
watch.stop()
assert type(manager) is cuda.cudadrv.driver.NumbaCUDAMemoryManager
assert pool_of(memviz.watch(), "numba").in_use_bytes == 64 * MiB
