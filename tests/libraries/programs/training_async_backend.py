"""The async backend gives its counters, also beside CuPy's async pool."""

import memviz
from tests.support.live import MiB, device_of, nvml_says, pool_of, stats_as_ours

watch = memviz.watch()
import torch
from tests.support.transformer import Training

training = Training()
for length in (64, 256, 32):
    training.step(length)
    torch.cuda.synchronize()
    pool, true = pool_of(watch), stats_as_ours()
    for name in ("in_use_bytes", "reserved_bytes", "peak_in_use_bytes"):
        assert getattr(pool, name) == true[name] > 0
assert pool.allocations is pool.requested_bytes is None
assert device_of(watch).outside_bytes == nvml_says() - pool.reserved_bytes

import cupy

cupy.cuda.set_allocator(cupy.cuda.MemoryAsyncPool().malloc)
array = cupy.empty(64 * MiB, "uint8")
assert pool_of(watch, "cupy-async").in_use_bytes == 64 * MiB
assert device_of(watch).reserved_bytes == torch.cuda.memory_reserved()
