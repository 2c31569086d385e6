"""Finds where one copy of PyTorch's trace goes on from the copy before.

Entries have no numbers, their times are worked out afresh for each copy, and a training loop
repeats the rest. So the place is where the last entries match, and as many allocations follow as
the counters say.
"""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

TAIL_ENTRIES = 16

Trace = Sequence[Mapping[str, Any]]


class Tail(NamedTuple):
    """The end of a trace."""

    entries: tuple[object, ...] = ()
    time_us: int = 0

    @classmethod
    def of(cls, trace: Trace) -> "Tail":
        return cls(_identities(trace[-TAIL_ENTRIES:]), _time(trace[-1])) if trace else cls()


def _identities(entries: Trace) -> tuple[object, ...]:
    return tuple((e["action"], e.get("addr"), e["size"], e.get("stream")) for e in entries)


def _time(entry: Mapping[str, Any]) -> int:
    time_us: int = entry.get("time_us", 0)
    return time_us


def what_is_new(trace: Trace, tail: Tail, least: int, most: int) -> tuple[Trace, bool]:
    """The entries after `tail`, and whether they may be all that there were.

    From `least` to `most` allocations have been made since then.
    """
    places, allocations, length = [], 0, len(tail.entries)
    for end in range(len(trace), 0, -1) if length else ():
        if allocations > most:
            break
        if allocations >= least and _identities(trace[end - 1 : end])[0] == tail.entries[-1]:
            found = _identities(trace[max(end - length, 0) : end])
            if found == tail.entries[-len(found) :]:
                places.append(end)
        allocations += trace[end - 1]["action"] == "alloc"
    if places:
        end = min(places, key=lambda end: (abs(_time(trace[end - 1]) - tail.time_us), end))
        return trace[end:], True
    new = trace[bisect_right(trace, tail.time_us, key=_time) :] if tail.time_us else trace
    return new, least <= sum(entry["action"] == "alloc" for entry in new)
