"""`what_if()`: picks the pool, replays the candidates, and ranks them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from memviz.analysis.choices import matching_pools
from memviz.ledger.playback import Playback
from memviz.model.progress import Progress
from memviz.model.readings import PoolReading
from memviz.model.units import format_bytes
from memviz.whatif import notes
from memviz.whatif.as_run import as_playback
from memviz.whatif.capacities import Capacities, capacities_of
from memviz.whatif.figures import Baseline, Candidate
from memviz.whatif.models import Model
from memviz.whatif.result import Prediction
from memviz.whatif.room import PoolCapacity
from memviz.whatif.workload import PoolWorkload, has_requests

if TYPE_CHECKING:
    from memviz import Recording

Opener = Callable[[Playback, str], "Recording"]

# By whether the user gave a capacity: the steps that all searches for the smallest capacity may
# replay together, and the replays that each search gets however long the run is.
SEARCH_BUDGETS = {False: (10_000_000, 0), True: (40_000_000, 16)}
FEWEST_REPLAYS, MOST_REPLAYS = 16, 5000
USERS_SLOWNESS = 10


def predict(
    settings: Sequence[tuple[PoolWorkload, PoolCapacity]],
    models: Sequence[Model],
    others: Sequence[str],
    opener: Opener,
    *,
    was_given: bool,
) -> Prediction:
    """Gives no advice. `others` are the other pools. `was_given`: the user gave the capacity."""
    workloads = [workload for workload, _ in settings]
    options = max(workloads, key=lambda workload: workload.floor_bytes).options
    recorded = filter(None, (workload.recorded.model for workload in workloads))
    tried = list(models or dict.fromkeys([*recorded, *options]))

    steps, least = SEARCH_BUDGETS[was_given]
    replays = steps // (len(tried) * sum(workload.length for workload in workloads))
    candidates: list[Candidate] = []
    with Progress() as progress:
        for number, (workload, room) in enumerate(settings):
            found = []
            for done, model in enumerate(tried, number * len(tried)):
                progress.update("replaying", done, len(tried) * len(settings))
                allowed = replays // (1 if model.family else USERS_SLOWNESS)
                found.append(_candidate(workload, model, room, max(allowed, least), opener))
            candidates += sorted(found, key=_rank)

    remarks = [*workloads[0].playback.remarks.notes, notes.OTHER_SIZES]
    rooms = {workload.pool.device: room.capacity_bytes for workload, room in settings}
    if any(c.fits and 0 < (rooms[c.device] or 0) < c.peak_reserved_bytes for c in candidates):
        remarks.append(notes.PAST_THE_CAP)
    if others:
        remarks.append(
            f"The run also has {', '.join(others)}. To replay one, name it with --pool or pool=."
        )
    if replays < FEWEST_REPLAYS and not was_given:
        remarks.append('This run is long, so "fits in" is worked out only if you give a capacity.')
    baselines = tuple(_baseline(workload, room, was_given) for workload, room in settings)
    return Prediction(workloads[0].pool.name, baselines, tuple(candidates), None, None, (*remarks,))


def pick_pool(
    playback: Playback,
    name: str | None,
    device: str | None,
    workloads_of: Callable[[str], list[PoolWorkload]],
) -> tuple[list[PoolWorkload], list[str]]:
    """The pool with the highest peak that has requests to replay, on each of its devices. Also
    names the other such pools."""
    pools = playback.read().pools
    chosen = matching_pools(pools, name, device) if pools else []
    chosen.sort(key=_weight, reverse=True)
    names = list(dict.fromkeys(pool.name for pool in chosen if has_requests(pool)))
    numbers = {pool.number for pool in chosen}
    for index, wanted in enumerate(names):
        if workloads := [
            workload for workload in workloads_of(wanted) if workload.pool.number in numbers
        ]:
            return workloads, names[index + 1 :]
    raise ValueError(f"There are no requests to replay. {_why_none(playback, chosen)}")


def _weight(pool: PoolReading) -> int:
    """A pool on top of another goes first, though that one has all of its memory in use."""
    counters = pool.counters
    return 2 * counters.peak_reserved_bytes if pool.on_upstream else counters.peak_in_use_bytes


def _why_none(playback: Playback, pools: Sequence[PoolReading]) -> str:
    for pool in pools:
        if pool.detail == "counters" or not pool.traits.has_every_request:
            return pool.traits.how_to_get_events.format(pool=pool.name)
        if "allocations" in pool.unknown:
            return (
                "The snapshot has only the state at one moment. To get a history, call "
                "torch.cuda.memory._record_memory_history() before the work."
            )
    if shortfall := playback.shortfall():
        return f"{shortfall} To keep more, raise history_events or --max-size."
    if held := max((pool.counters.in_use_bytes for pool in pools), default=0):
        cure = "Start watching before the work."
        if not any(pool.polled for pool in pools) and pools[0].traits.replay_model == "pytorch":
            cure = (
                "Call torch.cuda.memory._record_memory_history() before the work, with a larger "
                "max_entries."
            )
        return f"{format_bytes(held)} is in use, but the trace has no allocation. {cure}"
    return "No pool has been used."


def _candidate(
    workload: PoolWorkload, model: Model, room: PoolCapacity, replays: int, opener: Opener
) -> Candidate:
    outcome, capacities = workload.outcome(model, room), Capacities()
    if replays >= FEWEST_REPLAYS:
        capacities = capacities_of(workload, model, room.is_a_cap, min(replays, MOST_REPLAYS))
    failed = (
        None if outcome.failed_at is None else workload.requests.steps.request_at(outcome.failed_at)
    )

    def open_replay() -> "Recording":
        return opener(as_playback(workload, model, room), f"a replay under {model.spec}")

    return Candidate(
        allocator=model.spec,
        device=workload.pool.device,
        peak_reserved_bytes=outcome.peak_bytes,
        fits=outcome.fits,
        waste_bytes=max(outcome.peak_bytes - workload.floor_bytes, 0) if outcome.fits else None,
        driver_calls=outcome.driver_calls,
        flushes=outcome.flushes,
        failed_request_bytes=failed[1] if failed else None,
        failed_site=workload.case.label(failed[2]) if failed else None,
        smallest_capacity_bytes=capacities.smallest_bytes,
        is_smallest_capacity=capacities.is_smallest,
        safe_capacity_bytes=capacities.safe_bytes,
        recorded_failures_met=outcome.attempts_met,
        replay_error_bytes=workload.error_bytes,
        is_recorded=model == workload.recorded.model,
        _open=open_replay,
    )


def _rank(candidate: Candidate) -> tuple[bool, float, int]:
    if candidate.fits:
        return False, candidate.peak_reserved_bytes, candidate.driver_calls
    return True, candidate.smallest_capacity_bytes or float("inf"), 0


def _baseline(workload: PoolWorkload, room: PoolCapacity, was_given: bool) -> Baseline:
    model = workload.recorded.model
    cold = workload.outcome(model, room, cold=True) if model and workload.is_warm(model) else None
    return Baseline(
        device=workload.pool.device,
        allocator=model.spec if model else None,
        recorded_peak_reserved_bytes=workload.requests.peak_reserved_bytes,
        replayed_peak_reserved_bytes=workload.check.peak_bytes if workload.check else None,
        replay_error_bytes=workload.error_bytes,
        cold_peak_reserved_bytes=(
            cold.peak_bytes if cold and cold.fits and workload.requests.is_partial else None
        ),
        floor_bytes=workload.floor_bytes,
        capacity_bytes=room.capacity_bytes,
        outside_bytes=notes.outside_bytes(workload),
        requests=workload.requests.count,
        starts_in_mid_run=workload.requests.is_partial,
        ends_in_failure=workload.needed_bytes is not None,
        notes=tuple(notes.notes_on(workload, room, was_given)),
    )
