"""The events that a run has kept, each with its pool's bytes in use and reserved after it."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from memviz.ledger._native import effects
from memviz.ledger.playback import EventBatch, Playback
from memviz.model.events import BUFFER_KINDS, Event, Kind
from memviz.model.progress import Progress
from memviz.model.readings import PoolReading

_TYPES = ["<i8"] * 5 + ["<u4"] * 3 + ["u1"] * 4 + ["<u4"] * 2
EVENT = np.dtype(list(zip(Event._fields, _TYPES, strict=True)))

_NOT_OF_A_POOL = (*BUFFER_KINDS, Kind.MARK)

Levels = dict[int, NDArray[np.int64]]


class EventsWithLevels(NamedTuple):
    events: NDArray[Any]
    in_use: NDArray[np.int64]
    reserved: NDArray[np.int64]
    knows_in_use: NDArray[np.bool_]
    knows_reserved: NDArray[np.bool_]

    @classmethod
    def unmeasured(cls, events: NDArray[Any]) -> Self:
        in_use, reserved = np.zeros((2, len(events)), np.int64)
        return cls(events, in_use, reserved, in_use != 0, reserved != 0)


def first_levels(playback: Playback) -> Levels:
    """Each pool's bytes in use and reserved before the latest pieces, worked back from the end."""
    pools = playback.read().pools
    levels = {
        p.number: np.array([p.counters.in_use_bytes, p.counters.reserved_bytes]) for p in pools
    }
    for piece in playback.latest_pieces():
        events = events_in(piece)
        for pool in pools:
            levels[pool.number] -= changes_in(events[rows_of(pool, events)], pool).sum(axis=1)
    return levels


def stretches(playback: Playback, first: Levels, progress: Progress) -> Iterator[EventsWithLevels]:
    """Levels are known only after the last hole in the events. `first` has them at that point."""
    pools, levels = playback.read().pools, dict(first)
    first_known = len(playback.pieces) - len(playback.latest_pieces())
    for index, piece in enumerate(progress.over(playback.pieces, "exporting")):
        stretch = EventsWithLevels.unmeasured(events_in(piece))
        for pool in pools if index >= first_known else ():
            rows = rows_of(pool, stretch.events)
            if len(rows):
                running = changes_in(stretch.events[rows], pool).cumsum(axis=1)
                running += levels[pool.number][:, None]
                levels[pool.number] = running[:, -1]
                stretch.in_use[rows], stretch.reserved[rows] = running
                stretch.knows_in_use[rows] = "in_use_bytes" not in pool.unknown
                stretch.knows_reserved[rows] = "reserved_bytes" not in pool.unknown
        yield stretch


def events_in(piece: EventBatch) -> NDArray[Any]:
    return np.frombuffer(piece.unpack(), EVENT)


def rows_of(pool: PoolReading, events: NDArray[Any]) -> NDArray[np.intp]:
    rows = np.flatnonzero(events["subject"] == pool.number)
    return rows[~np.isin(events["kind"][rows], _NOT_OF_A_POOL)]


def changes_in(events: NDArray[Any], pool: PoolReading) -> NDArray[np.int64]:
    changes = effects(events.data, pool.detail != "blocks")
    return np.frombuffer(changes, np.int64).reshape(-1, 2).T
