"""Real snapshots, fed to the live source as the overlapping pieces that it would pull."""

import random
import time

import pytest

from memviz.analysis.pools import summarize_pool
from memviz.capture._native import BACKWARD
from memviz.capture.polling import Level, Poll
from memviz.capture.recorder import RECORDER, Pool
from memviz.capture.sites import site_of
from memviz.libraries.pytorch.device import DeviceFollower
from memviz.libraries.pytorch.pieces import Tail, what_is_new
from memviz.libraries.pytorch.pulls import Pull, stack_numbers
from tests.formats.test_pytorch import NAMES, PEAKS, STATS, truth
from tests.support.runs import snapshot

WHOLE = sorted({*NAMES} - {"short_nohistory", "varlen_wrapped"})
FIGURES = [*(f"{name}_bytes" for name in STATS), *PEAKS]


def allocations_in(entries):
    return sum(entry["action"] == "alloc" for entry in entries)


def counted(allocations):
    return Poll(Level(0), Level(0), Level(0), {"allocations": allocations})


class Feed:
    """Only the last piece has segments, so the others are told to be from a busy allocator."""

    def __init__(self, name):
        self.snapshot, self.true = snapshot(name), truth(name)
        self.trace = self.snapshot["device_traces"][0]
        self.pool = Pool("pieces")
        self.follower = DeviceFollower(self.pool, "cuda:0", counted(0))
        self.follower.begin_with_history(self.pull([], []))

    def pull(self, segments, entries):
        settings, now = self.snapshot["allocator_settings"], time.monotonic_ns()
        return Pull(segments, entries, settings, stack_numbers(BACKWARD), now)

    def piece(self, start, end, drift_us=0):
        entries = [e | {"time_us": e["time_us"] + drift_us} for e in self.trace[start:end]]
        before = counted(allocations_in(self.trace[:end]))
        after = before._replace(in_use=Level(1))
        self.follower.catch_up(self.pull([], entries), before, after, False)

    def last_piece(self, start):
        true = self.true
        levels = (Level(true[f"{name}_bytes"], true[f"peak_{name}_bytes"]) for name in STATS)
        counts = {"allocations": true["allocation.all.allocated"]}
        poll = Poll(*levels, counts)
        pull = self.pull(self.snapshot["segments"], self.trace[start:])
        self.follower.catch_up(pull, poll, poll, False)
        (reading,) = RECORDER.read_pool(self.pool, "stacks", named=False)
        return reading


@pytest.mark.parametrize("name", WHOLE)
def test_overlapping_pieces_with_drifting_times_give_each_event_once(name):
    feed, chance = Feed(name), random.Random(name)
    ends = sorted(chance.sample(range(1, len(feed.trace)), 12))
    for before, end in zip([0, *ends], ends, strict=False):
        feed.piece(max(before - chance.randrange(1, 400), 0), end, chance.randrange(-300, 300))
    reading = feed.last_piece(max(ends[-1] - 50, 0))
    pool = summarize_pool(reading)
    assert {name: getattr(pool, name) for name in FIGURES} == {n: feed.true[n] for n in FIGURES}
    assert (pool.gaps, pool.failures) == (0, feed.true["num_ooms"])
    assert sum(row.allocations for row in reading.stacks) == allocations_in(feed.trace)
    assert sum(row.at_peak_bytes for row in reading.stacks) == pool.peak_in_use_bytes


@pytest.mark.parametrize("name", WHOLE)
def test_after_a_gap_the_figures_are_whole_and_each_live_block_is_in_sight(name):
    feed = Feed(name)
    feed.piece(0, len(feed.trace) // 4)
    reading = feed.last_piece(len(feed.trace) * 3 // 4)
    pool = summarize_pool(reading)
    assert {name: getattr(pool, name) for name in FIGURES} == {n: feed.true[n] for n in FIGURES}
    assert (pool.gaps, pool.allocations) == (1, feed.true["allocation.all.allocated"])
    assert sum(row.in_use_bytes for row in reading.stacks) == pool.in_use_bytes


def test_blocks_with_no_python_stack_are_the_backward_passs():
    feed = Feed("varlen")
    rows = feed.last_piece(0).stacks
    stackless = sum(e["action"] == "alloc" and not e["frames"] for e in feed.trace)
    (backward,) = (row for row in rows if site_of(row.stack).label == "(backward pass)")
    assert backward.allocations == stackless > 0


def test_a_loop_that_repeats_itself_is_told_from_a_piece_that_goes_on():
    def laps(first, count):
        return [
            {"action": action, "addr": 512, "size": 8, "time_us": 1 + lap}
            for lap in range(first, first + count)
            for action in ("alloc", "free_requested", "free_completed")
        ]

    tail = Tail.of(laps(0, 100))
    assert what_is_new(laps(30, 100), tail, 30, 30) == (laps(100, 30), True)
    assert what_is_new(laps(101, 100), tail, 101, 101) == (laps(101, 100), False)
