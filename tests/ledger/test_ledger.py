"""The ledger against a model that recomputes everything from scratch."""

import random
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from memviz.capture.recorder import RECORDER, Pool
from memviz.ledger._native import History, PoolLedger
from memviz.model import events
from memviz.model.events import Kind, Outcome

BASE, SEGMENT = 4096, 64


def new_ledger(history_events=1000, has_segments=True):
    history = History(history_events)
    return history, PoolLedger(history, has_segments=has_segments)


def read(ledger):
    pool = Pool("model", ledgers={"host": ledger})
    return RECORDER.read_pool(pool, "stacks", "timeline", "layout", named=False)[0]


def free_runs(taken):
    """The lengths of the runs of free bytes, segment by segment."""
    for start in range(BASE, BASE + 3 * SEGMENT, SEGMENT):
        cells = "".join("x" if a in taken else "." for a in range(start, start + SEGMENT))
        yield from (len(run) for run in cells.split("x") if run)


@given(
    steps=st.lists(
        st.tuples(st.integers(0, 3 * SEGMENT - 1), st.integers(1, 20), st.integers(2, 5)),
        min_size=30,
        max_size=120,
    ),
    history_events=st.sampled_from([0, 3, 1000]),
)
def test_it_equals_a_brute_force_model_whatever_history_is_lost(steps, history_events):
    _, ledger = new_ledger(history_events)
    for start in range(BASE, BASE + 3 * SEGMENT, SEGMENT):
        ledger.reserve(0, start, SEGMENT, 0, 0)
    live, taken, at_peak = {}, {}, Counter()
    for time, (offset, size, stack) in enumerate(steps):
        address = BASE + offset
        cells = range(address, address + size)
        if address in taken:
            ledger.free(time, taken[address], 0)
            del live[taken[address]]
        elif offset % SEGMENT + size <= SEGMENT and not taken.keys() & cells:
            ledger.allocate(time, address, size - 1, size, 0, stack, Outcome.HIT)
            live[address] = size, stack
        taken = {a: start for start, (size, _) in live.items() for a in range(start, start + size)}
        held = Counter(live[start][1] for start in taken.values())
        at_peak = max(at_peak, held, key=Counter.total)

        seen, runs = read(ledger), list(free_runs(taken))
        assert seen.counters.in_use_bytes == len(taken)
        assert seen.counters.requested_bytes == len(taken) - len(live)
        assert seen.counters.peak_in_use_bytes == at_peak.total()
        assert +Counter({row.stack: row.in_use_bytes for row in seen.stacks}) == held
        assert +Counter({row.stack: row.at_peak_bytes for row in seen.stacks}) == at_peak
        assert seen.releasable_bytes == SEGMENT * runs.count(SEGMENT)
        cached = Counter({row.size_bytes: row.cached_blocks for row in seen.size_classes})
        assert +cached == Counter(1 << (run - 1).bit_length() for run in runs)


def test_a_hundred_thousand_blocks_come_and_go():
    _, ledger = new_ledger()
    ledger.reserve(0, BASE, 512 * 100_000, 0, 0)
    addresses = list(range(BASE, BASE + 512 * 100_000, 512))
    for address in addresses:
        ledger.allocate(0, address, 1, 512, 0, 0, Outcome.HIT)
    random.Random(0).shuffle(addresses)
    assert all(ledger.free(0, address, 0) for address in addresses[10:])
    assert [block.address for block in read(ledger).blocks] == sorted(addresses[:10])
    assert all(ledger.free(0, address, 0) for address in addresses[:10])
    assert not ledger.free(0, BASE, 0)
    assert sum(row.cached_blocks for row in read(ledger).size_classes) == 1


def test_the_timeline_is_bounded_and_loses_no_extreme():
    _, ledger = new_ledger(has_segments=False)
    rng, truth = random.Random(1), []
    for step in range(20_000):
        time = step * 10**6 + (step > 15_000) * 10**12
        size = 10**9 if step == 777 else rng.randrange(1, 1000)
        ledger.allocate(time, BASE, size, size, 0, 0, Outcome.UNKNOWN)
        ledger.free(time + 500_000, BASE, 0)
        truth += [(time, size), (time + 500_000, 0)]
    timeline = read(ledger).timeline
    assert 128 < len(timeline.first_ns()) <= 512
    columns = timeline.first_ns(), timeline.last_ns(), timeline.low(0), timeline.high(0)
    covered = 0
    for first, last, low, high in zip(*columns, strict=True):
        inside = [size for time, size in truth if first <= time <= last]
        assert (low, high) == (min(inside), max(inside))
        covered += len(inside)
    assert covered == len(truth)


def test_the_history_keeps_the_latest_events_and_counts_the_lost():
    history, ledger = new_ledger(5)
    for time in range(13):
        ledger.failure(time, 100 + time, 7, 3)
    for cursor, times, lost in [(0, range(8, 13), 8), (9, range(9, 13), 0), (13, [], 0)]:
        records = b"".join(page() for page in history.since(cursor))
        assert [event.time_ns for event in events.decode(records)] == list(times)
        assert (max(history.oldest - cursor, 0), history.cursor) == (lost, 13)
    (last,) = events.decode(history.since(12)[0]())
    assert (last.kind, last.amount, last.stream, last.stack) == (Kind.FAILURE, 112, 7, 3)
    assert last.subject == ledger.number
