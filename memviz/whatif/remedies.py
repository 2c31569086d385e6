"""What replays say of the fixes that findings could advise."""

from collections.abc import Callable

from memviz.analysis.findings.finding import Goal, Remedy
from memviz.core.playback import Playback
from memviz.core.readings import PoolReading
from memviz.core.units import counted, format_bytes
from memviz.whatif.choice import LEAST_SAVING, choose
from memviz.whatif.models import Model
from memviz.whatif.options import can_change, change_to, options_for
from memviz.whatif.room import Room
from memviz.whatif.study import PARTS, Study

STEPS_TO_SPEND = 2_000_000
"""For each finding. The first option is replayed however long the run."""

_NONE_HELPS = Remedy(None, "No other setting helped in a replay", 0)


class Remedies:
    """A `Predict` for one run."""

    def __init__(self, playback: Playback) -> None:
        self._playback = playback
        self._studies: dict[int, Study | None] = {}

    def __call__(self, pool: PoolReading, goal: Goal) -> Remedy | None:
        if pool.number not in self._studies:
            self._studies[pool.number] = self._study(pool.number)
        if (study := self._studies[pool.number]) is None:
            return None
        options = [model for model in options_for(study) if model != study.recorded.model]
        options = [model for model in options if model.family != "direct"]
        tried = options[: max(STEPS_TO_SPEND // study.length, 1)]
        if (remedy := _GOALS[goal](study, tried)) != _NONE_HELPS:
            return remedy
        if study.requests.is_partial and goal != "failure" and not _shows_the_trouble(study):
            return None
        effect = _NONE_HELPS.effect
        if len(tried) < len(options):
            effect = "The likeliest setting did not help in a replay, but a what-if tries more"
        return Remedy(
            None,
            effect
            + " of the part that is kept"
            * (study.requests.is_partial and len(tried) == len(options)),
            0,
        )

    def _study(self, number: int) -> Study | None:
        playback = self._playback
        reading = playback.read(*PARTS)
        pools = (pool for pool in reading.pools if pool.number == number)
        study = next((Study(playback, reading, pool) for pool in pools), None)
        return study if study and study.requests.count and can_change(study) else None


def _shows_the_trouble(study: Study) -> bool:
    """Whether the part that is kept would have led to most of the recorded peak by itself."""
    model, peak = study.recorded.model, study.pool.counters.peak_reserved_bytes
    return model is not None and study.outcome(model, study.room, cold=True).peak_bytes > peak / 2


def _remedy(study: Study, model: Model, effect: str, saving_bytes: int) -> Remedy:
    part = "of the part that is kept " * study.requests.is_partial
    effect = f"A replay {part}predicts that {effect}"
    return Remedy(change_to(model, study, study.room).in_brief, effect, saving_bytes)


def _lower_peak(study: Study, options: list[Model]) -> Remedy | None:
    choice = choose([(study, study.room)], options, minds_the_failure=False)
    if choice is None or choice.saving_bytes is None:
        return None if choice else _NONE_HELPS
    peak, saving = format_bytes(choice.peak_bytes), format_bytes(choice.saving_bytes)
    effect = f"it would reserve {peak} at most, and save {saving}"
    return _remedy(study, choice.model, effect, choice.saving_bytes)


def _past_the_failure(study: Study, options: list[Model]) -> Remedy | None:
    room, needed = study.room, study.needed_bytes
    if needed is None or (study.check is not None and study.check.fits):
        return None  # the replay does not fail as the run did, so it can't tell what would help
    rooms = [room] if room.below_bytes is None else [room, Room(room.below_bytes - 1)]
    for tried in rooms:
        for model in options:
            outcome = study.outcome(model, tried)
            if outcome.fits and (saving := needed - outcome.peak_bytes) > 0:
                peak = format_bytes(outcome.peak_bytes)
                fits = "fit" if tried == room else f"fit under a cap of {peak} or more"
                effect = (
                    f"this request would {fits}: it would reserve {peak} at most, and save "
                    f"{format_bytes(saving)} of the {format_bytes(needed)} that it needed"
                )
                return _remedy(study, model, effect, saving)
    return _NONE_HELPS


def _less_stranded(study: Study, options: list[Model]) -> Remedy | None:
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
                return _remedy(study, option, effect, before - after)
    return _NONE_HELPS


def _fewer_flushes(study: Study, options: list[Model]) -> Remedy | None:
    if study.check is None or not study.check.flushes:
        return None
    outcomes = {model: study.outcome(model, study.room) for model in options}
    fitting = [model for model in options if outcomes[model].got_to_the_end]
    best = min(fitting, key=lambda model: outcomes[model].flushes, default=None)
    if best is None or (flushes := outcomes[best].flushes) > study.check.flushes / 2:
        return _NONE_HELPS
    saving = max(study.check.peak_bytes - outcomes[best].peak_bytes, 0)
    return _remedy(study, best, f"it would flush {counted(flushes, 'time')}", saving)


_GOALS: dict[Goal, Callable[[Study, list[Model]], Remedy | None]] = {
    "peak": _lower_peak,
    "failure": _past_the_failure,
    "stranded": _less_stranded,
    "flushes": _fewer_flushes,
}
