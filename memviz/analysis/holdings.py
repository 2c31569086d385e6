"""What each stack held at a moment, by the same route as the dashboard's earlier moments."""

from collections.abc import Sequence

from memviz.analysis.breakdown import Holdings, at_end, at_failure, at_peak
from memviz.analysis.choices import time_of
from memviz.analysis.comparison import Side, side_of
from memviz.analysis.layers import LayerNames
from memviz.history.past import Past
from memviz.ledger.ledger_set import read_pools
from memviz.ledger.playback import Playback
from memviz.model.evidence import FailureContext
from memviz.model.readings import PoolReading, Reading


def holdings(
    playback: Playback,
    reading: Reading,
    pools: Sequence[PoolReading],
    moment: object,
    *,
    first: bool = False,
) -> tuple[list[Holdings], str]:
    """Gives what each pool held at the moment, and a phrase for the moment."""
    if moment == "peak":
        return list(map(at_peak, pools)), "at the peak"
    if moment == "end":
        return list(map(at_end, pools)), "at the end"
    if moment == "failure" and all(mark.name != moment for mark in reading.marks):
        return _at_the_last_failure(playback, pools), "at the failure"
    time_ns, words = time_of(moment, reading, '"peak", "failure", "end"', first=first)
    return _holdings_at(playback, pools, time_ns), words


def _at_the_last_failure(playback: Playback, pools: Sequence[PoolReading]) -> list[Holdings]:
    """The pool that failed saved its state at that moment, so it needs no events."""
    numbers = {pool.number for pool in pools}
    failures = [
        (FailureContext.from_ledger(place.ledger.contexts[-1]), place.ledger.number)
        for place in playback.places
        if place.ledger.number in numbers and place.ledger.contexts
    ]
    if not failures:
        names = " or ".join(f"{pool.name} on {pool.device}" for pool in pools)
        raise ValueError(f"No failure of {names or 'any pool'} is known in this run.")
    context, number = max(failures, key=lambda pair: pair[0].time_ns)
    others = [pool for pool in pools if pool.number != number]
    held = iter(_holdings_at(playback, others, context.time_ns))
    return [at_failure(context) if pool.number == number else next(held) for pool in pools]


def side_at(playback: Playback, moment: object, *, first: bool = False) -> tuple[Side, str]:
    reading = playback.read("stacks")
    pools = [pool for pool in reading.pools if "in_use_bytes" not in pool.unknown]
    held, words = holdings(playback, reading, pools, moment, first=first)
    named = zip(((pool.name, pool.device) for pool in pools), held, strict=True)
    return side_of(named, playback.site_of, LayerNames(reading.layers)), words


def _holdings_at(playback: Playback, pools: Sequence[PoolReading], time_ns: int) -> list[Holdings]:
    changed = {pool.number for pool in pools if pool.counters.changed_ns > time_ns}
    if not changed:
        return list(map(at_end, pools))
    past = Past(playback, [place for place in playback.places if place.ledger.number in changed])

    def then(pool: PoolReading) -> PoolReading:
        cursor = past.cursor_at(pool.number, time_ns)
        if cursor is None and past.first > playback.start_cursor:
            raise ValueError(
                f"The events from then are no longer kept. {playback.shortfall()} To keep more, "
                "raise history_events or --max-size."
            )
        place = None if cursor is None else past.place_at(pool.number, cursor)
        return pool if place is None else read_pools([place], ["stacks"])[0]

    return [at_end(then(pool) if pool.number in changed else pool) for pool in pools]
