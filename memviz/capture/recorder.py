"""The process's one recorder: which pools and buffers there are, and who has a window on them."""

import itertools
import sys
import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

from memviz.capture._native import current_stack
from memviz.capture.sites import source_of, stack_of
from memviz.ledger._native import BufferLedger, HeadTotals, History, PoolLedger
from memviz.ledger.ledger_set import MAX_RETIRED, Buffer, Names, Place, read_pools
from memviz.model.labels import Layer
from memviz.model.readings import Detail, Mark, Part, PoolFacts, PoolReading
from memviz.model.traits import libraries

HISTORY_EVENTS = 1_000_000
MAX_NAMES = 4096
MAX_LAYERS = 200_000


@dataclass(eq=False)
class Pool:
    """A pool as the recorder knows it, with a ledger for each device."""

    wanted_name: str
    detail: Detail = "segments"
    library: str | None = None
    """The one that it is watched with. None for memviz's own pools."""
    is_default: bool = False
    """It is its library's main pool, and always has the library's name."""
    on_upstream: bool = False
    shown_when_idle: bool = True
    note: str | None = None
    ledgers: dict[str, PoolLedger] = field(default_factory=dict)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each device, the fields of PoolFacts that differ from the above."""
    name: str | None = None
    is_dead: bool = False
    is_replaced: bool = False
    """A later pool has asked for its name."""

    def places(self, name: str) -> list[Place]:
        facts: dict[str, Any] = {
            "detail": self.detail,
            "on_upstream": self.on_upstream,
            "shown_when_idle": self.shown_when_idle,
            "notes": (self.note,) if self.note else (),
            "is_replaced": self.is_dead and self.is_replaced,
        }
        return [
            Place(PoolFacts(name, device, **facts | self.facts.get(device, {})), ledger)
            for device, ledger in self.ledgers.copy().items()
        ]

    def ledger_on(self, device: str) -> PoolLedger:
        if device not in self.ledgers:
            ledger = PoolLedger(RECORDER.history, has_segments=self.detail != "blocks")
            ledger.begin_window(RECORDER.last_start_ns)
            self.ledgers.setdefault(device, ledger)
        return self.ledgers[device]


class Observer(Protocol):
    """What the recorder asks of each open window."""

    history_events: int
    libraries: Collection[str]

    def add_buffer(self, buffer: Buffer) -> None: ...
    def close_buffer(self, buffer: Buffer) -> None: ...
    def keep_mark(self, mark: Mark) -> None: ...


class Recorder:
    """Finalisers call in here on any thread, so it takes no lock: each step is one dict call."""

    def __init__(self) -> None:
        self.history, self.last_start_ns = History(HISTORY_EVENTS), time.monotonic_ns()
        self.windows: tuple[Observer, ...] = ()
        self.buffers: dict[int, Buffer] = {}
        self._layer_numbers: dict[Layer, int] = {}
        self.layers: dict[int, Layer] = {}
        self._totals = HeadTotals()
        self._pools: dict[Pool, None] = {}
        self._names: dict[str, Pool] = {}
        self._retired_pools: deque[Pool] = deque()
        self._buffer_names: deque[tuple[int, tuple[str, str]]] = deque(maxlen=MAX_NAMES)
        self._mark_names: deque[tuple[int, str]] = deque(maxlen=2 * MAX_NAMES)
        self._mark_numbers: dict[str, int] = {}
        self._counter = itertools.count(1)

    @property
    def revision(self) -> object:
        """Changes whenever a ledger does."""
        return self.history.cursor, len(self._pools), len(self.buffers)

    def add_window(self, window: Observer) -> None:
        self.history.resize(max(each.history_events for each in (*self.windows, window)))
        self.windows, self.last_start_ns = (*self.windows, window), time.monotonic_ns()

    def remove_window(self, window: Observer) -> None:
        self.windows = tuple(each for each in self.windows if each is not window)
        if self.windows:
            self.history.resize(max(each.history_events for each in self.windows))
        while self._retired_pools and not self.windows:
            self._drop(self._retired_pools.popleft())

    def add_pool(self, pool: Pool) -> None:
        for other in self._pools.copy():
            other.is_replaced |= other.wanted_name == pool.wanted_name
        self._pools[pool] = None

    def retire_pool(self, pool: Pool) -> None:
        """Drops a dead pool, unless an open window has something to tell about it."""
        counters = [reading.counters for reading in self.read_pool(pool, named=False)]
        if not (self.windows and any(c.allocations or c.failures for c in counters)):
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
        if pool.is_default:
            return pool.wanted_name
        suffixed = (f"{pool.wanted_name}-{number}" for number in itertools.count(2))
        return next(
            name
            for name in itertools.chain([pool.wanted_name], suffixed)
            if name not in libraries() and self._names.setdefault(name, pool) is pool
        )

    def add_buffer(self, name: str | None, device: str, nbytes: int) -> Buffer:
        ledger = BufferLedger(self.history, self._totals)
        buffer = Buffer(name or f"buffer-{ledger.number}", device, ledger)
        self._buffer_names.append((ledger.number, (buffer.name, device)))
        self.buffers[ledger.number] = buffer
        for window in self.windows:  # first, or a checkpoint could miss an open buffer
            window.add_buffer(buffer)
        ledger.open(nbytes)
        return buffer

    def close_buffer(self, buffer: Buffer) -> None:
        buffer.ledger.close()
        self.buffers.pop(buffer.ledger.number, None)
        for window in self.windows:
            window.close_buffer(buffer)

    def mark(self, name: str) -> None:
        stack, number = current_stack(), self._mark_numbers.get(name)
        if number is None:
            if len(self._mark_numbers) >= MAX_NAMES:
                self._mark_numbers.clear()
            number = next(self._counter)
            self._mark_names.append((number, name))
            self._mark_numbers[name] = number
        mark = Mark(time.monotonic_ns(), name)
        for window in self.windows:
            window.keep_mark(mark)
        self.history.mark(mark.time_ns, number, stack)

    def number_layer(self, layer: Layer) -> int:
        """Past a bound it gives 0, which is no layer."""
        if layer not in self._layer_numbers and len(self.layers) < MAX_LAYERS:
            self.layers[len(self.layers) + 1] = layer
            self._layer_numbers[layer] = len(self.layers)
        return self._layer_numbers.get(layer, 0)

    def pools(self, libraries: Collection[str]) -> list[Pool]:
        """All of memviz's own pools, and those of the given libraries."""
        return [p for p in self._pools.copy() if p.library is None or p.library in libraries]

    def places(self, pools: Collection[Pool]) -> list[Place]:
        for pool in pools:
            self.name_of(pool)  # which may rename a dead pool that comes before it
        return [
            place
            for pool in pools
            for place in sorted(pool.places(self.name_of(pool)), key=lambda p: p.facts.device)
        ]

    def read_pool(self, pool: Pool, *parts: Part, named: bool = True) -> list[PoolReading]:
        return read_pools(pool.places(self.name_of(pool) if named else pool.wanted_name), parts)

    def names(self) -> Names:
        """What the numbers in recent events stand for."""
        buffers = {number: (b.name, b.device) for number, b in self.buffers.copy().items()}
        places = self.places(self._pools.copy())
        return Names(
            stack=stack_of,
            pools={p.ledger.number: (p.facts.name, p.facts.device) for p in places},
            buffers=dict(self._buffer_names.copy()) | buffers,
            marks=dict(self._mark_names.copy()),
            layers=self.layers,
            source=source_of,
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
