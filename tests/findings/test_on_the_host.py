"""Each kind of problem as a small program on the host, beside a healthy twin."""

import collections
import contextlib
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import memviz
from tests.support.tools import KiB, MiB, here


@pytest.fixture
def watch():
    return memviz.watch("numpy", history_events=0)  # no finding may need the history


def found(watch, pool="mine"):
    return [f for f in watch.summary().findings if f.pool in (pool, None) and f.kind != "outside"]


def fails(pool, nbytes):
    with pytest.raises(memviz.OutOfMemoryError):
        pool.allocate(nbytes)


def pin_segments(pool, *, early):
    """Four segments of 60 MiB. Unless the small blocks come `early`, each has one in it."""
    small = [pool.allocate(MiB) for _ in range(4 * early)]
    large = []
    for _ in range(4):
        pool.free(pool.allocate(60 * MiB))
        small += [] if early else [pool.allocate(MiB)]
        large.append(pool.allocate((59 + early) * MiB))
    for block in large:
        pool.free(block)
    return f"test_on_the_host.py:{int(here().rpartition(':')[2]) - 4}"


@pytest.mark.parametrize("capped", [False, True])
def test_small_blocks_in_big_segments_are_fragmentation(watch, capped):
    device = memviz.HostDevice(capacity_bytes=(4096 if capped else 256) * MiB)
    limit = 256 * MiB if capped else None
    pool = memviz.ArenaPool(device, name="mine", init_bytes=512, max_bytes=limit)
    line = pin_segments(pool, early=False)
    fails(pool, 100 * MiB)
    pool.close()
    (failure,) = found(watch)
    assert (failure.kind, failure.cause, failure.capped) == (
        "out_of_memory",
        "fragmentation",
        capped,
    )
    assert f"{line} 236.0 MiB" in failure.message
    assert (
        failure.figures["stranded_bytes"] == 4 * failure.figures["largest_free_bytes"] == 236 * MiB
    )


@pytest.mark.parametrize("early", [False, True])
def test_a_release_that_gives_little_back_names_who_strands_the_rest(watch, host, early):
    pool = memviz.ArenaPool(host, name="mine", init_bytes=512)
    line = pin_segments(pool, early=early)
    pool.release_cached()
    findings = [(f.kind, f.site.endswith(line), f.bytes) for f in found(watch)]
    assert findings == ([] if early else [("fragmentation", True, 236 * MiB)])


def test_an_arena_with_one_small_block_left_is_healthy(watch, host):
    pool = memviz.ArenaPool(host, name="mine", init_bytes=200 * MiB)
    pool.allocate(KiB)
    pool.free(pool.allocate(190 * MiB))
    assert not found(watch)


@pytest.mark.parametrize("capped", [False, True])
def test_a_full_pool_is_full_at_that_moment_whatever_comes_after(watch, capped):
    device = memviz.HostDevice(capacity_bytes=(4096 if capped else 256) * MiB)
    pool = memviz.ArenaPool(
        device, name="mine", init_bytes=512, max_bytes=256 * MiB * capped or None
    )
    blocks, line = [pool.allocate(60 * MiB) for _ in range(4)], here()
    assert not found(watch)
    fails(pool, 30 * MiB)
    for block in blocks:
        pool.free(block)
    pool.free(pool.allocate(KiB))
    (failure,) = found(watch)
    assert (failure.cause, failure.capped) == ("full", capped)
    assert failure.figures["in_use_bytes"] == 240 * MiB
    assert f"{line.rpartition('/')[2]} 240.0 MiB" in failure.message


def test_a_pool_starved_by_anothers_cache_is_told_whose(watch, host):
    other, pool = memviz.BucketPool(host, name="other"), memviz.BucketPool(host, name="mine")
    other.free(other.allocate(200 * MiB))
    fails(pool, 100 * MiB)
    (failure,) = found(watch)
    assert "the cache of other holds what this needs" in failure.message
    other.release_cached()
    pool.allocate(100 * MiB)


def test_probes_that_recover_are_grouped_and_trip_nothing(watch, host):
    pool = memviz.BucketPool(host, name="mine")
    for size in (2048, 1024, 512, 128):
        with contextlib.suppress(memviz.OutOfMemoryError):
            pool.allocate(size * MiB)
    (finding,) = found(watch)
    assert (finding.kind, finding.figures["failures"], finding.bytes) == ("recovered", 3, 0)
    fails(pool, 200 * MiB)
    assert [finding.kind for finding in found(watch)] == ["out_of_memory", "recovered"]


def test_a_watch_begun_after_the_error_explains_it_once(host):
    pool = memviz.ArenaPool(host, name="mine", init_bytes=512)
    pin_segments(pool, early=False)
    try:
        pool.allocate(100 * MiB)
    except MemoryError:
        (failure,) = found(memviz.watch("numpy"))
        again = found(memviz.watch("numpy"))
    assert (failure.cause, failure.figures["requested_bytes"]) == ("fragmentation", 100 * MiB)
    assert "before the watch began" in failure.message
    assert "out_of_memory" not in [finding.kind for finding in again]


def test_a_watch_begun_after_the_failed_work_was_freed_says_to_run_it_again(host):
    pool = memviz.BucketPool(host, name="mine")
    blocks = [pool.allocate(60 * MiB) for _ in range(4)]
    try:
        pool.allocate(60 * MiB)
    except MemoryError:
        for block in blocks:
            pool.free(block)
        (failure,) = found(memviz.watch("numpy"))
    assert "has since been freed, so run the work again" in failure.message


@pytest.mark.parametrize("rounding", ["exact", "round"])
@pytest.mark.parametrize("sizes", [range(MiB // 2, MiB), [MiB, 2 * MiB, 700 * KiB]])
def test_varying_sizes_grow_an_exact_pool(watch, host, rounding, sizes):
    pool, chance = memviz.BucketPool(host, name="mine", rounding=rounding), random.Random(0)
    for _ in range(100):
        pool.free(pool.allocate(chance.choice(sizes)))
    if rounding == "round" or len(sizes) == 3:
        assert not found(watch)
        return
    (finding,) = found(watch)
    assert (finding.kind, finding.figures["unused_buckets"]) == ("bucket_growth", 100)
    assert finding.bytes == pool.stats().reserved_bytes - MiB


@pytest.mark.parametrize("capacity", [100, 400])
def test_a_pool_near_capacity_flushes_on_every_step(watch, capacity):
    pool = memviz.BucketPool(memviz.HostDevice(capacity_bytes=capacity * MiB), name="mine")
    for step in range(20):
        line = pool.free(pool.allocate((60 + step % 2) * MiB)) or here()
    findings = [(f.kind, f.site, f.figures["flushes"]) for f in found(watch)]
    assert findings == ([("flush_thrash", line, 19)] if capacity == 100 else [])
    assert all(finding.figures["lost_ns"] > 0 for finding in found(watch))


@pytest.mark.parametrize("streams", [[1, 2, 3, 4], [1] * 4])
def test_each_stream_keeps_its_own_cache(watch, host, streams):
    pool = memviz.BucketPool(host, name="mine", rounding="page")
    for stream in streams * 3:
        pool.free(pool.allocate(16 * MiB, stream=stream * 16))
    findings = [(finding.kind, finding.bytes) for finding in found(watch)]
    assert findings == ([("stream_caches", 48 * MiB)] if streams[1] == 2 else [])


@pytest.mark.parametrize("size", [70, 127])
def test_a_size_just_over_a_power_of_two_is_rounding_waste(watch, host, size):
    pool = memviz.BucketPool(host, name="mine", rounding="round", cutoff=30)
    line = pool.allocate(size * MiB) and here()
    findings = [(finding.kind, finding.site, finding.bytes) for finding in found(watch)]
    assert findings == ([("rounding_waste", line, 58 * MiB)] if size == 70 else [])


def train(watch, steps, marks, keep):
    weights = np.empty(8 * MiB, "uint8")
    for step in range(steps):
        activations = [np.empty(MiB + step * 7919 % MiB, "uint8") for _ in range(6)]
        keep(step)
        del activations
        if marks:
            watch.mark(f"step {step}")
    return weights


@pytest.mark.parametrize("marks", [False, True])
@pytest.mark.parametrize("steps", [12, 20, 100, 3000])
def test_a_list_that_gains_an_array_each_step_is_a_leak(watch, steps, marks):
    kept, line = [], here(1)
    train(watch, steps, marks, lambda step: kept.append(np.empty(10_000, "uint8")))
    (leak,) = found(watch, "numpy")
    assert (leak.kind, leak.site, leak.bytes) == ("leak", line, steps * 10_000)
    if marks:
        assert leak.figures["bytes_per_step"] == 10_000
        assert leak.figures["steps_until_full"] > 0
    assert leak.figures["seconds_until_full"] is not None


def test_one_array_that_is_replaced_by_a_longer_one_is_a_leak(watch):
    grown = [np.empty(0, "uint8")]
    train(watch, 60, False, lambda step: grown.append(np.resize(grown.pop(), step * 10_000)))
    assert [finding.kind for finding in found(watch, "numpy")] == ["leak"]


def test_the_time_until_full_is_from_the_devices_room(watch, host):
    pool = memviz.DirectAllocator(host, name="mine")
    for _ in range(56):
        pool.allocate(MiB)
        watch.mark("step")
    assert found(watch)[0].figures["steps_until_full"] == 200
    for _ in range(200):
        pool.allocate(MiB)
        watch.mark("step")
    assert "There is no room for another step." in found(watch)[0].message


@given(
    steps=st.integers(30, 400),
    marks=st.booleans(),
    shape=st.sampled_from(["cache", "random cache", "first step", "sawtooth", "window", "last"]),
    share=st.floats(0.05, 0.4),
)
def test_what_levels_off_or_comes_back_down_is_no_leak(steps, marks, shape, share):
    watch, kept, chance = memviz.watch("numpy"), {}, random.Random(steps)
    bound = max(int(steps * share), 1)

    def keep(step):
        if shape == "sawtooth" and step % bound == 0:
            kept.clear()
        key = {
            "cache": min(step, 2 * bound - 1) if share < 0.35 else min(step, bound),
            "random cache": chance.randrange(bound // 2 + 1),
            "first step": 0,
            "window": step % bound,
            "last": 0,
        }.get(shape, step)
        if key not in kept or shape in ("window", "last"):
            size = chance.randrange(1, 4 * MiB) if shape == "last" else 100_000
            kept[key] = np.empty(size, "uint8")

    train(watch, steps, marks, keep)
    assert not found(watch, "numpy")


def test_loading_a_list_is_no_leak_and_nor_is_a_cache_whose_hits_allocate_nothing(watch):
    images = [np.empty(100_000, "uint8") for _ in range(200)]
    assert not found(watch, "numpy")
    watch, cache = memviz.watch("numpy"), {}
    for step in range(100):
        if step % 40 not in cache:
            cache[step % 40] = images[step].copy()
        watch.mark("step")
    assert not found(watch, "numpy")


@pytest.mark.parametrize(
    ("on_host", "on_device", "uploads"),
    [
        ("mutable_cpu_data", "mutable_gpu_data", 9),
        ("mutable_cpu_data", "gpu_data", 9),
        ("cpu_data", "gpu_data", 0),
        ("cpu_data", "mutable_gpu_data", 0),
        ("writing", "gpu_data", 0),
        ("writing", "mutable_gpu_data", 0),
    ],
)
def test_reading_through_the_mutable_call_is_ping_pong(watch, device, on_host, on_device, uploads):
    buffer = memviz.SyncedMemory(MiB, name="weights", device=device)
    for step in range(10):
        if on_host == "writing":
            buffer.mutable_cpu_data()[-1] = step
        else:
            lent = getattr(buffer, on_host)().sum() or here()
        uploaded = getattr(buffer, on_device)() is None or here()
    if not uploads:
        assert not found(watch)
        return
    (finding,) = found(watch)
    assert (finding.kind, finding.site, finding.bytes) == ("ping_pong", lent, uploads * MiB)
    assert "weights" in finding.message
    assert uploaded.rpartition("/")[2] in finding.message
    assert finding.figures["lost_ns"] > 0


def test_a_name_in_a_finding_stays_text(watch, host):
    pool = memviz.BucketPool(host, name="<b>\x1b[2J")
    fails(pool, 1024 * MiB)
    assert "<b>\x1b" not in watch.summary()._repr_html_()
    assert "\x1b" not in repr(watch.summary())
    assert "was full" not in found(watch, pool.name)[0].message
    assert "more than the device has" in repr(watch.summary()).replace("\n   ", " ")


def test_a_leaking_line_that_also_frees_a_little_starts_from_nothing(watch):
    kept = []
    for _ in range(10):
        watch.mark("step")
        for size in (MiB, 12):
            kept.append(np.empty(size, "uint8"))
        kept.pop()
    (leak,) = found(watch, "numpy")
    assert "It went from 0 B to 10.0 MiB" in leak.message


@pytest.mark.parametrize(("before", "after"), [(200, 0), (5000, 0), (0, 500)])
def test_a_marked_loop_that_leaks_is_found_amid_other_work(watch, before, after):
    kept = []
    for _ in range(before):
        np.empty(1000)
    for _ in range(50):
        kept.append(np.empty(MiB, "uint8"))
        watch.mark("step")
    for _ in range(after):
        np.empty(1000)
    (leak,) = found(watch, "numpy")
    assert (leak.bytes, leak.figures["bytes_per_step"]) == (50 * MiB, MiB)


@pytest.mark.parametrize("then", ["work", "a mark", "a failure"])
def test_a_loop_that_only_fills_is_no_leak_once_the_program_moves_on(watch, host, then):
    pool = memviz.DirectAllocator(host, name="mine")
    for _ in range(200):
        pool.allocate(MiB)
    for _ in range(20 * (then == "work")):
        pool.free(pool.allocate(MiB))
    if then == "a mark":
        watch.mark("loaded")
    elif then == "a failure":
        fails(pool, 100 * MiB)
    assert "leak" not in [finding.kind for finding in found(watch)]


@pytest.mark.parametrize("marks", [False, True])
def test_a_queue_that_has_just_filled_is_no_leak(watch, marks):
    queue = collections.deque(maxlen=80)
    train(watch, 100, marks, lambda step: queue.append(np.empty(100_000, "uint8")))
    assert not found(watch, "numpy")


def test_a_search_for_the_largest_batch_recovers_and_a_tiny_block_does_not(watch, host):
    pool, size = memviz.BucketPool(host, name="mine"), MiB

    def use(nbytes):
        pool.free(pool.allocate(nbytes))

    with contextlib.suppress(MemoryError):
        while use(size * 2) is None:
            size *= 2
    use(8)
    assert [finding.kind for finding in found(watch)] == ["out_of_memory"]
    for _ in range(5):
        pool.free(pool.allocate(size))
        watch.mark("step")
    assert [finding.kind for finding in found(watch)] == ["recovered"]


def test_bucket_growth_shows_through_temporaries_that_are_reused(watch, host):
    pool, chance = memviz.BucketPool(host, name="mine"), random.Random(0)
    for _ in range(100):
        for size in (4096, 4096, *[chance.randrange(MiB // 2, 2 * MiB)] * 2):
            pool.free(pool.allocate(size))
    assert [finding.kind for finding in found(watch)] == ["bucket_growth"]


def test_one_segment_in_many_pieces_is_fragmented_and_plain_reuse_is_not(watch, host):
    pool = memviz.ArenaPool(host, name="mine", init_bytes=64 * MiB)
    pairs = [(pool.allocate(8 * MiB), pool.allocate(4 * KiB)) for _ in range(7)]
    for large, _ in pairs:
        pool.free(large)
    assert [finding.kind for finding in found(watch)] == ["fragmentation"]
    other = memviz.ArenaPool(host, name="other", init_bytes=512)
    other.free(other.allocate(100 * MiB))
    other.allocate(40 * MiB)
    assert not found(watch, "other")


def test_a_pool_on_another_device_of_the_same_size_is_not_blamed(watch, host):
    other = memviz.BucketPool(memviz.HostDevice(capacity_bytes=256 * MiB), name="other")
    pool = memviz.BucketPool(host, name="mine")
    other.free(other.allocate(200 * MiB))
    pool.allocate(200 * MiB)
    fails(pool, 100 * MiB)
    assert "other" not in found(watch)[0].message


def test_cupys_limit_is_a_cap_from_the_first_failure(cp):
    cp.get_default_memory_pool().set_limit(100 * MiB)
    watch, kept = memviz.watch("cupy"), cp.empty(80 * MiB, "uint8")
    with pytest.raises(MemoryError):
        cp.empty(40 * MiB, "uint8")
    (failure,) = found(watch, "cupy")
    assert (failure.cause, failure.capped) == ("full", True)
    assert (failure.figures["limit_bytes"], failure.figures["in_use_bytes"]) == (
        100 * MiB,
        kept.nbytes,
    )
