"""A pinned request just over a power of two, and a large FFT plan."""

import memviz
from tests.support.live import GiB

import cupy


def kinds():
    return [f.kind for f in watch.summary().findings if f.pool]


watch = memviz.watch()
cupy.cuda.alloc_pinned_memory(GiB)
cupy.fft.fft(cupy.ones(2**20, "complex64"))
assert kinds() == []
watch = memviz.watch()
kept = cupy.cuda.alloc_pinned_memory(int(1.1 * GiB))
cupy.fft.fft(cupy.ones(10_000_019, "complex64"))
assert sorted(kinds()) == ["plan_cache", "rounding_waste"], watch.summary()
assert "rounds 1.1 GiB of requests up to 2.0 GiB" in repr(watch.summary())
cupy.fft.config.get_plan_cache().clear()
assert "plan_cache" not in kinds()
