"""Follows PyTorch's allocator on one device, from its counters and from pieces of its history.

Without history, each poll goes straight to the ledger. With it, the ledger moves only when the
history is pulled. Polls wait in a ledger of their own until then: readers see them as a preview,
and they fill any gap that the history turns out to have.
"""

import time
from collections.abc import Iterable
from typing import Any

from memviz.capture.polling import Meter, Poll
from memviz.capture.recorder import RECORDER, Pool
from memviz.ledger._native import (
    PoolLedger,
    holds_the_same,
    keep_only,
    restate,
    restate_as,
    scratch_ledger,
    tally,
)
from memviz.libraries.pytorch._native import TraceDevice
from memviz.libraries.pytorch.pieces import Tail, what_is_new
from memviz.libraries.pytorch.preview import PollPreview, SegmentState, read_alone
from memviz.libraries.pytorch.pulls import Pull
from memviz.libraries.pytorch.settings import Settings, settings_as_json
from memviz.model.events import Tally

_DRIVER_CALLS = ("misses", "releases")
_REJECTED = (
    "throw_on_cudamalloc_oom has rejected requests, and PyTorch tells the line and the size only "
    "of one that is not caught"
)


class DeviceFollower:
    """One thread at a time may call it."""

    def __init__(
        self,
        pool: Pool,
        device: str,
        first: Poll,
        calls: Iterable[tuple[int, str]] = (),
        **facts: Any,
    ) -> None:
        self._pool, self._device, self._facts = pool, device, facts
        self.ledger = pool.ledger_on(device)
        self.meter = Meter(first)
        self._polls: PoolLedger | None = None
        self._layout: SegmentState | None = None
        self._tail, self._calls = Tail(), calls
        self._first_settings: Settings | None = None
        # The allocations that had been made when the last piece was copied: at least, and at most.
        self._pulled = (self.allocations, self.allocations)
        self._lower_bounds: tuple[str, ...] = ()
        self._complete = True
        self.is_behind = self.layout_is_behind = self._knows_limit = False

    @property
    def allocations(self) -> int:
        return self.meter.counts.get("allocations", 0)

    @property
    def rejections(self) -> int:
        return self.meter.counts.get("rejections", 0)

    @property
    def is_idle(self) -> bool:
        return not (self.meter.reserved.highest or self.meter.counts.get("failures"))

    def begin_with_history(self, pull: Pull) -> None:
        """What the trace holds already is from before the watch."""
        self._tail, self._pulled = Tail.of(pull.trace), (self.allocations, self.allocations)
        self._facts.pop("notes", None)
        self._note_settings(pull)
        restate_as(self.ledger, self._now(pull.time_ns), pull.end())
        self._renew_polls()

    def _note_settings(self, pull: Pull) -> None:
        self._first_settings = self._first_settings or pull.settings
        self._facts["settings"] = settings_as_json(pull.settings, self._first_settings, self._calls)

    def settings_changed(self) -> None:
        """Keeps the events that follow from being timed before the change."""
        if self._polls is not None and not self.is_behind:
            limit = self.ledger.counters["limit_bytes"]
            tally(self.ledger, self._now(time.monotonic_ns()), Tally.LIMIT, limit)

    def go_without_history(self, note: str | None = None) -> None:
        if note:
            self._facts["notes"] = (note,)
        if self.ledger.counters["reserved_bytes"] and self._facts_now().get("detail") != "counters":
            keep_only(self.ledger, time.monotonic_ns(), scratch_ledger())
        self._polls, self._complete, self.is_behind = None, False, False
        self.layout_is_behind = True
        self.meter.write(self.ledger)
        self._publish()

    def take(self, poll: Poll) -> None:
        if self.meter.take(poll):
            self.meter.write(self._polls or self.ledger)
            self._changed()

    def set_limit(self, nbytes: int | None) -> None:
        """0 is no cap, and None an unknown one."""
        if (nbytes or 0) != self.ledger.counters["limit_bytes"]:
            tally(self.ledger, self._now(), Tally.LIMIT, nbytes or 0)
        self._knows_limit = nbytes is not None
        self._publish()

    def fail(self, poll: Poll, segment_bytes: int, stack: int, device_free: int) -> None:
        now, ledger = time.monotonic_ns(), self._polls or self.ledger
        self.meter.take(poll)
        self.meter.write_levels(ledger, now)
        ledger.failure(now, segment_bytes, 0, stack, device_free, True)
        self.meter.write_counts(ledger, now)
        self._changed()

    def _changed(self) -> None:
        self.is_behind, self.layout_is_behind = self._polls is not None, True
        self._publish()

    def take_layout(self, pull: Pull) -> None:
        self._layout, self.layout_is_behind = SegmentState.of(pull.end(), self.ledger), False
        self._publish()

    def catch_up(self, pull: Pull, before: Poll, after: Poll, cleared: bool) -> None:
        """The counters were read just `before` and `after` the snapshot was taken."""
        if self.meter.take(before):
            assert self._polls is not None
            self.meter.write_levels(self._polls, self._now(pull.time_ns, self._polls))
        still = before == after
        latest = self.allocations + after.counts["allocations"] - before.counts["allocations"]
        least, most = self.allocations - self._pulled[1], latest - self._pulled[0]
        entries, joins = what_is_new(pull.trace, self._tail, least, most)
        self._tail = Tail() if cleared else Tail.of(pull.trace)
        self._pulled = (self.allocations, latest)
        self._note_settings(pull)

        ledger, cursor = self.ledger, RECORDER.history.cursor
        failed_ns = ledger.counters["failure_ns"]
        steps = pull.steps_from_a_known_state(entries) if joins else pull.rewound(entries)
        if not joins:
            self._cross_gap(pull, steps)
        pull.play(steps, ledger, self._now())
        now = self._now(pull.time_ns)
        if still and not holds_the_same(ledger, end := pull.end()):
            if joins:
                self._count_gap()
            restate_as(ledger, now, end)
        if ledger.counters["failure_ns"] == failed_ns:
            self._write_failure(now)
        self._write_peaks(now)
        self.meter.write_counts(ledger, now, may_be_ahead=not still)
        RECORDER.history.clear_threads(cursor, ledger.number)
        self._renew_polls()
        self.is_behind = not still

    def _cross_gap(self, pull: Pull, steps: TraceDevice) -> None:
        """Leads the ledger to where the steps begin, by way of the polls from before then."""
        assert self._polls is not None
        ledger, start = self.ledger, pull.start_of(steps)
        end_ns = min(steps.first_ns + pull.shift_ns, pull.time_ns) if len(steps) else pull.time_ns
        self._count_gap()
        keep_only(ledger, self._now(), start)
        polls = read_alone(self._polls).timeline
        columns = polls.last_ns(), polls.high(0), polls.last(0), polls.last(1), polls.tags()
        failed_ns = self._polls.counters["failure_ns"]
        for time_ns, high, in_use, reserved, failed in zip(*columns, strict=True):
            if time_ns > end_ns:
                if self._peaked_in_gap(high, pull, steps):
                    tally(ledger, self._now(end_ns), Tally.PEAK_IN_USE, high)
                break
            if failed and failed_ns <= time_ns:
                self._write_failure(self._now(failed_ns))
            if high > in_use:
                tally(ledger, self._now(time_ns), Tally.PEAK_IN_USE, high)
            ledger.sample(self._now(time_ns), in_use, reserved)
        restate(ledger, self._now(end_ns), start)

    def _peaked_in_gap(self, high: int, pull: Pull, steps: TraceDevice) -> bool:
        """The first poll after a gap can't say which side of its end a new peak was on."""
        if high <= self.ledger.counters["peak_in_use_bytes"]:
            return False
        trial = pull.start_of(steps)
        pull.play(steps, trial, pull.time_ns)
        return trial.counters["peak_in_use_bytes"] < high

    def _count_gap(self) -> None:
        self._complete = False
        tally(self.ledger, self._now(), Tally.GAPS, 1)

    def _write_failure(self, now: int) -> None:
        """One that we were told of, and that the history lacks."""
        assert self._polls is not None
        ledger, seen = self.ledger, self._polls.counters
        if seen["failure_ns"]:
            levels = ledger.counters["in_use_bytes"], ledger.counters["reserved_bytes"]
            ledger.sample(now, seen["failure_in_use_bytes"], seen["failure_reserved_bytes"])
            request, stack = seen["failure_requested_bytes"], seen["failure_stack"]
            ledger.failure(now, request, 0, stack, seen["failure_device_free_bytes"], True)
            ledger.sample(now, *levels)

    def _write_peaks(self, now: int) -> None:
        meter, counters = self.meter, self.ledger.counters
        if meter.requested.highest > counters["peak_requested_bytes"]:
            tally(self.ledger, now, Tally.PEAK_REQUESTED, meter.requested.highest)
        if meter.reserved.highest > counters["peak_reserved_bytes"]:
            tally(self.ledger, now, Tally.PEAK_RESERVED, meter.reserved.highest)
        if (shortfall := meter.in_use.highest - counters["peak_in_use_bytes"]) > 0:
            tally(self.ledger, now, Tally.PEAK_SHORTFALL, shortfall)

    def _now(self, time_ns: int = 0, ledger: PoolLedger | None = None) -> int:
        """A pool's events never go back in time."""
        return max(time_ns, (ledger or self.ledger).counters["changed_ns"])

    def _renew_polls(self) -> None:
        self._polls, self._layout = scratch_ledger(), None
        self.is_behind = self.layout_is_behind = False
        counters = self.ledger.counters
        self._lower_bounds = () if self._complete else self.meter.lower_bounds(counters)
        self._publish()

    def _facts_now(self) -> dict[str, Any]:
        return self._pool.facts.get(self._device, {})

    def _publish(self) -> None:
        bounds = self.meter.lower_bounds(self.ledger.counters)
        facts = {**self._facts, "polled": True, "shown_when_idle": not self.is_idle}
        unknown = (*facts.get("unknown", ()), *["limit_bytes"] * (not self._knows_limit))
        if "misses" not in self.meter.counts:
            unknown = (*unknown, "hits", "misses")
        else:
            self.ledger.tell_driver_calls(*map(self.meter.counts.__getitem__, _DRIVER_CALLS))
        if self._polls is None:
            facts |= {"detail": "counters", "lower_bounds": bounds}
            unknown = (*unknown, "flushes")
        else:
            facts["lower_bounds"] = self._lower_bounds + ("flushes",) * (not self._complete)
        if self.rejections:
            facts["notes"] = (*facts.get("notes", ()), _REJECTED)
        self._pool.facts[self._device] = facts | {"unknown": unknown}
        polls = self._polls if self.is_behind else None
        if polls is None and self._layout is None:
            RECORDER.previews.pop(self.ledger.number, None)
        else:
            counters = polls.counters if polls else {}
            RECORDER.previews[self.ledger.number] = PollPreview(
                polls, counters, bounds, self._layout
            )

    def stop(self) -> None:
        RECORDER.previews.pop(self.ledger.number, None)
