"""The pinned pool's rounding, cache and lines. Takes `faked` or `gpu`."""

import sys

import memviz
from tests.support.live import KiB, MiB, here, pool_of, sites_of

if sys.argv[1] == "faked":
    from tests.support import fake_cuda

    fake_cuda.patch_python_api(fake_cuda.install(), __import__("pytest").MonkeyPatch())
import cupy

pool, allocate = cupy.get_default_pinned_memory_pool(), cupy.cuda.alloc_pinned_memory
allocate(8 * MiB)
watch = memviz.watch("cupy")
kept, line = allocate(1100 * KiB), here()
allocate(8 * MiB)
seen = pool_of(watch, "cupy-pinned", "host")
assert (seen.requested_bytes, seen.in_use_bytes) == (1100 * KiB, 2 * MiB), seen
assert (seen.reserved_bytes, seen.hits, seen.misses) == (10 * MiB, 1, 1)
assert sites_of(watch, "cupy-pinned")[line].in_use_bytes == 2 * MiB
pool.free_all_blocks()
assert pool_of(watch, "cupy-pinned", "host").reserved_bytes == 2 * MiB
watch.stop()
cupy.cuda.set_pinned_memory_allocator(None)
watch = memviz.watch("cupy")
unpooled = allocate(100)
assert type(unpooled.mem) is cupy.cuda.PinnedMemory
del kept
assert pool_of(watch, "cupy-pinned", "host").in_use_bytes == 0
