"""CuPy's real pool, on a GPU and on the faked driver. Its own counters are the truth."""

import csv
import ctypes
import gc
import gzip
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import memviz
from memviz.capture.recorder import RECORDER
from memviz.capture.sites import site_of
from memviz.model.events import Cause, Kind
from tests.support.live import scrape
from tests.support.tools import (
    HAS_GPU,
    ROOT,
    KiB,
    MiB,
    events_since,
    figures,
    here,
    in_threads,
    run_python,
)

PROGRAMS = Path(__file__).with_name("programs")


def agreed(cp):
    """The ledger as events alone left it, which must equal CuPy's counters."""
    pool, name = cp.get_default_memory_pool(), f"cuda:{cp.cuda.Device().id}"
    (reading,) = (
        p
        for each in RECORDER.pools(["cupy"])
        for p in RECORDER.read_pool(each)
        if (p.name, p.device) == ("cupy", name)
    )
    counters = reading.counters
    assert (counters.in_use_bytes, counters.reserved_bytes) == (
        pool.used_bytes(),
        pool.total_bytes(),
    )
    return reading


def checkpoint(watch, cp):
    seen = figures(watch, "cupy", f"cuda:{cp.cuda.Device().id}")
    pool = cp.get_default_memory_pool()
    assert (seen.in_use_bytes, seen.reserved_bytes) == (pool.used_bytes(), pool.total_bytes())
    return seen


def test_totals_match_at_every_checkpoint(cp):
    watch, pool = memviz.watch("cupy"), cp.get_default_memory_pool()
    arrays, line = [cp.empty(size, "uint8") for size in (1000, MiB, 3 * MiB)], here()
    assert checkpoint(watch, cp).requested_bytes == 1000 + 4 * MiB
    assert watch.summary().sites[0].site == line

    in_threads(lambda _: arrays.pop())
    assert agreed(cp).cached_bytes == 3 * MiB
    in_threads(lambda _: arrays.append(cp.empty(MiB, "uint8")))
    del arrays[1]
    assert agreed(cp).releasable_bytes == MiB

    pool.free_all_blocks()
    assert checkpoint(watch, cp).reserved_bytes == KiB + 3 * MiB

    pool.set_limit(8 * MiB)
    cp.empty(4 * MiB, "uint8")
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        cp.empty(7 * MiB, "uint8")
    agreed(cp)
    seen = checkpoint(watch, cp)
    assert (seen.allocations, seen.frees, seen.hits, seen.misses) == (5, 3, 1, 4)
    assert (seen.flushes, seen.failures, seen.unattributed_bytes) == (2, 1, 0)
    assert (seen.peak_in_use_bytes, seen.peak_reserved_bytes) == (KiB + 5 * MiB, KiB + 7 * MiB)


def test_a_flush_is_seen_even_if_the_pool_regrows_to_the_same_size(cp):
    watch = memviz.watch("cupy")
    for _ in range(3):
        cp.empty(MiB, "uint8")
        cp.get_default_memory_pool().free_all_blocks()
    seen = checkpoint(watch, cp)
    assert (seen.hits, seen.misses, seen.flushes) == (0, 3, 3)


def test_a_flush_at_the_limit_is_seen_even_if_the_total_stays(cp):
    watch, cursor = memviz.watch("cupy"), RECORDER.history.cursor
    cp.get_default_memory_pool().set_limit(MiB)
    for stream in (cp.cuda.Stream(), cp.cuda.Stream()):
        with stream:
            cp.empty(MiB, "uint8")
    assert checkpoint(watch, cp).misses == 2
    assert [(e.code, e.size) for e in events_since(cursor, Kind.FLUSH)] == [(Cause.REFUSED, MiB)]


ACTIONS = st.sampled_from(["allocate"] * 5 + ["free"] * 4 + ["flush", "flush a stream"])
STEPS = st.lists(
    st.tuples(ACTIONS, st.sampled_from([1, 2, 3, 4, 8, 16]), st.integers(0, 2)),
    min_size=20,
    max_size=60,
)


def play(cp, steps, live, streams, after_step):
    """Gives the misses, as told by CuPy's own hook."""
    pool, misses = cp.get_default_memory_pool(), []

    class Hook(cp.cuda.MemoryHook):
        def alloc_postprocess(self, mem_ptr, **_):
            misses.extend([mem_ptr] * bool(mem_ptr))

    for action, size, stream in steps:
        if action == "allocate":
            try:
                with streams[stream], Hook():
                    live.append(cp.empty(size * KiB, "uint8"))
            except cp.cuda.memory.OutOfMemoryError:
                pass
        elif action == "free" and live:
            del live[size % len(live)]
        elif action.startswith("flush"):
            pool.free_all_blocks(streams[stream] if "stream" in action else None)
        after_step(action)
    return len(misses)


@given(steps=STEPS, limit=st.sampled_from([0, 48 * KiB]), begin=st.sampled_from([0, 0, 10]))
def test_random_programs_keep_totals_and_peaks_exact(cp, steps, limit, begin):
    pool, live = cp.get_default_memory_pool(), []
    streams = [cp.cuda.Stream.null, cp.cuda.Stream(), cp.cuda.Stream()]
    memviz.watch("cupy")
    cp.empty(1)
    pool.free_all_blocks()
    pool.set_limit(limit)
    memviz.watch("cupy").stop()
    play(cp, steps[:begin], live, streams, lambda _: None)

    watch, truth = memviz.watch("cupy"), [(pool.used_bytes(), pool.total_bytes())]

    def after_step(action):
        truth.append((pool.used_bytes(), pool.total_bytes()))
        if not begin:
            agreed(cp)

    misses = play(cp, steps[begin:], live, streams, after_step)
    seen = checkpoint(watch, cp)
    assert seen.peak_in_use_bytes == max(used for used, _ in truth)
    assert seen.peak_reserved_bytes == max(total for _, total in truth)
    sites = [site for site in watch.summary().sites if site.device == "cuda:0"]
    assert sum(site.in_use_bytes for site in sites) == seen.in_use_bytes
    assert sum(site.at_peak_bytes for site in sites) == seen.peak_in_use_bytes
    assert seen.misses == misses
    assert "lower bounds" not in "".join(seen.notes)
    if not begin:
        reading = agreed(cp)
        assert sum(row.cached_blocks for row in reading.size_classes) == pool.n_free_blocks()
        assert sum(row.cached_bytes for row in reading.size_classes) == pool.free_bytes()


@pytest.mark.parametrize("name", ["signal", "tables", "images"])
def test_real_traces_match_after_every_row(cp, name):
    watch, live, peak_used = memviz.watch("cupy"), {}, 0
    with gzip.open(ROOT / f"tests/data/cupy/{name}.csv.gz", "rt") as file:
        for row in csv.DictReader(file):
            if row["op"] == "alloc":
                live[row["block"]] = cp.cuda.alloc(int(row["requested_bytes"]))
            else:
                del live[row["block"]]
            reading = agreed(cp)
            assert reading.counters.in_use_bytes == int(row["pool_used_bytes"])
            assert reading.counters.unattributed_reserved_bytes == 0
            peak_used = max(peak_used, int(row["pool_used_bytes"]))
    assert checkpoint(watch, cp).peak_in_use_bytes == peak_used


def test_a_flush_of_one_stream_releases_its_segments_and_names_its_line(cp):
    watch, streams = memviz.watch("cupy"), [cp.cuda.Stream(), cp.cuda.Stream()]
    for stream in streams:
        with stream:
            address = cp.empty(MiB, "uint8").data.ptr
    cursor = RECORDER.history.cursor
    _, line = cp.get_default_memory_pool().free_all_blocks(streams[1]), here()
    checkpoint(watch, cp)
    release, flush = events_since(cursor)
    assert (release.kind, release.address, release.stream) == (Kind.RELEASE, address, stream.ptr)
    assert (flush.code, flush.size, site_of(flush.stack).label) == (Cause.ASKED, MiB, line)
    assert agreed(cp).releasable_bytes == MiB


def test_an_exception_survives_the_frees_that_it_causes(cp):
    earlier = [cp.empty(MiB, "uint8")]
    watch = memviz.watch("cupy")
    with pytest.raises(ZeroDivisionError):
        print(earlier.pop(), cp.empty(100), cp.cuda.Memory(100), 1 / 0)
    assert agreed(cp).counters.in_use_bytes == checkpoint(watch, cp).in_use_bytes == 0


def test_cupys_destructors_are_its_own_again_once_nothing_is_followed(cp):
    def destructors():
        get_slot, tp_dealloc = ctypes.pythonapi.PyType_GetSlot, 52
        get_slot.restype, get_slot.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_int]
        return {
            get_slot(kind, tp_dealloc) for kind in (cp.cuda.Memory, cp.cuda.memory.PooledMemory)
        }

    original = destructors()
    with memviz.watch("cupy"):
        assert not destructors() & original
        array = cp.empty(100)
    del array
    cp.get_default_memory_pool().free_all_blocks()
    assert destructors() == original


def test_memory_from_before_shows_as_such_and_leaves_the_peak_right(cp):
    earlier = cp.empty(4 * MiB, "uint8")
    watch = memviz.watch("cupy")
    seen = checkpoint(watch, cp)
    assert (seen.before_watch_bytes, seen.allocations) == (4 * MiB, 0)
    assert seen.requested_bytes is seen.peak_requested_bytes is None
    assert "(before the watch)" in repr(watch.summary())

    del earlier
    later = cp.empty(3 * MiB, "uint8")
    seen = checkpoint(watch, cp)
    assert (seen.before_watch_bytes, seen.peak_in_use_bytes, seen.hits) == (0, 4 * MiB, 1)
    assert seen.requested_bytes == later.nbytes


def test_running_the_cell_again_doubles_nothing_and_stop_restores(cp):
    original = cp.cuda.get_allocator()
    for _ in range(5):
        watch = memviz.watch("cupy")
        array = cp.empty(MiB, "uint8")
    seen = checkpoint(watch, cp)
    assert (seen.allocations, seen.in_use_bytes, seen.unattributed_bytes) == (1, MiB, 0)
    watch.stop()
    assert cp.cuda.get_allocator() == original
    del array
    assert figures(watch, "cupy", "cuda:0") == seen


def test_another_allocator_is_left_in_place_and_not_mistaken_for_the_pool(cp):
    original, theirs = cp.cuda.get_allocator(), cp.cuda.MemoryPool()
    watch = memviz.watch("cupy")
    cp.empty(10)
    cp.cuda.set_allocator(theirs.malloc)
    try:
        watch = memviz.watch("cupy")
        cp.empty(MiB, "uint8")
        assert checkpoint(watch, cp).allocations == 0
        watch.stop()
        assert cp.cuda.get_allocator() == theirs.malloc
    finally:
        cp.cuda.set_allocator(original)


def test_requests_that_bypass_the_watch_are_in_the_totals_and_said_so(cp):
    watch = memviz.watch("cupy")
    cp.empty(MiB, "uint8")
    unseen = cp.get_default_memory_pool().malloc(KiB)
    seen = checkpoint(watch, cp)
    assert (seen.unattributed_bytes, seen.before_watch_bytes) == (KiB, 0)
    assert "lower bounds" in repr(watch.summary())
    del unseen
    assert checkpoint(watch, cp).unattributed_bytes == 0


def test_a_block_freed_by_hand_does_not_skew_the_totals(cp):
    watch = memviz.watch("cupy")
    first = cp.cuda.alloc(MiB)
    first.mem.free()
    checkpoint(watch, cp)
    second = cp.cuda.alloc(MiB)
    del first
    assert checkpoint(watch, cp).in_use_bytes == second.mem.size


def test_eight_threads_with_flushes_lose_no_byte(cp):
    watch, pool, shared = memviz.watch("cupy"), cp.get_default_memory_pool(), []

    def work(index):
        rng = random.Random(index)
        for step in range(300):
            shared.append(cp.empty(rng.randrange(1, 200 * KiB), "uint8"))
            if step % 10:
                shared.pop(0)
            if step % 97 == 0:
                pool.free_all_blocks()
                watch.summary()

    in_threads(work, 8)
    seen = checkpoint(watch, cp)
    assert (seen.allocations, seen.frees) == (2400, 2400 - len(shared))
    assert seen.requested_bytes == sum(array.nbytes for array in shared)
    assert seen.notes == ()
    shared.clear()
    gc.collect()
    pool.free_all_blocks()
    assert checkpoint(watch, cp).reserved_bytes == 0


def test_each_device_has_its_own_figures_and_a_scrape_calls_no_driver(fake_gpus):
    import cupy

    with cupy.cuda.Device(1):
        earlier = cupy.empty(2 * MiB, "uint8")
    watch = memviz.watch("cupy")
    later = cupy.empty(MiB, "uint8")
    server = watch.serve_metrics(port=0)
    del earlier
    fake_gpus.callers.clear()
    told = scrape(server, pool="cupy", device="cuda:1")
    assert fake_gpus.callers == set()
    assert told["in_use_bytes"] == 0
    assert figures(watch, "cupy", "cuda:1").reserved_bytes == 2 * MiB
    assert figures(watch, "cupy", "cuda:0").in_use_bytes == later.nbytes


def test_cupy_imported_after_the_watch_is_picked_up(cp):
    run_python(PROGRAMS / "cupy_imported_late.py", "gpu" if HAS_GPU else "faked")


@pytest.mark.gpu
def test_real_work_and_a_refusal_by_the_driver_match():
    import cupy

    from tests.allocators.test_install_cupy import work

    watch = memviz.watch()
    for seed, stream in enumerate([cupy.cuda.Stream.null, cupy.cuda.Stream()] * 2):
        with stream:
            results = work(cupy, seed)
        checkpoint(watch, cupy)
    del results
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty(2**42, "uint8")
    seen = checkpoint(watch, cupy)
    assert (seen.failures, seen.flushes) == (1, 1)
    assert "numpy" not in [pool.name for pool in watch.summary().pools]
    assert "test_install_cupy.py" in next(s.site for s in watch.summary().sites if s.allocations)


def test_a_segment_taken_between_two_watches_is_not_shown_as_cached(cp):
    with memviz.watch("cupy"):
        cp.empty(16 * MiB, "uint8")
    unseen = cp.empty(16 * MiB, "uint8")
    cp.empty(32 * MiB, "uint8")
    assert checkpoint(memviz.watch("cupy"), cp).before_watch_bytes == unseen.nbytes
    assert sum(row.cached_bytes for row in agreed(cp).size_classes) == 0


@pytest.mark.gpu
def test_watching_and_scraping_do_not_start_cuda():
    run_python(PROGRAMS / "cupy_starts_no_cuda.py")


@pytest.mark.parametrize("has_finaliser", [True, False])
def test_a_cupy_whose_destructors_are_unsafe_to_wrap_is_followed_by_its_counters(
    cp, monkeypatch, has_finaliser
):
    methods = {"__del__": lambda self: None} if has_finaliser else {}
    changed = type("MemoryAsync", (cp.cuda.memory.MemoryAsync,), methods)
    monkeypatch.setattr(cp.cuda.memory, "MemoryAsync", changed)
    before = cp.cuda.get_allocator()
    with pytest.warns(RuntimeWarning, match="__del__" if has_finaliser else "compiled MemoryAsync"):
        watch = memviz.watch("cupy")
    assert cp.cuda.get_allocator() == before
    kept = cp.cuda.alloc(8 * MiB)
    cp.cuda.alloc(2 * MiB)
    pool = figures(watch, "cupy", "cuda:0")
    assert (pool.in_use_bytes, pool.reserved_bytes) == (kept.mem.size, 10 * MiB)
    assert "peak_in_use_bytes" in pool.lower_bounds
