"""The queue in front of the ledgers."""

import os
import struct
import threading

import numpy as np
import pytest

import memviz
from memviz.capture.recorder import RECORDER
from memviz.history.layout import layout_of
from memviz.ledger._native import PoolLedger, effects
from memviz.ledger.ledger_set import read_pools
from memviz.model.events import Kind
from tests.support.runs import DATA
from tests.support.tools import events_since, figures, in_threads


def test_many_batches_from_many_threads_are_all_counted_while_another_reads():
    watch, cursor, kept, threads = memviz.watch("numpy"), RECORDER.history.cursor, [], set()

    def work(index):
        threads.add(threading.get_native_id())
        for step in range(20_000 if index else 30):
            if index:
                kept.append(np.empty(1000 + index, "uint8")) if step % 100 == 0 else np.empty(77)
            else:
                watch.data.read("stacks", "layout")

    in_threads(work, 4)
    pool, made = figures(watch, "numpy"), events_since(cursor, Kind.ALLOCATE)
    assert (pool.allocations, pool.frees) == (60_000, 60_000 - 600)
    assert pool.in_use_bytes - pool.before_watch_bytes == 200 * (1001 + 1002 + 1003)
    assert len({event.thread for event in made} & threads) == 3
    assert [event.time_ns for event in made] == sorted(event.time_ns for event in made)


def test_queued_events_keep_their_place_among_the_others(host):
    watch, pool = memviz.watch("numpy"), memviz.DirectAllocator(host)
    cursor = RECORDER.history.cursor
    for _ in range(3):
        for _ in range(3000):
            np.empty(8)
        watch.mark("between")
        pool.allocate(5)
    found = [event.amount for event in events_since(cursor, Kind.ALLOCATE, Kind.MARK)]
    assert found == ([64] * 3000 + [0, 5]) * 3


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_forked_in_mid_batch_has_every_event():
    watch = memviz.watch("numpy")
    for rounds in range(1, 11):
        for _ in range(2048):
            np.empty(8)
        if (child := os.fork()) == 0:
            for _ in range(10_000):
                np.empty(8)
            os._exit(figures(watch, "numpy").allocations != 2048 * rounds + 10_000)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("name", ["streams", "churn_capped_expandable", "oomfrag"])
def test_the_effects_of_a_runs_events_add_up_to_its_ledger(name):
    run = memviz.open(DATA / "pytorch" / f"{name}.pickle.gz").data.freeze()
    ((_, ledger),) = run.places
    changes = b"".join(effects(piece.unpack(), True) for piece in run.pieces)
    levels = np.frombuffer(changes, "i8").reshape(-1, 2).cumsum(axis=0)
    names = ("in_use_bytes", "reserved_bytes")
    levels += [ledger.counters[name] for name in names] - levels[-1]
    assert list(levels.max(axis=0)) == [ledger.counters[f"peak_{name}"] for name in names]


def test_a_failure_is_told_only_after_numpys_malloc_has_returned(monkeypatch):
    from memviz.capture._native import failure_listeners

    memviz.watch("numpy")
    seen = []
    ledger = PoolLedger(RECORDER.history, has_segments=False)
    failure_listeners.append(listener := lambda *failure: seen.append(failure[2]))
    try:
        ledger.failure(1, 77, 0, 0)
        assert seen == []  # the ledger calls nobody
        with pytest.raises(MemoryError):
            np.empty(2**60, "uint8")
        assert seen == [77, 2**60]
    finally:
        failure_listeners.remove(listener)


def test_a_large_pool_is_read_at_one_instant_while_its_job_goes_on():
    """Its blocks are scanned without the GIL, and its table of segments is over a megabyte."""
    watch, pool = memviz.watch("numpy"), memviz.CuPyPool(memviz.SimulatedDevice(2**40))
    kept, done = [pool.allocate(512) for _ in range(40_000)], threading.Event()
    (place,) = (place for place in watch.data.places() if place.facts.name == pool.name)

    def job():
        while not done.is_set():
            extra = [pool.allocate(512) for _ in range(5000)]
            for block in extra:
                pool.free(block)

    def reader():
        for _ in range(15):
            (saved,) = watch.data.window.checkpoint([place])["pools"]
            blocks = sum(row[2] for row in struct.iter_unpack("<7q", saved["blocks"]))
            stacks = sum(row[2] for row in struct.iter_unpack("<6q", saved["stacks"]))
            assert blocks == stacks == saved["counters"]["in_use_bytes"]
            (read,) = read_pools([place], ["evidence"])
            held = sum(row.in_use_bytes for row in read.evidence.now.holdings)
            assert held == read.counters.in_use_bytes
            stretches = layout_of(place.ledger)
            assert all(sum(p.size_bytes for p in s.pieces) == s.size_bytes for s in stretches)

    (thread := threading.Thread(target=job)).start()
    try:
        in_threads(lambda _: reader(), 2)
    finally:
        done.set()
        thread.join()
    counted = figures(watch, pool.name)
    assert counted.allocations - counted.frees == len(kept)
    assert counted.in_use_bytes == pool.stats().in_use_bytes == 512 * len(kept)
