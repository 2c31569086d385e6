"""`what_if()`: picks the pool, replays the candidates, and ranks them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from memviz.analysis.choices import matching_pools
from memviz.ledger.playback import Playback
from memviz.model.progress import Progress
from memviz.model.readings import PoolReading
from memviz.whatif import notes
from memviz.whatif.as_run import as_playback
from memviz.whatif.capacities import Capacities, capacities_of
from memviz.whatif.figures import Baseline, Candidate
from memviz.whatif.models import Model
from memviz.whatif.result import Prediction
from memviz.whatif.room import Room
from memviz.whatif.study import Study, has_requests

if TYPE_CHECKING:
    from memviz import Recording

Opener = Callable[[Playback, str], "Recording"]

# The steps that the searches for capacities may take in all, and the replays that each is given
# however long the run: with no capacity to try, and with one.
SEARCH_BUDGETS = {False: (10_000_000, 0), True: (40_000_000, 16)}
FEWEST_REPLAYS, MOST_REPLAYS = 16, 5000
USERS_SLOWNESS = 10


def predict(
    settings: Sequence[tuple[Study, Room]],
    models: Sequence[Model],
    others: Sequence[str],
    opener: Opener,
    *,
    was_given: bool,
) -> Prediction:
    """Without advice. `others` are the run's other pools, and `was_given` is of the capacity."""
    studies = [study for study, _ in settings]
    options = max(studies, key=lambda study: study.floor_bytes).options
    recorded = filter(None, (study.recorded.model for study in studies))
    tried = list(models or dict.fromkeys([*recorded, *options]))

    steps, least = SEARCH_BUDGETS[was_given]
    replays = steps // (len(tried) * sum(study.length for study in studies))
    candidates: list[Candidate] = []
    with Progress() as progress:
        for number, (study, room) in enumerate(settings):
            found = []
            for done, model in enumerate(tried, number * len(tried)):
                progress.update("replaying", done, len(tried) * len(settings))
                allowed = replays // (1 if model.family else USERS_SLOWNESS)
                found.append(_candidate(study, model, room, max(allowed, least), opener))
            candidates += sorted(found, key=_rank)

    remarks = [*studies[0].playback.remarks.notes, notes.OTHER_SIZES]
    rooms = {study.pool.device: room.capacity_bytes for study, room in settings}
    if any(c.fits and 0 < (rooms[c.device] or 0) < c.peak_reserved_bytes for c in candidates):
        remarks.append(notes.PAST_THE_CAP)
    if others:
        remarks.append(f"The run also has {', '.join(others)}. To replay one, give it as the pool.")
    if replays < FEWEST_REPLAYS and not was_given:
        remarks.append("For a run this long, give a capacity to also get the smallest that fits.")
    baselines = tuple(_baseline(study, room, was_given) for study, room in settings)
    return Prediction(studies[0].pool.name, baselines, tuple(candidates), None, None, (*remarks,))


def pick_pool(
    playback: Playback,
    name: str | None,
    device: str | None,
    studies_of: Callable[[str], list[Study]],
) -> tuple[list[Study], list[str]]:
    """The pool with the highest peak that has requests to replay, on each of its devices. Also
    names the other such pools."""
    pools = playback.read().pools
    chosen = matching_pools(pools, name, device) if pools else []
    chosen.sort(key=_weight, reverse=True)
    names = list(dict.fromkeys(pool.name for pool in chosen if has_requests(pool)))
    numbers = {pool.number for pool in chosen}
    for index, wanted in enumerate(names):
        if studies := [study for study in studies_of(wanted) if study.pool.number in numbers]:
            return studies, names[index + 1 :]
    raise ValueError(f"There are no requests to replay. {_why_none(playback, chosen)}")


def _weight(pool: PoolReading) -> int:
    """A pool on top of another goes first, though that one has all of its memory in use."""
    counters = pool.counters
    return 2 * counters.peak_reserved_bytes if pool.on_upstream else counters.peak_in_use_bytes


def _why_none(playback: Playback, pools: Sequence[PoolReading]) -> str:
    for pool in pools:
        if pool.detail == "counters" and pool.name == "rmm":
            return "A watch gets only totals from RMM. Have RMM write a log, and replay that."
        if pool.detail == "counters":
            return f'Only the totals of {pool.name} were kept. Watch with detail="full".'
        if "allocations" in pool.unknown:
            return (
                "The snapshot has only the state at one moment. To get a history, call "
                "torch.cuda.memory._record_memory_history() before the work."
            )
    if shortfall := playback.shortfall():
        return f"{shortfall} To keep more, raise history_events or --max-size."
    return "No pool has been used."


def _candidate(study: Study, model: Model, room: Room, replays: int, opener: Opener) -> Candidate:
    outcome, capacities = study.outcome(model, room), Capacities()
    if replays >= FEWEST_REPLAYS:
        capacities = capacities_of(study, model, room.is_a_cap, min(replays, MOST_REPLAYS))
    failed = (
        None if outcome.failed_at is None else study.requests.steps.request_at(outcome.failed_at)
    )

    def open_replay() -> "Recording":
        return opener(as_playback(study, model, room), f"a replay under {model.spec}")

    return Candidate(
        allocator=model.spec,
        device=study.pool.device,
        peak_reserved_bytes=outcome.peak_bytes,
        fits=outcome.fits,
        waste_bytes=max(outcome.peak_bytes - study.floor_bytes, 0) if outcome.fits else None,
        driver_calls=outcome.driver_calls,
        flushes=outcome.flushes,
        failed_request_bytes=failed[1] if failed else None,
        failed_site=study.case.label(failed[2]) if failed else None,
        smallest_capacity_bytes=capacities.smallest_bytes,
        is_smallest_capacity=capacities.is_smallest,
        safe_capacity_bytes=capacities.safe_bytes,
        recorded_failures_met=outcome.attempts_met,
        replay_error_bytes=study.error_bytes,
        is_recorded=model == study.recorded.model,
        _open=open_replay,
    )


def _rank(candidate: Candidate) -> tuple[bool, float, int]:
    if candidate.fits:
        return False, candidate.peak_reserved_bytes, candidate.driver_calls
    return True, candidate.smallest_capacity_bytes or float("inf"), 0


def _baseline(study: Study, room: Room, was_given: bool) -> Baseline:
    model = study.recorded.model
    cold = study.outcome(model, room, cold=True) if model and study.is_warm(model) else None
    return Baseline(
        device=study.pool.device,
        allocator=model.spec if model else None,
        recorded_peak_reserved_bytes=study.requests.peak_reserved_bytes,
        replayed_peak_reserved_bytes=study.check.peak_bytes if study.check else None,
        replay_error_bytes=study.error_bytes,
        cold_peak_reserved_bytes=(
            cold.peak_bytes if cold and cold.fits and study.requests.is_partial else None
        ),
        floor_bytes=study.floor_bytes,
        capacity_bytes=room.capacity_bytes,
        outside_bytes=notes.outside_bytes(study),
        requests=study.requests.count,
        starts_in_mid_run=study.requests.is_partial,
        ends_in_failure=study.needed_bytes is not None,
        notes=tuple(notes.notes_on(study, room, was_given)),
    )
