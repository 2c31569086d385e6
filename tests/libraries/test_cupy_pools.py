"""CuPy beyond its default pool. The truth is each pool's own counters."""

import gc
import threading
from pathlib import Path

import pytest

import memviz
from memviz.capture.recorder import RECORDER
from memviz.ledger.ledger_set import MAX_RETIRED
from tests.support.tools import HAS_GPU, KiB, MiB, figures, here, run_job

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def cp(cp):
    yield cp
    cp.cuda.set_allocator(cp.get_default_memory_pool().malloc)
    gc.collect()
    memviz.watch("cupy").stop()


def others(watch):
    """An earlier test may have left blocks in the pinned pool."""
    pools = watch.summary().pools
    return [pool for pool in pools if pool.name.startswith("cupy-") and pool.name != "cupy-pinned"]


def site_bytes(watch, line):
    return sum(site.in_use_bytes for site in watch.summary().sites if site.site == line)


@pytest.mark.parametrize("way", ["before", "after", "by an earlier import", "using_allocator"])
def test_a_users_own_pool_is_found_however_it_is_installed(cp, way):
    pool, imported = cp.cuda.MemoryPool(), cp.cuda.set_allocator
    if way == "before":
        cp.cuda.set_allocator(pool.malloc)
    watch = memviz.watch("cupy")
    if way == "after":
        cp.cuda.set_allocator(pool.malloc)
    elif way == "by an earlier import":
        imported(pool.malloc)
        watch.summary()
    with cp.cuda.using_allocator(pool.malloc if way == "using_allocator" else None):
        if way != "using_allocator":
            cp.cuda.memory._set_thread_local_allocator(None)
        kept, line = cp.empty(1000, "uint8"), here()
        cp.empty(MiB, "uint8")
    (seen,) = others(watch)
    assert (seen.name, seen.requested_bytes, seen.allocations) == ("cupy-2", 1000, 2)
    assert (seen.in_use_bytes, seen.reserved_bytes) == (pool.used_bytes(), pool.total_bytes())
    assert site_bytes(watch, line) == kept.data.mem.size
    pool.free_all_blocks()
    assert (others(watch)[0].reserved_bytes, others(watch)[0].flushes) == (1024, 1)
    watch.stop()
    assert cp.cuda.set_allocator is imported
    assert way == "using_allocator" or cp.cuda.get_allocator() == pool.malloc


def test_a_pool_that_is_only_given_to_the_watch_has_its_totals_and_limit(cp):
    pool = cp.cuda.MemoryPool()
    pool.set_limit(8 * MiB)
    earlier = pool.malloc(MiB)
    watch = memviz.watch(pool)
    later = pool.malloc(2 * MiB)
    (seen,) = (p for p in others(watch) if p.device == "cuda:0")
    assert (seen.in_use_bytes, seen.limit_bytes) == (earlier.mem.size + later.mem.size, 8 * MiB)
    with cp.cuda.using_allocator(pool.malloc), pytest.raises(cp.cuda.memory.OutOfMemoryError):
        cp.empty(6 * MiB, "uint8")
    pool.set_limit(0)
    assert (figures(watch, seen.name).failures, figures(watch, seen.name).limit_bytes) == (1, None)


def test_watching_a_pool_does_not_keep_it_alive(cp):
    watch = memviz.watch("cupy")
    cp.cuda.set_allocator(cp.cuda.MemoryPool().malloc)
    cp.empty(256 * MiB, "uint8")
    assert others(watch)[0].reserved_bytes == 256 * MiB
    cp.cuda.set_allocator(cp.get_default_memory_pool().malloc)
    assert others(watch)[0].reserved_bytes == 0
    assert not others(memviz.watch("cupy"))


def test_with_no_pool_each_block_is_seen_on_any_thread(cp):
    watch = memviz.watch("cupy")
    cp.cuda.set_allocator(None)
    arrays, line = [cp.empty(KiB, "uint8") for _ in range(3)], here()
    thread = threading.Thread(target=arrays.pop)
    thread.start()
    thread.join()
    seen = figures(watch, "cupy-direct")
    assert (seen.in_use_bytes, seen.reserved_bytes, seen.frees) == (2 * KiB, 2 * KiB, 1)
    assert site_bytes(watch, line) == 2 * KiB


def test_a_function_that_passes_requests_on_counts_them_once(cp):
    watch = memviz.watch("cupy")
    inner = cp.cuda.get_allocator()
    cp.cuda.set_allocator(lambda size: inner(size))
    kept = cp.empty(KiB, "uint8")
    cp.get_default_memory_pool().set_limit(MiB)
    with pytest.raises(MemoryError):
        cp.empty(2 * MiB, "uint8")
    seen = figures(watch, "cupy", "cuda:0")
    assert (seen.allocations, seen.failures, seen.in_use_bytes) == (1, 1, kept.nbytes)
    assert not others(watch)


def test_a_function_with_memory_of_its_own_kind_has_a_pool_by_its_name(cp):
    class Mine(cp.cuda.memory.BaseMemory):
        def __init__(self, size):
            self.owner = cp.cuda.Memory(size)
            self.ptr, self.size, self.device_id = self.owner.ptr, size, 0

    def mine(size):
        return cp.cuda.MemoryPointer(Mine(size), 0)

    watch = memviz.watch(mine)
    cp.cuda.set_allocator(mine)
    kept, _ = cp.empty(KiB, "uint8"), cp.empty(MiB, "uint8").size
    seen = figures(watch, "cupy-mine")
    assert (seen.in_use_bytes, seen.peak_in_use_bytes) == (kept.nbytes, KiB + MiB)


def test_a_function_that_wraps_pooled_memory_is_counted_once(cp):
    def wrapping(size):
        pointer = cp.get_default_memory_pool().malloc(size)
        return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(pointer.ptr, size, pointer, 0), 0)

    watch = memviz.watch("cupy")
    cp.cuda.set_allocator(wrapping)
    kept = cp.empty(MiB, "uint8")
    assert figures(watch, "cupy-wrapping").in_use_bytes == kept.nbytes
    assert [d.reserved_bytes for d in watch.summary().devices if d.device == "cuda:0"] == [MiB]


def test_short_lived_pools_are_forgotten_with_no_one_reading(cp):
    memviz.watch("cupy")
    for _ in range(300):
        with cp.cuda.using_allocator(cp.cuda.MemoryPool().malloc):
            cp.empty(100, "uint8")
    assert len(RECORDER.pools(["cupy"])) < 2 * MAX_RETIRED


def test_a_source_that_fails_gives_one_warning_and_the_watch_still_stops(cp):
    watch = memviz.watch("cupy")
    cp.empty(100, "uint8")
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(cp.cuda.memory, "SingleDeviceMemoryPool")
        with pytest.warns(RuntimeWarning, match="cupy .*SingleDeviceMemoryPool") as caught:
            watch.stop()
    assert (len(caught), figures(watch, "cupy", "cuda:0").allocations) == (1, 1)


@pytest.mark.parametrize("through", ["its method", "a function"])
def test_a_pool_over_the_default_one_is_counted_once(cp, through):
    watch, default = memviz.watch("cupy"), cp.get_default_memory_pool()
    below = default.malloc if through == "its method" else lambda size: default.malloc(size)
    pool = cp.cuda.MemoryPool(below)
    cp.cuda.set_allocator(pool.malloc)
    kept, _ = cp.empty(MiB, "uint8"), cp.empty(2 * MiB, "uint8").size
    (total,) = (device for device in watch.summary().devices if device.device == "cuda:0")
    assert (total.in_use_bytes, total.reserved_bytes) == (kept.nbytes, default.total_bytes())
    pool.free_all_blocks()
    assert others(watch)[0].reserved_bytes == pool.total_bytes() == MiB
    del kept
    pool.free_all_blocks()  # CuPy 14.2 does not when a pool dies


def test_a_view_of_pooled_memory_does_not_disturb_its_layout(cp):
    watch = memviz.watch("cupy")
    kept = cp.empty(MiB, "uint8")
    cp.cuda.UnownedMemory(kept.data.ptr, MiB, kept, 0)
    assert "gap" not in set(watch.to_pandas().kind)


def test_the_pinned_pool_shows_its_rounding_its_cache_and_its_lines(cp):
    run_job(PROGRAMS / "cupy_pinned_pool.py", "gpu" if HAS_GPU else "faked")


@pytest.mark.gpu
def test_the_async_pool_equals_the_drivers_counters():
    run_job(PROGRAMS / "cupy_async_pool.py")


@pytest.mark.gpu
def test_managed_memory_makes_outside_unknown_and_never_negative():
    run_job(PROGRAMS / "cupy_unified_memory.py")


@pytest.mark.gpu
def test_the_fft_plans_of_every_thread_are_named():
    run_job(PROGRAMS / "cupy_fft_plans.py")
