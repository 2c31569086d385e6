"""What replays say of the allocator settings that a finding could advise."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from memviz.findings.choice import LEAST_SAVING, choose
from memviz.model.units import counted, format_bytes
from memviz.whatif.models import Model
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload

# The shares of the capacity that a setting must leave free. Expandable segments waste about as
# much in any step, but whether another fits is partly luck, so it must do so with several.
SPARE_WHEN_EXPANDABLE = (0, 0.01)
SPARE_OTHERWISE = (0, 0.03, 0.06, 0.10)

Goal = Literal["peak", "stranded", "flushes"]


class Remedy(NamedTuple):
    model: Model
    effect: str
    """A clause that follows "predicts that"."""
    saving_bytes: int


def past_the_failure(
    workload: PoolWorkload, options: Sequence[Model], room: PoolCapacity, needed_bytes: int
) -> Remedy | None:
    """`needed_bytes` is the most that the job is expected to request at once. What that is beyond
    the recorded requests is taken off the capacity."""
    if room.capacity_bytes is None or workload.needed_bytes is None:
        return None

    def rooms(model: Model, capacity: int) -> Iterator[PoolCapacity]:
        is_steady = model.family == "direct" or (
            model.pytorch and model.pytorch.expandable_segments
        )
        yield room
        for spare in SPARE_WHEN_EXPANDABLE if is_steady else SPARE_OTHERWISE:
            beyond = max(needed_bytes + round(capacity * spare) - workload.least_bytes, 0)
            yield PoolCapacity(max(capacity - beyond, 1), room.is_a_cap)

    for model in options:
        if all(workload.outcome(model, each).fits for each in rooms(model, room.capacity_bytes)):
            peak = workload.outcome(model, room).peak_bytes
            effect = (
                f"it would reserve {format_bytes(peak)} up to this request, where this run needed "
                f"{format_bytes(workload.needed_bytes)}"
            )
            return Remedy(model, effect, max(workload.needed_bytes - peak, 0))
    return None


def _lower_peak(workload: PoolWorkload, options: Sequence[Model]) -> Remedy | None:
    choice = choose([(workload, workload.room)], options)
    if choice is None or choice.saving_bytes is None:
        return None
    peak, saving = format_bytes(choice.peak_bytes), format_bytes(choice.saving_bytes)
    effect = f"it would reserve {peak} at most, and save {saving}"
    return Remedy(choice.model, effect, choice.saving_bytes)


def _less_stranded(workload: PoolWorkload, options: Sequence[Model]) -> Remedy | None:
    model = workload.recorded.model
    before = workload.pinned_bytes(model) if model else None
    if model is None or before is None:
        return None
    most = workload.outcome(model, workload.room).peak_bytes * (1 + LEAST_SAVING)
    for option in options:
        if workload.outcome(option, workload.room).peak_bytes <= most:
            after = workload.pinned_bytes(option)
            if after is not None and after <= before / 2:
                effect = (
                    f"releasing the cache would then leave {format_bytes(after)} reserved, and "
                    f"save {format_bytes(before - after)}"
                )
                return Remedy(option, effect, before - after)
    return None


def _fewer_flushes(workload: PoolWorkload, options: Sequence[Model]) -> Remedy | None:
    if workload.check is None or not workload.check.flushes:
        return None
    outcomes = {model: workload.outcome(model, workload.room) for model in options}
    fitting = [model for model in options if outcomes[model].fits]
    best = min(fitting, key=lambda model: outcomes[model].flushes, default=None)
    if best is None or (flushes := outcomes[best].flushes) > workload.check.flushes / 2:
        return None
    saving = max(workload.check.peak_bytes - outcomes[best].peak_bytes, 0)
    return Remedy(best, f"it would flush {counted(flushes, 'time')}", saving)


GOALS: dict[Goal, Callable[[PoolWorkload, Sequence[Model]], Remedy | None]] = {
    "peak": _lower_peak,
    "stranded": _less_stranded,
    "flushes": _fewer_flushes,
}
