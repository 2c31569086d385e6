"""A set of ledgers, and the two ways to take them at one instant: a reading and a checkpoint.

A window is such a set for a watch, and a playback for a file.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from memviz.ledger._native import (
    BufferLedger,
    HeadTotals,
    History,
    PoolLedger,
    dump_together,
    read_together,
)
from memviz.model.events import Call, Head
from memviz.model.evidence import Evidence
from memviz.model.labels import Layer
from memviz.model.readings import (
    OPTIMIZER_STEP,
    BlockRow,
    Bounces,
    BucketRow,
    BufferReading,
    Counters,
    Gpu,
    LabelRow,
    Mark,
    MetricCounts,
    Part,
    PoolFacts,
    PoolReading,
    Reading,
    Remarks,
    SegmentRow,
    StackRow,
    Timeline,
    Traffic,
)
from memviz.model.sites import Frame, Stack

MAX_RETIRED = 64
MAX_BUFFERS_READ = 256
MAX_MARKS = 1024

Checkpoint = dict[str, Any]
"""All that the ledgers hold, as JSON data and `bytes`. Recordings keep it as it is."""


class Place(NamedTuple):
    facts: PoolFacts
    ledger: PoolLedger


@dataclass(eq=False)
class Buffer:
    name: str
    device: str
    ledger: BufferLedger


@dataclass(frozen=True)
class Names:
    """What the numbers in events stand for. Pools and buffers have a name and a device."""

    stack: Callable[[int], Stack]
    pools: Mapping[int, tuple[str, str]]
    buffers: Mapping[int, tuple[str, str]]
    marks: Mapping[int, str]
    layers: Mapping[int, Layer] = field(default_factory=dict)
    source: Callable[[int], Mapping[Frame, str]] = lambda stack: {}
    """Has the text of those of a stack's frames that are the user's, where that is known."""

    def pool(self, number: int) -> tuple[str, str]:
        return self.pools.get(number) or (f"(pool {number})", "unknown")

    def buffer(self, number: int) -> tuple[str, str]:
        return self.buffers.get(number) or (f"(buffer {number})", "unknown")

    def mark(self, number: int) -> str:
        return self.marks.get(number) or f"(mark {number})"


class LedgerSet:
    def __init__(self, history: History, start_ns: int) -> None:
        self.history, self.start_ns, self.start_cursor = history, start_ns, 0
        self.remarks = Remarks()
        self._totals = HeadTotals()
        self._buffers: dict[int, Buffer] = {}
        self._closed_buffers: deque[Buffer] = deque(maxlen=MAX_RETIRED)
        self._marks: deque[Mark] = deque(maxlen=MAX_MARKS)
        self._steps: deque[Mark] = deque(maxlen=MAX_MARKS)
        self.gpus: tuple[Gpu, ...] = ()

    def now_ns(self) -> int:
        raise NotImplementedError

    def layers(self) -> Mapping[int, Layer]:
        raise NotImplementedError

    def keep_mark(self, mark: Mark) -> None:
        """Steps are kept apart, or they would soon push the user's own marks out."""
        (self._steps if mark.name == OPTIMIZER_STEP else self._marks).append(mark)

    def _kept_marks(self) -> list[Mark]:
        return sorted([*self._marks, *self._steps], key=attrgetter("time_ns"))

    def _retire(self, buffer: Buffer) -> None:
        """Drops a closed buffer, unless the window has something to tell about it."""
        if buffer.ledger.last_call:
            self._closed_buffers.append(buffer)
        self._buffers.pop(buffer.ledger.number, None)

    def read_places(self, places: Sequence[Place], parts: Collection[Part]) -> Reading:
        buffers: set[Buffer] = set()
        if "buffers" in parts:
            buffers = {*self._buffers.copy().values(), *self._closed_buffers}
        recent = heapq.nlargest(
            MAX_BUFFERS_READ, buffers, key=lambda b: (b.ledger.changed_ns, b.ledger.number)
        )
        recent.sort(key=lambda buffer: buffer.ledger.number)
        (traffic, heads, closed), *raw = read_together(
            [self._totals, *(place.ledger for place in places), *(b.ledger for b in recent)],
            frozenset(parts),
        )
        pools = map(_pool_reading, places, raw, itertools.repeat(self.remarks.cut_short))
        return Reading(
            start_ns=self.start_ns,
            time_ns=self.now_ns(),
            pools=tuple(pool for pool in pools if pool.shown_when_idle or not pool.is_idle),
            buffers=tuple(map(_buffer_reading, recent, raw[len(places) :])),
            buffer_count=sum(heads) + closed,
            open_buffers=tuple(zip(Head, heads, strict=True)),
            traffic=Traffic.from_ledger(traffic),
            marks=tuple(self._kept_marks()),
            remarks=self.remarks,
            gpus=self.gpus,
            layers=self.layers(),
        )

    def checkpoint(self, places: Sequence[Place]) -> Checkpoint:
        """The state after the first `cursor` events. Its marks may run a little further."""
        cursor, totals, ledgers, buffers = dump_together(
            self.history,
            self._totals,
            [place.ledger for place in places],
            self._buffers,
            self._closed_buffers,
        )
        return {
            "cursor": cursor,
            "marks": self._kept_marks(),
            "gpus": [gpu._asdict() for gpu in self.gpus],
            "start_cursor": self.start_cursor,
            "start_ns": self.start_ns,
            "time_ns": self.now_ns(),
            "remarks": asdict(self.remarks),
            "pools": [
                {"number": place.ledger.number, "facts": asdict(place.facts), **ledger}
                for place, ledger in zip(places, ledgers, strict=True)
            ],
            "buffers": [
                {"number": buffer.ledger.number, "name": buffer.name, "device": buffer.device, **b}
                for buffer, b in buffers.items()
            ],
            "all_buffers": totals,
        }


def read_pools(places: Sequence[Place], parts: Collection[Part]) -> list[PoolReading]:
    raw = read_together([place.ledger for place in places], frozenset(parts))
    return list(map(_pool_reading, places, raw))


def _pool_reading(place: Place, raw: Any, is_cut_short: bool = False) -> PoolReading:
    (
        counters,
        (releasable_bytes, private_bytes),
        classes,
        keyed,
        (stacks, labels),
        timeline,
        layout,
        evidence,
        metric_counts,
    ) = raw
    segments, blocks = layout
    return PoolReading(
        **vars(place.facts),
        number=place.ledger.number,
        counters=Counters(**counters),
        releasable_bytes=releasable_bytes,
        private_bytes=private_bytes,
        size_classes=tuple(map(BucketRow._make, classes)),
        keyed_buckets=None if keyed is None else tuple(map(BucketRow._make, keyed)),
        stacks=tuple(map(StackRow._make, sorted(stacks))),
        labels=tuple(map(LabelRow._make, sorted(labels))),
        timeline=Timeline(timeline),
        segments=tuple(map(SegmentRow._make, segments)),
        blocks=tuple(map(BlockRow._make, sorted(blocks))),
        evidence=evidence and Evidence.from_ledger(*evidence),
        metric_counts=metric_counts and MetricCounts._make(metric_counts),
        is_cut_short=is_cut_short,
    )


def _buffer_reading(buffer: Buffer, raw: Any) -> BufferReading:
    nbytes, head, traffic, call, stack, changed_ns, closed_ns, timeline, bounces = raw
    return BufferReading(
        number=buffer.ledger.number,
        name=buffer.name,
        device=buffer.device,
        nbytes=nbytes,
        head=Head(head),
        traffic=Traffic.from_ledger(traffic),
        last_call=Call(call) if call else None,
        last_stack=stack,
        changed_ns=changed_ns,
        closed_ns=closed_ns or None,
        bounces=Bounces._make(map(bounces.get, Bounces._fields)),
        timeline=Timeline(timeline),
    )
