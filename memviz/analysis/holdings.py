"""What each stack held at a moment, by the same route as the dashboard's earlier moments."""

from collections.abc import Sequence

from memviz.analysis.breakdown import Holdings, at_end, at_peak
from memviz.analysis.choices import time_of
from memviz.analysis.comparison import Side, side_of
from memviz.history.past import Past
from memviz.ledger.ledger_set import read_pools
from memviz.ledger.playback import Playback
from memviz.model.readings import PoolReading, Reading


def holdings(
    playback: Playback,
    reading: Reading,
    pools: Sequence[PoolReading],
    moment: object,
    *,
    first: bool = False,
) -> tuple[list[Holdings], str]:
    """Of each pool, and words for the moment."""
    if moment == "peak":
        return list(map(at_peak, pools)), "at the peak"
    if moment == "end":
        return list(map(at_end, pools)), "at the end"
    time_ns, words = time_of(moment, reading, '"peak", "end"', first=first)
    return _holdings_at(playback, pools, time_ns), words


def side_at(playback: Playback, moment: object, *, first: bool = False) -> tuple[Side, str]:
    reading = playback.read("stacks")
    pools = [pool for pool in reading.pools if "in_use_bytes" not in pool.unknown]
    held, words = holdings(playback, reading, pools, moment, first=first)
    return side_of(zip((pool.name for pool in pools), held, strict=True), playback.site_of), words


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
