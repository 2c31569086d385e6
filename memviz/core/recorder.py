"""The process's one recorder: which pools and buffers there are, and a window on their ledgers."""

import heapq
import itertools
import sys
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from memviz.core._heads import BufferLedger, HeadTotals
from memviz.core._history import History
from memviz.core._ledger import PoolLedger, read_together
from memviz.core._stacks import current_stack
from memviz.core.events import Call, Head
from memviz.core.readings import (
    BlockRow,
    BucketRow,
    BufferReading,
    Counters,
    Detail,
    Mark,
    Part,
    PoolReading,
    Reading,
    SegmentRow,
    StackRow,
    Timeline,
    Traffic,
)

HISTORY_EVENTS = 1_000_000
MAX_RETIRED = 64
MAX_BUFFERS_READ = 256
MAX_MARKS = 1024
LIBRARY_NAMES = ("cupy", "numpy", "pytorch", "rmm")


@dataclass(eq=False)
class Pool:
    """A pool as the recorder knows it, with a ledger for each device."""

    wanted_name: str
    detail: Detail = "segments"
    is_library: bool = False
    on_upstream: bool = False
    shown_when_idle: bool = True
    note: str | None = None
    ledgers: dict[str, PoolLedger] = field(default_factory=dict)
    name: str | None = None
    is_dead: bool = False


@dataclass(eq=False)
class Buffer:
    name: str
    device: str
    ledger: BufferLedger


class Recorder:
    """Finalisers call in here on any thread, so it takes no lock: each step is one dict call."""

    def __init__(self) -> None:
        self.history = History(HISTORY_EVENTS)
        self._totals = HeadTotals()
        self._pools: dict[Pool, None] = {}
        self._names: dict[str, Pool] = {}
        self._buffers: dict[Buffer, None] = {}
        self._retired_pools: deque[Pool] = deque()
        self._closed_buffers: deque[Buffer] = deque(maxlen=MAX_RETIRED)
        self._closed_count = 0
        self._marks: deque[Mark] = deque(maxlen=MAX_MARKS)
        self._mark_numbers = itertools.count(1)
        self._start_ns = time.monotonic_ns()
        self._in_window = False

    @property
    def revision(self) -> object:
        """Changes whenever a reading would."""
        return self.history.cursor, len(self._pools), len(self._buffers)

    def add_pool(self, pool: Pool) -> None:
        self._pools[pool] = None

    def retire_pool(self, pool: Pool) -> None:
        """Drops a dead pool, unless the open window has something to tell about it."""
        counters = [reading.counters for reading in self.read_pool(pool, named=False)]
        if not (self._in_window and any(c.allocations or c.failures for c in counters)):
            self._drop(pool)
            return
        pool.is_dead = True
        self._retired_pools.append(pool)
        if len(self._retired_pools) > MAX_RETIRED:
            self._drop(self._retired_pools.popleft())

    def _drop(self, pool: Pool) -> None:
        self._pools.pop(pool, None)
        self._unname(pool)

    def _unname(self, pool: Pool) -> None:
        name, pool.name = pool.name, None
        if name is not None and self._names.get(name) is pool:
            self._names.pop(name, None)

    def name_of(self, pool: Pool) -> str:
        """Settles names as late as it can, and for live pools first: a cell that runs again
        makes its new pool while the old one is still there, and should get no suffix for that."""
        while (name := pool.name) is None:
            namesakes = [p for p in self._pools.copy() if p.wanted_name == pool.wanted_name]
            if pool not in namesakes:
                return pool.wanted_name
            for other in namesakes:
                if other.is_dead:
                    self._unname(other)
            for other in sorted(namesakes, key=lambda other: other.is_dead):
                other.name = other.name or self._claim(other)
        return name

    def _claim(self, pool: Pool) -> str:
        if pool.is_library:
            return pool.wanted_name
        suffixed = (f"{pool.wanted_name}-{number}" for number in itertools.count(2))
        return next(
            name
            for name in itertools.chain([pool.wanted_name], suffixed)
            if name not in LIBRARY_NAMES and self._names.setdefault(name, pool) is pool
        )

    def add_buffer(self, name: str | None, device: str, nbytes: int) -> Buffer:
        ledger = BufferLedger(self.history, self._totals, nbytes)
        buffer = Buffer(name or f"buffer-{ledger.number}", device, ledger)
        self._buffers[buffer] = None
        return buffer

    def close_buffer(self, buffer: Buffer) -> None:
        """Drops a buffer, unless the open window has something to tell about it."""
        if buffer.ledger.close() and self._in_window:
            self._closed_buffers.append(buffer)
            self._closed_count += 1
        self._buffers.pop(buffer, None)

    def mark(self, name: str) -> None:
        stack = current_stack()
        mark = Mark(next(self._mark_numbers), time.monotonic_ns(), name)
        self.history.mark(mark.time_ns, mark.number, stack)
        self._marks.append(mark)

    def begin_window(self) -> None:
        """Starts peaks, counts and timelines again, from what is live now."""
        self.end_window()
        self._closed_buffers.clear()
        self._closed_count = 0
        self._marks.clear()
        self._start_ns = time.monotonic_ns()
        self._totals.begin_window(self._start_ns)
        for pool in self._pools.copy():
            for ledger in pool.ledgers.copy().values():
                ledger.begin_window(time.monotonic_ns())
        for buffer in self._buffers.copy():
            buffer.ledger.begin_window(time.monotonic_ns())
        self._in_window = True

    def end_window(self) -> None:
        self._in_window = False
        while self._retired_pools:
            self._drop(self._retired_pools.popleft())

    def read(self, *parts: Part, libraries: Collection[str] = ()) -> Reading:
        """All of memviz's own pools and those of the given libraries, at one instant."""
        places = [
            (pool, device, ledger)
            for pool in self._pools.copy()
            if not pool.is_library or pool.wanted_name in libraries
            for device, ledger in sorted(pool.ledgers.copy().items())
        ]
        buffers: list[Buffer] = []
        if "buffers" in parts:
            buffers = list({**self._buffers, **dict.fromkeys(self._closed_buffers)})
        recent = heapq.nlargest(MAX_BUFFERS_READ, buffers, key=lambda b: b.ledger.changed_ns)
        recent.sort(key=lambda buffer: buffer.ledger.number)
        (traffic, heads), *raw = read_together(
            [self._totals, *(ledger for *_, ledger in places), *(b.ledger for b in recent)],
            frozenset(parts),
        )
        for pool, *_ in places:
            self.name_of(pool)  # which may rename a dead pool that comes before it
        pools = [
            (pool, _pool_reading(pool, self.name_of(pool), device, data))
            for (pool, device, _), data in zip(places, raw, strict=False)
        ]
        return Reading(
            start_ns=self._start_ns,
            time_ns=time.monotonic_ns(),
            pools=tuple(read for pool, read in pools if pool.shown_when_idle or not read.is_idle),
            buffers=tuple(map(_buffer_reading, recent, raw[len(places) :])),
            buffer_count=len(self._buffers) + self._closed_count,
            open_buffers=tuple(zip(Head, heads, strict=True)),
            traffic=Traffic.from_ledger(traffic),
            marks=tuple(self._marks),
        )

    def read_pool(self, pool: Pool, *parts: Part, named: bool = True) -> list[PoolReading]:
        name = self.name_of(pool) if named else pool.wanted_name
        ledgers = pool.ledgers.copy()
        raw = read_together(list(ledgers.values()), frozenset(parts))
        return [_pool_reading(pool, name, *pair) for pair in zip(ledgers, raw, strict=True)]


def _pool_reading(pool: Pool, name: str, device: str, raw: Any) -> PoolReading:
    counters, releasable_bytes, classes, keyed, stacks, timeline, (segments, blocks) = raw
    return PoolReading(
        number=pool.ledgers[device].number,
        name=name,
        device=device,
        detail=pool.detail,
        on_upstream=pool.on_upstream,
        note=pool.note,
        counters=Counters(**counters),
        releasable_bytes=releasable_bytes,
        size_classes=tuple(map(BucketRow._make, classes)),
        keyed_buckets=None if keyed is None else tuple(map(BucketRow._make, keyed)),
        stacks=tuple(map(StackRow._make, stacks)),
        timeline=Timeline(timeline),
        segments=tuple(map(SegmentRow._make, segments)),
        blocks=tuple(map(BlockRow._make, sorted(blocks))),
    )


def _buffer_reading(buffer: Buffer, raw: Any) -> BufferReading:
    nbytes, head, traffic, call, stack, changed_ns, closed_ns, timeline = raw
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
        timeline=Timeline(timeline),
    )


RECORDER = Recorder()


class Registration:
    """A pool is live in the recorder for as long as this object is."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        RECORDER.add_pool(pool)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            RECORDER.retire_pool(self._pool)
