"""What a ledger keeps for findings: its state at each failure, and each stack's floors."""

import operator
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from memviz.model.cached import cached_property
from memviz.model.names import text

EPOCHS = 32

ACTIVITY_ROW = struct.Struct("<8q")
SERIES_ROW = struct.Struct(f"<{3 + 5 * (EPOCHS + 1)}q")


class Holding(NamedTuple):
    """A stack's live blocks of one size, or of any size if that is 0."""

    stack: int
    size_bytes: int
    blocks: int
    in_use_bytes: int
    requested_bytes: int
    pinned_bytes: int
    """Its share of what is stranded in its segments."""


class LabelledHolding(NamedTuple):
    """A stack's live blocks of one label."""

    stack: int
    label: int
    blocks: int
    in_use_bytes: int
    requested_bytes: int


@dataclass(frozen=True)
class Survey:
    releasable_bytes: int
    private_bytes: int
    """Cached in pools that are kept apart, such as a CUDA graph's."""
    largest_free_bytes: int
    pinned_segments: int
    streams: tuple[tuple[int, int], ...]
    """(stream, cached bytes) for each stream that has a segment."""
    holdings: tuple[Holding, ...]
    labelled: tuple[LabelledHolding, ...] = ()

    @classmethod
    def from_ledger(cls, raw: dict[str, Any]) -> Self:
        sizes = ("releasable_bytes", "private_bytes", "largest_free_bytes", "pinned_segments")
        releasable, private, largest, segments = (_number(raw[name]) for name in sizes)
        streams = tuple((_number(stream), _number(cached)) for stream, cached in raw["streams"])
        holdings = tuple(sorted(map(Holding._make, _rows("<6q", raw["holdings"]))))
        labelled = sorted(map(LabelledHolding._make, _rows("<5q", raw.get("labelled", b""))))
        return cls(releasable, private, largest, segments, streams, holdings, tuple(labelled))

    @property
    def stranded_bytes(self) -> int:
        return sum(cached for _, cached in self.streams) - self.releasable_bytes


class Neighbour(NamedTuple):
    name: str
    in_use_bytes: int
    reserved_bytes: int


class Training(NamedTuple):
    """What a process's models and optimisers said of themselves."""

    optimizers: int = 0
    trained_bytes: int = 0
    is_evaluating: bool = False
    state_bytes: int | None = None
    temporary_bytes: int | None = None
    """This and `state_bytes` are for a whole step, and None for an unknown optimiser."""

    @classmethod
    def from_ledger(cls, raw: dict[str, Any]) -> "Training":
        known: dict[str, Any] = {n: max(_number(raw[n]), 0) for n in cls._fields if n in raw}
        return cls(**known)


@dataclass(frozen=True)
class FailureContext:
    """A pool at the moment that a request failed. None means unknown."""

    time_ns: int
    stack: int
    label: int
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
    """The allocations made before the failure. `allocated_bytes` is their total size."""
    allocated_bytes: int
    plan_cache_bytes: int
    survey: Survey | None
    # Only a live process can tell the rest.
    neighbours: tuple[Neighbour, ...]
    outside_bytes: int | None
    other_processes_bytes: int | None
    steps: int | None
    """The optimiser steps that had been finished since memviz began to follow the library."""
    was_uncaught: bool
    is_earlier: bool
    """It was before the watch, and this is the state when the watch began."""
    holders: tuple[tuple[str, int], ...]
    roles: tuple[tuple[str, int], ...]
    """The bytes of parameters, gradients and the like, where the objects themselves were seen."""
    training: Training | None
    command: tuple[str, ...]
    """The arguments after `python`, with secrets removed. Empty if unknown."""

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
        fields |= {
            name: known(name) or 0 for name in ("label", "allocated_bytes", "plan_cache_bytes")
        }
        fields |= {name: known(name) for name in (*maybe, "steps")}
        fields |= {n: bool(raw.get(n)) for n in ("is_rounded", "was_uncaught", "is_earlier")}
        neighbours = raw.get("neighbours", ())
        return cls(
            survey=None if raw["survey"] is None else Survey.from_ledger(raw["survey"]),
            neighbours=tuple(Neighbour(text(n), _number(a), _number(b)) for n, a, b in neighbours),
            holders=named("holders"),
            roles=named("roles"),
            training=Training.from_ledger(raw["training"]) if "training" in raw else None,
            command=tuple(map(text, raw.get("command", ()))),
            **fields,
        )


class Activity(NamedTuple):
    """When a stack first and last allocated."""

    first_ns: int
    last_ns: int
    last_count: int
    """The allocations that the pool had made by then, and their bytes."""
    last_allocated_bytes: int
    last_in_use_bytes: int
    """What the stack held then."""


class _Activities(Mapping[int, Activity]):
    """By stack. They stay packed, since a large program has very many."""

    def __init__(self, rows: bytes) -> None:
        numbered = enumerate(ACTIVITY_ROW.iter_unpack(rows))
        self._rows, self._indices = rows, {row[0]: index for index, row in numbered if row[4]}

    def __getitem__(self, stack: int) -> Activity:
        offset = self._indices[stack] * ACTIVITY_ROW.size
        return Activity._make(ACTIVITY_ROW.unpack_from(self._rows, offset)[3:])

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class Epoch(NamedTuple):
    """A stretch of a stack's allocations. All but the last field are as of its start."""

    time_ns: int
    count: int  # type: ignore[assignment]
    """The allocations that the pool had made, and their bytes."""
    allocated_bytes: int
    blocks: int
    low_bytes: int
    """The least that the stack held during it."""


@dataclass(frozen=True)
class Evidence:
    contexts: tuple[FailureContext, ...]
    """The last failure of each of a few stacks, oldest first."""
    now: Survey
    _floors: Mapping[str, bytes]
    """Packed, since a large program has very many."""
    layers: Mapping[int, int]
    """The number of the layer of each stack that has allocated in only one."""

    @classmethod
    def from_ledger(
        cls,
        contexts: list[dict[str, Any]],
        now: Any,
        floors: dict[str, bytes],
        layers: list[list[int]],
    ) -> Self:
        only = {stack: layer for stack, layer in layers if layer > 0}
        return cls(
            tuple(map(FailureContext.from_ledger, contexts)), Survey.from_ledger(now), floors, only
        )

    @cached_property
    def activity(self) -> Mapping[int, Activity]:
        return _Activities(self._floors["activity"])

    def series(self, least_levels: int) -> Iterator[tuple[int, list[Epoch]]]:
        """The epochs of each stack that has at least so many different floors."""
        for stack, _, closed, *cells in SERIES_ROW.iter_unpack(self._floors["series"]):
            del cells[5 * (closed + 1) :]
            if len(set(cells[4::5])) >= least_levels:
                yield stack, [Epoch._make(cells[n : n + 5]) for n in range(0, len(cells), 5)]


def stacks_in_evidence(pool: dict[str, Any]) -> set[int]:
    """The stacks that the failure contexts of a checkpoint's pool refer to."""
    found = set()
    for context in map(FailureContext.from_ledger, pool["scenes"]):
        found.add(context.stack)
        found.update(row.stack for row in (context.survey.holdings if context.survey else ()))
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
