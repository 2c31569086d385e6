"""Watches that overlap."""

import random
from pathlib import Path

import numpy as np
import pytest

import memviz
from memviz.api.watch import Watch
from memviz.capture.sampler import SAMPLER
from memviz.libraries.choice import choose
from tests.support.live import fails
from tests.support.tools import KiB, MiB, figures

PROGRAMS = Path(__file__).with_name("programs")


@pytest.fixture
def beside():
    """Starts a watch as a job does."""
    watches = []

    def start(*libraries, detail=None, **options):
        watches.append(Watch(choose(libraries), detail, **options))
        return watches[-1]

    yield start
    for watch in watches:
        watch.stop()


@pytest.mark.parametrize("seed", range(8))
def test_each_has_the_peaks_and_counts_of_its_own_span(seed, host, beside):
    chance, pool = random.Random(seed), memviz.ArenaPool(host, init_bytes=64 * KiB)
    blocks, spans = [], {}

    def check(watch):
        levels, allocations = spans.pop(watch)
        watch.stop()
        found = figures(watch, pool.name)
        assert (found.in_use_bytes, found.reserved_bytes) == levels[-1]
        assert (found.peak_in_use_bytes, found.peak_reserved_bytes) == tuple(np.max(levels, 0))
        assert found.allocations == len(allocations)
        assert (
            sum(s.at_peak_bytes for s in watch.summary().sites if s.pool == pool.name)
            == found.peak_in_use_bytes
        )

    for _ in range(400):
        roll = chance.random()
        if roll < 0.03:
            spans[beside("numpy")] = [], []
        elif roll < 0.05 and spans:
            check(chance.choice(list(spans)))
        elif roll < 0.08:
            pool.release_cached()
        elif roll < 0.55 or not blocks:
            blocks.append(pool.allocate(chance.randrange(1, 40 * KiB)))
            for _, allocations in spans.values():
                allocations.append(blocks[-1])
        else:
            pool.free(blocks.pop(chance.randrange(len(blocks))))
        for levels, _ in spans.values():
            levels.append((pool.stats().in_use_bytes, pool.stats().reserved_bytes))
    for watch in list(spans):
        check(watch)


def test_a_library_is_followed_while_any_watch_wants_it(cp, beside):
    job = beside("cupy")
    cp.empty(8 * MiB, "uint8")
    with memviz.watch("numpy") as own:
        np.empty(MiB, "uint8")
        cp.empty(9 * MiB, "uint8")
        assert list(SAMPLER.sources()) == ["cupy", "numpy"]
    assert list(SAMPLER.sources()) == ["cupy"]
    with memviz.watch("cupy") as second:
        cp.empty(MiB, "uint8")
    cp.empty(MiB, "uint8")
    for watch, name in [(own, "numpy"), (job, "cupy")]:
        assert {pool.name for pool in watch.summary().pools} & {"numpy", "cupy"} == {name}
    for watch, expected in [(job, (9 * MiB, 4)), (second, (MiB, 1))]:
        pool = figures(watch, "cupy")
        assert (pool.peak_in_use_bytes, pool.allocations) == expected


def test_each_has_its_own_failures_marks_buffers_and_events(host, beside):
    job, pool = beside("numpy"), memviz.DirectAllocator(host)
    buffer = memviz.SyncedMemory(64, device=host, name="old")
    job.mark("before")
    buffer.mutable_cpu_data(), buffer.gpu_data()
    assert fails(MemoryError, pool.allocate, 2**40)
    with memviz.watch("numpy", history_events=2) as own:
        own.mark("inside")
        buffer.mutable_cpu_data(), buffer.gpu_data()
        assert fails(MemoryError, pool.allocate, 2**41)
    for watch, failures, marks in [(job, 2, ["before", "inside"]), (own, 1, ["inside"])]:
        reading = watch.data.read("evidence")
        (found,) = (each for each in reading.pools if each.name == pool.name)
        assert found.counters.failures == len(found.evidence.contexts) == failures
        assert [mark.name for mark in reading.marks] == marks
        assert [(b.name, b.copies_to_device) for b in watch.summary().buffers] == [
            ("old", failures)
        ]
    with pytest.warns(UserWarning, match="Only 2 of"):
        own.to_pandas()
    assert list(job.to_pandas().kind).count("failure") == 2


def test_pytorch_has_sites_for_the_scripts_watch_while_the_job_has_only_counters(cuda):
    cuda(PROGRAMS / "own_watch_in_a_job.py")
