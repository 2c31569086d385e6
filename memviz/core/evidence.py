"""What a ledger keeps for findings: its state at each failure, and each stack's floors."""

import operator
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar, cast

from memviz.core.names import text

EPOCHS = 32

T = TypeVar("T")
Row = tuple[int, ...]

_LOW_ROW = struct.Struct("<5q")
_FLOOR_ROW = struct.Struct(f"<{1 + EPOCHS}q")


class Holding(NamedTuple):
    """A stack's live blocks of one size, or of any size if that is 0."""

    stack: int
    size_bytes: int
    blocks: int
    in_use_bytes: int
    requested_bytes: int
    pinned_bytes: int
    """Its share of what is stranded in its segments."""


@dataclass(frozen=True)
class Survey:
    releasable_bytes: int
    private_bytes: int
    """Cached in pools that are kept apart, such as a CUDA graph's."""
    largest_free_bytes: int
    pinned_segments: int
    streams: tuple[tuple[int, int], ...]
    """The cached bytes of each."""
    holdings: tuple[Holding, ...]

    @classmethod
    def from_ledger(cls, raw: dict[str, Any]) -> Self:
        sizes = ("releasable_bytes", "private_bytes", "largest_free_bytes", "pinned_segments")
        releasable, private, largest, segments = (_number(raw[name]) for name in sizes)
        streams = tuple((_number(stream), _number(cached)) for stream, cached in raw["streams"])
        holdings = tuple(sorted(map(Holding._make, _rows("<6q", raw["holdings"]))))
        return cls(releasable, private, largest, segments, streams, holdings)

    @property
    def stranded_bytes(self) -> int:
        return sum(cached for _, cached in self.streams) - self.releasable_bytes


class Neighbour(NamedTuple):
    name: str
    in_use_bytes: int
    reserved_bytes: int


@dataclass(frozen=True)
class Scene:
    """A pool at the moment that a request failed. None means unknown."""

    time_ns: int
    stack: int
    repeats: int
    """How many of that stack's requests have failed."""
    requested_bytes: int | None
    is_rounded: bool
    device_free_bytes: int | None
    in_use_bytes: int
    reserved_bytes: int
    peak_reserved_bytes: int
    unattributed_reserved_bytes: int
    limit_bytes: int
    allocations: int
    """Those made before it, and their bytes."""
    allocated_bytes: int
    survey: Survey | None
    # Only a live process can tell the rest.
    neighbours: tuple[Neighbour, ...]
    outside_bytes: int | None
    other_processes_bytes: int | None
    was_uncaught: bool
    is_earlier: bool
    """It was before the watch, and this is the state when the watch began."""
    holders: tuple[tuple[str, int], ...]
    roles: tuple[tuple[str, int], ...]
    """The bytes of parameters, gradients and the like, where the objects themselves were seen."""

    @classmethod
    def from_ledger(cls, raw: dict[str, Any]) -> Self:
        def known(name: str) -> int | None:
            value = _number(raw.get(name, -1))
            return value if value >= 0 else None

        def named(name: str) -> tuple[tuple[str, int], ...]:
            return tuple((text(label), _number(nbytes)) for label, nbytes in raw.get(name, ()))

        always = ("time_ns", "stack", "repeats", "allocations", "limit_bytes", "in_use_bytes")
        reserved = ("reserved_bytes", "peak_reserved_bytes", "unattributed_reserved_bytes")
        maybe = ("requested_bytes", "device_free_bytes", "outside_bytes", "other_processes_bytes")
        fields: dict[str, Any] = {name: _number(raw[name]) for name in always + reserved}
        fields["allocated_bytes"] = known("allocated_bytes") or 0
        fields |= {name: known(name) for name in maybe}
        fields |= {n: bool(raw.get(n)) for n in ("is_rounded", "was_uncaught", "is_earlier")}
        neighbours = raw.get("neighbours", ())
        return cls(
            survey=None if raw["survey"] is None else Survey.from_ledger(raw["survey"]),
            neighbours=tuple(Neighbour(text(n), _number(a), _number(b)) for n, a, b in neighbours),
            holders=named("holders"),
            roles=named("roles"),
            **fields,
        )


class Activity(NamedTuple):
    """When a stack first and last allocated, and how many allocations the pool had made by then."""

    first_ns: int
    last_ns: int
    last_count: int


class _ByStack(Mapping[int, T]):
    """Rows that stay packed until they are asked for, since a large program has very many."""

    def __init__(
        self, layout: struct.Struct, table: bytes, make: Callable[[Row], tuple[int, T] | None]
    ) -> None:
        self._layout, self._table, self._make = layout, table, make
        made = enumerate(map(make, _rows(layout.format, table)))
        self._places = {pair[0]: place for place, pair in made if pair}

    def __getitem__(self, stack: int) -> T:
        row = self._layout.unpack_from(self._table, self._places[stack] * self._layout.size)
        return cast(tuple[int, T], self._make(row))[1]

    def __iter__(self) -> Iterator[int]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@dataclass(frozen=True)
class Evidence:
    scenes: tuple[Scene, ...]
    """The last failure of each of a few stacks, oldest first."""
    now: Survey
    epoch_ends_ns: tuple[int, ...]
    floors: Mapping[int, Row]
    """For each stack that was ever above nothing for a whole epoch: the least it held in each."""
    activity: Mapping[int, Activity]

    @classmethod
    def from_ledger(cls, scenes: list[dict[str, Any]], now: Any, floors: dict[str, Any]) -> Self:
        ends = tuple(floors["ends_ns"])
        return cls(
            tuple(map(Scene.from_ledger, scenes)),
            Survey.from_ledger(now),
            ends,
            _ByStack(_FLOOR_ROW, floors["rows"], lambda row: (row[0] - 1, row[1 : 1 + len(ends)])),
            _ByStack(_LOW_ROW, floors["lows"], _activity_in),
        )


def _activity_in(row: Row) -> tuple[int, Activity] | None:
    return (row[0], Activity(*row[2:])) if row[3] else None


def stacks_in_evidence(pool: dict[str, Any]) -> set[int]:
    """Of one pool in a checkpoint."""
    found = {row[0] - 1 for row in _FLOOR_ROW.iter_unpack(pool["floors"]["rows"])}
    for scene in map(Scene.from_ledger, pool["scenes"]):
        found.add(scene.stack)
        found.update(row.stack for row in (scene.survey.holdings if scene.survey else ()))
    return found


def _number(value: Any) -> int:
    number = operator.index(value)
    if abs(number) >= 2**63:
        raise ValueError("a figure of a failure is out of range")
    return number


def _rows(layout: str, table: bytes) -> Iterator[tuple[int, ...]]:
    if len(table) % struct.calcsize(layout):
        raise ValueError("a table ends in the middle of a row")
    return struct.iter_unpack(layout, table)
