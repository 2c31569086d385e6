"""A pool's address map, in bounded size."""

import enum
from typing import NamedTuple

from memviz.history._native import lay_out
from memviz.ledger._native import PoolLedger

MAX_PIECES, MAX_SEGMENTS = 2000, 400


class State(enum.IntEnum):
    LIVE = 0
    PENDING = 1
    STRANDED = 2
    RELEASABLE = 3
    PRIVATE = 4
    """Free, but kept for a private pool."""
    MIXED = 5
    """Small neighbours that are not all alike."""


class Piece(NamedTuple):
    """A block or a free span, or a run of small ones with its largest's stack, label and time."""

    address: int
    size_bytes: int
    state: int
    stream: int
    blocks: int
    in_use_bytes: int
    requested_bytes: int
    stack: int
    label: int
    time_ns: int


class Stretch(NamedTuple):
    """A segment, a run of small ones, or, with no segments, the blocks that are in none."""

    address: int
    size_bytes: int
    segments: int
    pieces: list[Piece]


def layout_of(ledger: PoolLedger) -> list[Stretch]:
    return [
        Stretch(address, size, segments, list(map(Piece._make, pieces)))
        for address, size, segments, pieces in lay_out(ledger, MAX_PIECES, MAX_SEGMENTS)
    ]
