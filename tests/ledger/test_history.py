"""The history's pages."""

import mmap
import random
import sys
from pathlib import Path

import numpy as np
import pytest

from memviz.ledger._native import History, pack, unpack
from memviz.model import events

PAGE, RECORD = 2**13, events.RECORD.size


def times_in(pages):
    return [event.time_ns for event in events.decode(b"".join(page() for page in pages))]


def add(history, count):
    for _ in range(count):
        history.mark(history.cursor, 1, 0)


def test_events_that_a_reader_holds_outlast_the_ring():
    history = History(PAGE, live=False)
    add(history, PAGE + 10)
    held = history.since(0)
    add(history, 3 * PAGE)
    assert times_in(history.since(0)) == list(range(3 * PAGE + 10, 4 * PAGE + 10))
    del history
    assert times_in(held) == list(range(10, PAGE + 10))


def test_a_change_of_the_bound_keeps_the_latest_events():
    history, oldest = History(10, live=False), 0
    for capacity, count in [(PAGE + 5, 50), (3, 2 * PAGE), (2 * PAGE, 7), (0, PAGE), (9, 4)]:
        add(history, count)
        oldest = max(oldest, history.cursor - min(history.capacity, capacity))
        history.resize(capacity)
        assert times_in(history.since(0)) == list(range(oldest, history.cursor))
    add(history, 5)
    assert times_in(history.since(0)) == list(range(oldest, oldest + 5))


@pytest.mark.parametrize("capacity", [0, 100])
def test_a_change_of_the_bound_counts_the_events_that_are_still_queued(capacity):
    history = History(10 * PAGE)
    for time_ns in range(3000):
        history.mark(time_ns, 1, 0)
    history.resize(capacity)
    assert history.oldest == 3000 - capacity
    history.resize(PAGE)
    assert len(times_in(history.since(0))) == capacity


def records_at_random(chance, count):
    """From none to all of an event's bytes vary, each in a few events or in most."""
    varies = chance.random(RECORD) < chance.choice([0, 0.2, 1])
    changes = varies & (chance.random((count, RECORD)) < chance.choice([0.01, 1]))
    usual, others = (chance.integers(256, size=n, dtype="u1") for n in (RECORD, (count, RECORD)))
    return np.where(changes, others, usual).tobytes()


@pytest.mark.parametrize("seed", range(40))
def test_any_events_come_back_whole_across_gaps_and_new_bounds(seed):
    chance, sizes = np.random.default_rng(seed), [0, 1, 63, 64, 65, 1000, PAGE - 1, PAGE, 2 * PAGE]
    history, kept, held = History(PAGE, live=False), b"", []
    for _ in range(40):
        cursor = history.cursor
        if (draw := chance.random()) < 0.15:
            history.resize(int(chance.choice(sizes)))
        else:
            if draw < 0.3:
                cursor = max(cursor + int(chance.choice(sizes) * chance.choice([-1, 1])), 0)
                kept *= cursor == history.cursor
            history.append(more := records_at_random(chance, chance.choice(sizes)), cursor)
            kept += more
        kept = kept[max(len(kept) - history.capacity * RECORD, 0) :]
        assert history.cursor - history.oldest == len(kept) // RECORD
        start, end = sorted(chance.integers(len(kept) // RECORD + 1, size=2))
        end = chance.choice([end, len(kept) // RECORD])
        pages = history.since(history.oldest + start, history.oldest + end)
        held.append((pages, kept[start * RECORD : end * RECORD]))
    for pages, records in held:
        assert b"".join(page() for page in pages) == records == unpack(pack(pages)[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_usual_events_take_a_fraction_of_their_size_and_readers_share_them():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    chance, source = random.Random(0), History(PAGE, live=False)
    for time_ns in range(0, 1000 * PAGE, 1000):
        source.mark(time_ns, chance.randrange(1000), chance.randrange(1000))
    records, history = source.since(0)[0](), History(100 * PAGE, live=False)
    before = resident_bytes()
    while history.cursor < history.capacity:
        history.append(records, history.cursor)
    held = [history.since(0) for _ in range(5)]
    assert sum(map(len, held[0])) == history.capacity
    assert resident_bytes() - before < history.capacity * RECORD / 3
