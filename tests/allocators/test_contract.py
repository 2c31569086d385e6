"""What every allocator must do, on every kind of device."""

import ctypes
import gc
import random
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import memviz
from memviz.capture.recorder import RECORDER
from memviz.model.events import Kind
from memviz.testing import AllocatorContract
from tests.support.tools import MiB, events_since, figures, fill, here, holds, in_threads


class PowerOfTwoPool(memviz.Allocator):
    """A user's own allocator."""

    def __init__(self, device):
        super().__init__(device)
        self.cache = {}

    def take(self, nbytes, stream, device):
        size = 1 << (nbytes - 1).bit_length()
        cached = self.cache.get((stream, size))
        return cached.pop() if cached else self.reserve(size, stream, device), size

    def give_back(self, block):
        self.cache.setdefault((block.stream, block.size_bytes), []).append(block.address)

    def drop_cache(self):
        for addresses in self.cache.values():
            while addresses:
                self.release(addresses.pop(), self.device)


TUNED = "max_split_size_mb:20,roundup_power2_divisions:4"
ANYWHERE = {
    "direct": memviz.DirectAllocator,
    "arena": lambda device: memviz.ArenaPool(device, init_bytes=MiB),
    "bucket": memviz.BucketPool,
    "bucket-page": lambda device: memviz.BucketPool(device, rounding="page"),
    "bucket-round": lambda device: memviz.BucketPool(device, rounding="round"),
    "cupy": memviz.CuPyPool,
    "pytorch": memviz.PyTorchPool,
    "pytorch-tuned": lambda device: memviz.PyTorchPool(device, settings=TUNED),
    "subclass": PowerOfTwoPool,
}
ON_HOST = {
    "host": memviz.HostAllocator,
    "pinned": memviz.PinnedAllocator,
    "bucket-on-pinned": lambda device: memviz.BucketPool(memviz.PinnedAllocator(device)),
}
KINDS = ANYWHERE | ON_HOST
WITH_CUDA = [*ANYWHERE, "pinned", "bucket-on-pinned"]
CASES = [
    *(f"{kind} on host" for kind in KINDS),
    *(f"{kind} on faked-cuda" for kind in WITH_CUDA),
    *(pytest.param(f"{kind} on cuda", marks=pytest.mark.gpu) for kind in WITH_CUDA),
]


@pytest.fixture(params=CASES)
def make(request, host):
    kind, where = request.param.split(" on ")
    if where == "faked-cuda":
        request.getfixturevalue("fake_gpus")
    device = host if where == "host" or kind in ON_HOST else memviz.CudaDevice(0)
    yield lambda: KINDS[kind](device)
    gc.collect()
    assert host.mem_info()[0] == host.capacity_bytes


@pytest.fixture
def watch():
    return memviz.watch("numpy")


class TestTheShippedContract(AllocatorContract):
    @pytest.fixture(autouse=True)
    def _use(self, make, request, monkeypatch):
        self.make = lambda device: make()
        if "faked-cuda" in request.node.name:  # its memory is the host's
            runtime = sys.modules["cupy"].cuda.runtime
            monkeypatch.setattr(runtime, "memset", ctypes.memset)
            monkeypatch.setattr(
                runtime, "memcpy", lambda *arguments: ctypes.memmove(*arguments[:3])
            )


class TestExpandableSegments(AllocatorContract):
    def device(self):
        return memviz.SimulatedDevice(capacity_bytes=2**30)

    def make(self, device):
        return memviz.PyTorchPool(device, settings="expandable_segments:True")


def assert_ledger_agrees(watch, pool, live):
    stats, ledger = pool.stats(), figures(watch, pool.name)
    assert stats.requested_bytes == sum(block.nbytes for block in live)
    assert stats.in_use_bytes == sum(block.size_bytes for block in live)
    assert stats.requested_bytes <= stats.in_use_bytes <= stats.reserved_bytes
    for field in ("requested_bytes", "in_use_bytes", "cached_bytes", "reserved_bytes"):
        assert getattr(ledger, field) == getattr(stats, field)
    assert (ledger.hits or 0, ledger.misses or 0) == (stats.hits, stats.misses)
    buckets, segments = pool.buckets(), pool.segments()
    assert sum(bucket.in_use_blocks for bucket in buckets) == len(live)
    assert sum(bucket.in_use_bytes for bucket in buckets) == stats.in_use_bytes
    assert sum(bucket.cached_bytes for bucket in buckets) == stats.cached_bytes
    assert sum(segment.size_bytes for segment in segments) == stats.reserved_bytes
    placed = [block.address for segment in segments for block in segment.blocks]
    assert placed == sorted(block.address for block in live)


SIZES = st.sampled_from([1, 512, 513, 4096, 300_000]) | st.integers(1, 600_000)
STEPS = st.lists(
    st.tuples(st.sampled_from(["allocate"] * 4 + ["free"] * 3 + ["release"]), SIZES, st.booleans()),
    min_size=10,
    max_size=40,
)


@given(steps=STEPS)
def test_random_calls_never_overlap_and_the_ledger_agrees(make, steps):
    with memviz.watch("numpy") as watch:
        pool, live = make(), {}
        for pattern, (action, size, other_stream) in enumerate(steps, 1):
            if action == "allocate":
                block = pool.allocate(size, stream=7 * other_stream)
                assert block.nbytes == size
                fill(block, pattern)
                live[block] = pattern
            elif action == "free" and live:
                block = list(live)[size % len(live)]
                assert holds(block, live.pop(block))
                pool.free(block)
            elif action == "release":
                pool.release_cached()
            assert_ledger_agrees(watch, pool, live)
        for block, pattern in live.items():
            assert holds(block, pattern)
            pool.free(block)
        pool.release_cached()
        assert pool.stats().reserved_bytes == 0


def test_zero_bytes_touch_no_device(make):
    pool, cursor = make(), RECORDER.history.cursor
    block = pool.allocate(0)
    assert (block.address, block.nbytes, pool.stats().reserved_bytes) == (0, 0, 0)
    pool.free(block)
    assert events_since(cursor) == []


@pytest.mark.parametrize("size", [-1, 1.5, 8.0, "8", None, True])
def test_a_bad_size_is_named(make, size):
    with pytest.raises((TypeError, ValueError), match=f"nbytes .* not {size!r}"):
        make().allocate(size)


def test_a_numpy_integer_is_a_size(make):
    assert make().allocate(np.int32(100)).nbytes == 100


def test_invalid_frees_change_nothing(make, watch):
    pool, other = make(), make()
    stale, foreign = pool.allocate(100), other.allocate(100)
    pool.free(stale)
    live = pool.allocate(100)  # in a pool, at the stale block's address
    before = pool.stats()
    for bad, cause in [
        (stale, "freed before"),
        (foreign, f"belongs to '{other.name}'"),
        (live.address, "not a block"),
        (None, "None"),
    ]:
        with pytest.raises(memviz.InvalidFreeError, match=cause):
            pool.free(bad)
    assert pool.stats() == before
    assert_ledger_agrees(watch, pool, [live])
    other.free(foreign)


@pytest.mark.parametrize("size", [2**45, 2**63, 10**30])
def test_running_out_is_recorded_and_leaves_it_usable(make, watch, size):
    pool = make()
    kept, cursor = pool.allocate(100), RECORDER.history.cursor
    with pytest.raises(memviz.OutOfMemoryError, match=f"{size:,} B") as caught:
        pool.allocate(size)
    assert isinstance(caught.value, MemoryError)
    assert figures(watch, pool.name).failures == 1
    assert events_since(cursor, Kind.FAILURE)[-1].amount == min(size, 2**63 - 1)
    assert_ledger_agrees(watch, pool, [kept, pool.allocate(100)])


def test_closing_refuses_requests_and_live_blocks_go_back_later(make, watch):
    pool = make()
    live = pool.allocate(1000)
    fill(live, 9)
    pool.free(pool.allocate(3 * MiB))
    pool.close()
    pool.close()
    assert pool.stats().reserved_bytes <= 2 * MiB
    with pytest.raises(RuntimeError, match="closed"):
        pool.allocate(1)
    assert holds(live, 9)
    pool.free(live)
    assert pool.stats().reserved_bytes == 0
    assert_ledger_agrees(watch, pool, [])


def test_a_block_knows_its_line(make, watch):
    pool = make()
    _, line = pool.allocate(1000), here()
    assert [block.site for segment in pool.segments() for block in segment.blocks] == [line]


def test_an_allocator_nobody_holds_gives_everything_back(make, watch):
    pool = make()
    block = pool.allocate(1000)
    name, reference = pool.name, weakref.ref(pool)
    del pool
    gc.collect()
    assert reference() is not None
    del block
    gc.collect()
    assert reference() is None
    ledger = figures(watch, name)
    assert (ledger.in_use_bytes, ledger.reserved_bytes, ledger.allocations) == (0, 0, 1)


def test_eight_threads_lose_no_byte(make, watch):
    pool, passed_on = make(), []

    def work(index):
        rng = random.Random(index)
        for step in range(200):
            block = pool.allocate(rng.choice([64, 700, 5000, 40_000]))
            fill(block, index + 1)
            passed_on.append((block, index + 1))
            if step % 4:
                block, pattern = passed_on.pop(0)
                assert holds(block, pattern)
                pool.free(block)
            if step % 50 == 0:
                pool.release_cached()

    in_threads(work, 8)
    assert len(passed_on) == 8 * 50
    assert_ledger_agrees(watch, pool, [block for block, _ in passed_on])
    assert figures(watch, pool.name).allocations == 8 * 200


@pytest.mark.parametrize("kind", KINDS)
def test_a_finaliser_may_free_and_allocate_inside_allocate(kind, watch, monkeypatch):
    monkeypatch.setattr("memviz.allocators.pinned.cuda_is_usable", lambda: False)

    class InterruptedDevice(memviz.HostDevice):
        def malloc(self, *arguments):
            if victims:
                pool.free(victims.pop())
                made.append(pool.allocate(77))
            return super().malloc(*arguments)

    victims, made = [], []
    pool = KINDS[kind](InterruptedDevice(64 * MiB))
    victims.append(pool.allocate(1000))
    in_threads(lambda _: made.append(pool.allocate(2 * MiB)))
    assert_ledger_agrees(watch, pool, made)
    assert len(made) == 2
    for block in made:
        pool.free(block)
    pool.release_cached()
    assert pool.stats().reserved_bytes == 0
