"""Keeps the ledger of PyTorch's allocator on one device, and the facts about it."""

import time
from typing import Any, Literal

from memviz.capture.polling import Meter, Poll, set_value
from memviz.capture.recorder import Pool
from memviz.ledger._native import PoolLedger, keep_only, restate_as, scratch_ledger, tally
from memviz.model.events import Tally

_REJECTED = (
    "throw_on_cudamalloc_oom has rejected requests. PyTorch gives a rejected request's line and "
    "size only if the program does not catch the error"
)


class Device:
    """`source` is where the ledger's state comes from. One thread at a time may call it.

    With "polls" it has only totals. A "snapshot" adds the blocks, until a poll shows a change.
    With the "tracker", each event moves the ledger, and polls only check it.
    """

    def __init__(self, pool: Pool, index: int, first: Poll, **facts: Any) -> None:
        self.index, self.name, self._pool, self.facts = index, f"cuda:{index}", pool, facts
        self.ledger, self.meter = pool.ledger_on(self.name), Meter(first)
        self.source: Literal["polls", "snapshot", "tracker"] = "polls"
        self._has_gaps = self._knows_limit = False

    @property
    def rejections(self) -> int:
        return self.meter.counts.get("rejections", 0)

    @property
    def is_idle(self) -> bool:
        return not (self.meter.reserved.highest or self.meter.counts.get("failures"))

    def take(self, poll: Poll) -> None:
        before = self.meter.counts.copy()
        if not self.meter.take(poll):
            return
        if self.source == "tracker":  # no entry of the trace tells of these
            for name, what in (("retries", Tally.RETRIES), ("rejections", Tally.FAILURES)):
                if more := self.meter.counts[name] - before[name]:
                    tally(self.ledger, time.monotonic_ns(), what, more)
        else:
            self.count_only()
        self.publish()

    def count_only(self) -> None:
        """Gives up any blocks that the ledger has, since they may have gone."""
        if self.source != "polls" and self.ledger.counters["reserved_bytes"]:
            keep_only(self.ledger, time.monotonic_ns(), scratch_ledger())
        if self.source == "tracker":
            for gauge in self.meter.gauges:
                gauge.reached = gauge.last.current
        self.source = "polls"
        self.meter.write(self.ledger)

    def restate(self, state: PoolLedger) -> None:
        """Takes on a snapshot's blocks, where there is no tracker."""
        self.source = "snapshot"
        restate_as(self.ledger, time.monotonic_ns(), state)

    def track_from(self, state: PoolLedger, *, is_a_gap: bool) -> None:
        """Takes on a snapshot's blocks. If `is_a_gap`, the ledger should have had them already."""
        self.source = "tracker"
        if restate_as(self.ledger, time.monotonic_ns(), state) and is_a_gap:
            self._has_gaps = True
            tally(self.ledger, time.monotonic_ns(), Tally.GAPS, 1)
        self.publish()

    def agrees_with(self, poll: Poll) -> bool:
        counters = self.ledger.counters
        own = counters["requested_bytes"], counters["in_use_bytes"], counters["reserved_bytes"]
        return own == (poll.requested.current, poll.in_use.current, poll.reserved.current)

    def take_totals(self) -> None:
        """Corrects a tracked ledger's totals and peaks from the last poll, but not its blocks."""
        meter, now, self._has_gaps = self.meter, time.monotonic_ns(), True
        self.ledger.sample(now, meter.in_use.last.current, meter.reserved.last.current)
        tally(self.ledger, now, Tally.REQUESTED, meter.requested.last.current)
        meter.write_counts(self.ledger, now)
        counters = self.ledger.counters
        if meter.requested.highest > counters["peak_requested_bytes"]:
            tally(self.ledger, now, Tally.PEAK_REQUESTED, meter.requested.highest)
        if meter.reserved.highest > counters["peak_reserved_bytes"]:
            tally(self.ledger, now, Tally.PEAK_RESERVED, meter.reserved.highest)
        if (shortfall := meter.in_use.highest - counters["peak_in_use_bytes"]) > 0:
            tally(self.ledger, now, Tally.PEAK_SHORTFALL, shortfall)

    def set_limit(self, nbytes: int | None) -> None:
        """0 is no cap, and None an unknown one."""
        set_value(self.ledger, Tally.LIMIT, nbytes or 0)
        self._knows_limit = nbytes is not None
        self.publish()

    def add_counted_failure(self, segment_bytes: int, stack: int, device_free: int) -> None:
        """Describes a failure that a poll has counted, and that no entry of the trace tells of."""
        self.ledger.failure(time.monotonic_ns(), segment_bytes, 0, stack, device_free, True)
        tally(self.ledger, time.monotonic_ns(), Tally.FAILURES, -1)

    def publish(self) -> None:
        facts = {**self.facts, "polled": True, "shown_when_idle": not self.is_idle}
        unknown = (*facts.get("unknown", ()), *["limit_bytes"] * (not self._knows_limit))
        if "misses" not in (counts := self.meter.counts):
            unknown = (*unknown, "hits", "misses")
        else:
            self.ledger.tell_driver_calls(counts["misses"], counts["releases"])
        if self.source != "tracker":
            facts |= {"detail": "counters", "lower_bounds": self._lower_bounds()}
            unknown = (*unknown, "flushes")
        elif self._has_gaps:
            facts["lower_bounds"] = (*self._lower_bounds(), "flushes")
        if self.rejections:
            facts["notes"] = (*facts.get("notes", ()), _REJECTED)
        self._pool.facts[self.name] = facts | {"unknown": unknown}

    def _lower_bounds(self) -> tuple[str, ...]:
        return self.meter.lower_bounds(self.ledger.counters)
