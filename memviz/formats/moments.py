"""What each stack held at an earlier moment, worked back from the end through the events."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.breakdown import Holdings, at_end, at_peak
from memviz.analysis.comparison import Side, side_of
from memviz.core.events import Kind
from memviz.core.playback import Playback
from memviz.core.readings import PoolReading, Reading
from memviz.core.units import format_duration
from memviz.formats.levels import changes_in, events_in, rows_of


def choose_pool(pools: Sequence[PoolReading], name: str | None, device: str | None) -> PoolReading:
    return max(matching_pools(pools, name, device), key=lambda p: p.counters.peak_in_use_bytes)


def matching_pools(
    pools: Sequence[PoolReading], name: str | None, device: str | None
) -> list[PoolReading]:
    found = [pool for pool in pools if name in (None, pool.name) and device in (None, pool.device)]
    if not found:
        known = ", ".join(f"{pool.name} on {pool.device}" for pool in pools) or "none"
        asked = f"{name or 'pool'}{f' on {device}' if device else ''}"
        raise ValueError(f"This run has no {asked}. Its pools are: {known}.")
    return found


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


def time_of(
    moment: object, reading: Reading, others: str, *, first: bool = False
) -> tuple[int, str]:
    """Of seconds from the start, or a mark: the `first` or else the last of its name, or with
    "step#3" the third. Also gives words for it. `others` says what else a moment may be."""
    if isinstance(moment, str):
        return _time_of_mark(moment, reading, first), f"at the mark {moment!r}"
    if isinstance(moment, bool) or not isinstance(moment, int | float) or math.isnan(moment):
        raise TypeError(f"A moment is {others}, a mark or seconds, not {moment!r}.")
    length_ns = reading.time_ns - reading.start_ns
    if not reading.remarks.timed:
        raise ValueError("This file has no times.")
    if not 0 <= moment <= length_ns / 1e9:
        raise ValueError(
            f"{moment} s is outside this run, which took {format_duration(length_ns)}."
        )
    return reading.start_ns + round(moment * 1e9), f"at {moment:g} s"


def _time_of_mark(name: str, reading: Reading, first: bool) -> int:
    def times(name: str) -> list[int]:
        return [mark.time_ns for mark in reading.marks if mark.name == name]

    if found := times(name):
        return found[0 if first else -1]
    stem, _, number = name.rpartition("#")
    if number.isdecimal() and (found := times(stem)):
        if 1 <= int(number) <= len(found):
            return found[int(number) - 1]
        raise ValueError(f"There is no {name!r}: {len(found):,} marks of that name are kept.")
    names = list(dict.fromkeys(mark.name for mark in reading.marks))
    known = f"Its marks are {', '.join(map(repr, names[:10]))}." if names else "It has none."
    raise ValueError(f"This run has no mark {name!r}. {known}")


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
