"""CuPy under a watch answers and fails as it does unwatched."""

import pytest

import memviz
from tests.support.tools import MiB, figures


def test_the_allocator_that_code_asks_for_is_the_pools_own(cp):
    imported_earlier, pool = cp.cuda.get_allocator, cp.get_default_memory_pool()
    with memviz.watch("cupy") as watch:
        kept = cp.empty(MiB, "uint8")
        assert cp.cuda.get_allocator() == pool.malloc
        assert imported_earlier().__self__.total_bytes() == pool.total_bytes() == kept.nbytes
        cp.cuda.set_allocator(cp.cuda.get_allocator())
        cp.empty(MiB, "uint8")
    assert figures(watch, "cupy", "cuda:0").allocations == 2


def failures_under(cp, allocator):
    before = cp.cuda.get_allocator()
    with memviz.watch("cupy") as watch:
        cp.cuda.set_allocator(allocator)
        try:
            with pytest.raises((cp.cuda.runtime.CUDARuntimeError, MemoryError)):
                cp.empty(2**50, "uint8")
        finally:
            cp.cuda.set_allocator(before)
    return sum(pool.failures or 0 for pool in watch.summary().pools)


@pytest.mark.parametrize(("status", "failures"), [(2, 1), (700, 0)])
def test_of_the_runtimes_errors_only_running_out_is_a_failure(cp, status, failures):
    def refuse(nbytes):
        raise cp.cuda.runtime.CUDARuntimeError(status)

    assert failures_under(cp, refuse) == failures


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["direct", "async", "async pool"])
def test_a_failure_is_counted_under_cupys_other_allocators(kind):
    """Managed memory is left out, since asking for more than the device has can hang it."""
    import cupy

    allocators = {"async": cupy.cuda.malloc_async, "async pool": cupy.cuda.MemoryAsyncPool().malloc}
    assert failures_under(cupy, allocators.get(kind)) == 1
