"""The pool and the time that a user means."""

import math
from collections.abc import Sequence

from memviz.model.readings import PoolReading, Reading
from memviz.model.units import format_duration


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


def time_of(
    moment: object, reading: Reading, others: str, *, first: bool = False
) -> tuple[int, str]:
    """Gives a moment's time, and a phrase for it. A moment is seconds from the start, or a mark:
    the last of that name, or the `first`, or with "step#3" the third. `others` lists the caller's
    other kinds of moment, for the error message."""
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
