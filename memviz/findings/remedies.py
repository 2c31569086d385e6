"""What replays say of the allocator settings that a finding could advise."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

from memviz.findings.choice import LEAST_SAVING, choose
from memviz.model.units import counted, format_bytes
from memviz.whatif.models import Model
from memviz.whatif.room import Room
from memviz.whatif.study import Study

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
    study: Study, options: Sequence[Model], room: Room, needed_bytes: int
) -> Remedy | None:
    """`needed_bytes` is the most that the job is expected to request at once. What that is beyond
    the recorded requests is taken off the capacity."""
    if room.capacity_bytes is None or study.needed_bytes is None:
        return None

    def rooms(model: Model, capacity: int) -> Iterator[Room]:
        is_steady = model.family == "direct" or (
            model.pytorch and model.pytorch.expandable_segments
        )
        yield room
        for spare in SPARE_WHEN_EXPANDABLE if is_steady else SPARE_OTHERWISE:
            beyond = max(needed_bytes + round(capacity * spare) - study.least_bytes, 0)
            yield Room(max(capacity - beyond, 1), room.is_a_cap)

    for model in options:
        if all(study.outcome(model, each).fits for each in rooms(model, room.capacity_bytes)):
            peak = study.outcome(model, room).peak_bytes
            effect = (
                f"it would reserve {format_bytes(peak)} up to this request, where this run needed "
                f"{format_bytes(study.needed_bytes)}"
            )
            return Remedy(model, effect, max(study.needed_bytes - peak, 0))
    return None


def _lower_peak(study: Study, options: Sequence[Model]) -> Remedy | None:
    choice = choose([(study, study.room)], options)
    if choice is None or choice.saving_bytes is None:
        return None
    peak, saving = format_bytes(choice.peak_bytes), format_bytes(choice.saving_bytes)
    effect = f"it would reserve {peak} at most, and save {saving}"
    return Remedy(choice.model, effect, choice.saving_bytes)


def _less_stranded(study: Study, options: Sequence[Model]) -> Remedy | None:
    model = study.recorded.model
    before = study.pinned_bytes(model) if model else None
    if model is None or before is None:
        return None
    most = study.outcome(model, study.room).peak_bytes * (1 + LEAST_SAVING)
    for option in options:
        if study.outcome(option, study.room).peak_bytes <= most:
            after = study.pinned_bytes(option)
            if after is not None and after <= before / 2:
                effect = (
                    f"releasing the cache would then leave {format_bytes(after)} reserved, and "
                    f"save {format_bytes(before - after)}"
                )
                return Remedy(option, effect, before - after)
    return None


def _fewer_flushes(study: Study, options: Sequence[Model]) -> Remedy | None:
    if study.check is None or not study.check.flushes:
        return None
    outcomes = {model: study.outcome(model, study.room) for model in options}
    fitting = [model for model in options if outcomes[model].fits]
    best = min(fitting, key=lambda model: outcomes[model].flushes, default=None)
    if best is None or (flushes := outcomes[best].flushes) > study.check.flushes / 2:
        return None
    saving = max(study.check.peak_bytes - outcomes[best].peak_bytes, 0)
    return Remedy(best, f"it would flush {counted(flushes, 'time')}", saving)


GOALS: dict[Goal, Callable[[Study, Sequence[Model]], Remedy | None]] = {
    "peak": _lower_peak,
    "stranded": _less_stranded,
    "flushes": _fewer_flushes,
}
