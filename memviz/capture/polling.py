"""Turns a library's own counters, read now and then, into a window's totals, counts and peaks."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

from memviz.ledger._native import PoolLedger, tally
from memviz.model.events import COUNTED, Tally
from memviz.model.readings import PEAKS


class Level(NamedTuple):
    current: int
    peak: int | None = None
    """Since the library began, or someone reset it."""
    gained: int | None = None
    """The sum of all its rises."""
    peak_is_new: bool | None = None
    """Whether the peak was reached since the last poll. If None, it was if it has moved."""


class Poll(NamedTuple):
    requested: Level
    in_use: Level
    reserved: Level
    counts: Mapping[str, int]
    """Running totals, named as in COUNTED, "releases" of segments, and any of a library's own."""


class Gauge:
    """The window's peak is at least `highest`, and at most `ceiling`.

    A library's peak tells of the window only when it moves: one from before hides any that is
    lower. We never reset it, since its owner may be reading it too.
    """

    def __init__(self, level: Level) -> None:
        self.last = level
        self.reached = self.highest = level.current
        self.ceiling: float = level.current

    def take(self, level: Level) -> None:
        last, self.last, self.reached = self.last, level, level.current
        most = math.inf if level.peak is None else level.peak
        if level.peak_is_new is not None:
            if level.peak is not None and level.peak_is_new:
                self.reached = max(level.current, level.peak)
        elif level.peak is not None and level.peak != last.peak:
            self.reached = max(level.current, level.peak)
            if last.peak is not None and level.peak < last.peak:  # reset where we did not see
                most = math.inf
        if level.gained is not None and last.gained is not None and level.gained >= last.gained:
            most = min(most, last.current + level.gained - last.gained)
        self.highest, self.ceiling = max(self.highest, self.reached), max(self.ceiling, most)


class Meter:
    """`counts` are what the ledger's should be."""

    def __init__(self, first: Poll) -> None:
        self.gauges = self.requested, self.in_use, self.reserved = tuple(map(Gauge, first[:3]))
        self.counts = dict.fromkeys(first.counts, 0)
        self._add_hits()
        self._last: Poll | None = first
        self.totals = first.counts

    def take(self, poll: Poll) -> bool:
        """Whether anything has changed."""
        if poll == self._last:
            return False
        for gauge, level in zip(self.gauges, poll[:3], strict=True):
            gauge.take(level)
        for name, total in poll.counts.items():
            before = self.totals.get(name, 0)
            self.counts[name] += total - before if total >= before else total
        self._add_hits()
        self._last, self.totals = poll, poll.counts
        return True

    def _add_hits(self) -> None:
        if "allocations" in self.counts and "misses" in self.counts:
            self.counts["hits"] = max(self.counts["allocations"] - self.counts["misses"], 0)

    def peaks_were_reset(self) -> None:
        self._last = None
        for gauge in self.gauges:
            gauge.last = gauge.last._replace(peak=None)

    def totals_were_reset(self) -> None:
        self._last, self.totals = None, {}
        for gauge in self.gauges:
            if gauge.last.gained is not None:
                gauge.last = gauge.last._replace(gained=0)

    def write_levels(self, ledger: PoolLedger, now: int) -> None:
        requested, in_use, reserved = self.gauges
        if (held := max(reserved.reached, in_use.reached)) > reserved.last.current:
            tally(ledger, now, Tally.PEAK_RESERVED, held)
        if in_use.reached > in_use.last.current:
            tally(ledger, now, Tally.PEAK_IN_USE, in_use.reached)
        if requested.reached > requested.last.current:
            tally(ledger, now, Tally.PEAK_REQUESTED, requested.reached)
        for gauge in self.gauges:
            gauge.reached = gauge.last.current
        ledger.sample(now, in_use.last.current, reserved.last.current)
        if requested.last.current != ledger.counters["requested_bytes"]:
            tally(ledger, now, Tally.REQUESTED, requested.last.current)

    def write_counts(self, ledger: PoolLedger, now: int) -> None:
        counters = ledger.counters
        for name in filter(COUNTED.__contains__, self.counts):
            if missing := self.counts[name] - counters[name]:
                tally(ledger, now, COUNTED[name], missing)

    def write(self, ledger: PoolLedger) -> None:
        now = time.monotonic_ns()
        self.write_levels(ledger, now)
        self.write_counts(ledger, now)

    def lower_bounds(self, counters: Mapping[str, int]) -> tuple[str, ...]:
        """The peaks that may have been higher than a ledger, or this meter, has them."""
        pairs = zip(PEAKS, self.gauges, strict=True)
        return tuple(peak for peak, g in pairs if max(counters[peak], g.highest) < g.ceiling)


def set_value(ledger: PoolLedger, what: Tally, value: int) -> None:
    """For a limit, or the bytes of a plan cache."""
    if ledger.counters[f"{what.name.lower()}_bytes"] != value:
        tally(ledger, time.monotonic_ns(), what, value)
