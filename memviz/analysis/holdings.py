"""What each stack held at an earlier moment, worked back from the end through the events."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.breakdown import Holdings, at_end, at_peak
from memviz.analysis.choices import time_of
from memviz.analysis.comparison import Side, side_of
from memviz.history.levels import changes_in, events_in, rows_of
from memviz.ledger.playback import Playback
from memviz.model.events import Kind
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
    pieces = playback.latest_pieces()
    is_whole = (pieces[0].first if pieces else playback.cursor) <= playback.start_cursor
    by_stack = [Counter(at_end(pool).by_stack) for pool in pools]
    in_use = [pool.counters.in_use_bytes for pool in pools]
    behind = {n for n, pool in enumerate(pools) if pool.counters.changed_ns > time_ns}
    for piece in reversed(pieces):
        if not behind:
            break
        events = events_in(piece)
        for n in list(behind):
            own = events[rows_of(pools[n], events)]
            later = own[own["time_ns"] > time_ns]
            in_use[n] -= int(changes_in(later, pools[n])[0].sum())
            _undo(later, by_stack[n])
            if len(later) < len(own):
                behind.discard(n)
    if behind and not is_whole:
        raise ValueError(
            f"The events from then are no longer kept. {playback.shortfall()} To keep more, raise "
            "history_events or --max-size."
        )
    return [Holdings(*pair) for pair in zip(in_use, by_stack, strict=True)]


def _undo(events: NDArray[Any], by_stack: Counter[int]) -> None:
    kind, is_live = events["kind"], events["code"] == 0
    began = (kind == Kind.ALLOCATE) | (kind == Kind.FOUND) & is_live & (events["before"] == 0)
    ended = (kind == Kind.PENDING) | np.isin(kind, (Kind.FREE, Kind.LOST)) & is_live
    stacks, positions = np.unique(events["stack"], return_inverse=True)
    changes = np.zeros(len(stacks), np.int64)
    np.add.at(changes, positions, events["size"] * began - events["size"] * ended)
    by_stack.subtract(dict(zip(stacks.tolist(), changes.tolist(), strict=True)))
