"""Which option, if any, is worth advising."""

from collections.abc import Sequence
from typing import NamedTuple

from memviz.whatif.models import Model
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload

# A smaller share is within what the order of the driver's addresses can change.
LEAST_SAVING = 0.03
# An option that comes earlier wins if it saves this share of what the best one does.
GOOD_ENOUGH = 0.8

Setting = tuple[PoolWorkload, PoolCapacity]


class ChosenSetting(NamedTuple):
    model: Model
    peak_bytes: int
    saving_bytes: int | None
    """None where the recorded allocator does not fit, and this does."""


def choose(settings: Sequence[Setting], options: Sequence[Model]) -> ChosenSetting | None:
    """One for all of a process's devices, that is no worse on any.

    A pool with no cache is slow, so is advised only if nothing else fits.
    """
    before = [_as_it_is(workload, room) for workload, room in settings]
    peaks = {
        model: [outcome.peak_bytes for outcome in outcomes]
        for model in options
        if model != settings[0][0].recorded.model
        for outcomes in [[workload.outcome(model, room) for workload, room in settings]]
        if all(outcome.fits for outcome in outcomes)
    }
    if None in before:
        first = next(iter(peaks), None)
        return ChosenSetting(first, sum(peaks[first]), None) if first else None
    known = [peak or 0 for peak in before]
    doubt = sum(abs(workload.error_bytes or 0) for workload, _ in settings)
    savings = {
        model: sum(known) - sum(after)
        for model, after in peaks.items()
        if model.family != "direct"
        and all(new <= old * (1 + LEAST_SAVING) for old, new in zip(known, after, strict=True))
    }
    best = max(savings.values(), default=0)
    least = max(LEAST_SAVING * sum(known), doubt, GOOD_ENOUGH * best, 1)
    good = (
        ChosenSetting(m, sum(peaks[m]), saving) for m, saving in savings.items() if saving >= least
    )
    return next(good, None)


def _as_it_is(workload: PoolWorkload, room: PoolCapacity) -> int | None:
    """The peak to beat, or None if it does not fit.

    In a trace that starts in mid-run, the others start with an empty cache. So they must also beat
    the recorded allocator when it does.
    """
    if workload.recorded.model is None:
        peak, capacity = workload.requests.peak_reserved_bytes, room.capacity_bytes
        return None if peak and capacity and peak > capacity else peak
    outcomes = (
        workload.outcome(workload.recorded.model, room, cold=cold) for cold in (False, True)
    )
    return min((outcome.peak_bytes for outcome in outcomes if outcome.fits), default=None)
