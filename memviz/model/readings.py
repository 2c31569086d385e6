"""What a reader gets from the recorder: immutable data from one instant."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from memviz.model.events import Call, Head
from memviz.model.evidence import Evidence
from memviz.model.keepers import Keeper
from memviz.model.labels import Layer
from memviz.model.traits import Traits, libraries, traits_of

Detail = Literal["counters", "blocks", "segments"]
"""With "counters", a pool gives only totals. With "blocks", it reserves just what is in use, and
has no segments to tell of."""

Part = Literal["buckets", "stacks", "timeline", "layout", "buffers", "evidence", "metric_counts"]
"""What a reading holds beyond the counters and size classes. "layout" grows with the blocks, and
"evidence" takes time that does."""

# Fields of a pool's summary, for PoolFacts to name.
PEAKS = ("peak_requested_bytes", "peak_in_use_bytes", "peak_reserved_bytes")
REQUESTED = ("requested_bytes", "peak_requested_bytes")
RESERVED = ("cached_bytes", "reserved_bytes", "peak_reserved_bytes")
COUNTS = ("allocations", "frees", "hits", "misses", "flushes", "failures")

UNTIMED_STEP_NS = 1_000_000
OPTIMIZER_STEP = "optimizer step"
"""The name of the marks that memviz makes by itself."""
EVALUATING, SAVING, TRAINING = "evaluation", "saving", "training"
"""The marks by which a callback tells what a job begins to do."""
PYTORCHS_STEP = "Optimizer.step#"
"""How the names of PyTorch's own annotations of a step begin."""


class Counters(NamedTuple):
    requested_bytes: int
    in_use_bytes: int
    reserved_bytes: int
    live_blocks: int
    pending_bytes: int
    """In blocks that wait for another stream. They are part of the cache."""
    unattributed_bytes: int
    """In use by a library's own count, but in no block that we saw."""
    unattributed_reserved_bytes: int
    unattributed_requested_bytes: int
    limit_bytes: int
    """0 if there is none that we know of."""
    plan_cache_bytes: int
    """The part of what is in use that cached FFT plans hold."""
    peak_requested_bytes: int
    peak_in_use_bytes: int
    peak_reserved_bytes: int
    unattributed_at_peak_bytes: int
    most_unattributed_bytes: int
    earlier_bytes: int
    """In live blocks that we saw allocated before the window."""
    earlier_unattributed_bytes: int
    unseen_bytes: int
    """How much the unattributed bytes have risen by within the window."""
    allocations: int
    frees: int
    hits: int
    misses: int
    flushes: int
    failures: int
    retries: int
    gaps: int
    forced_flushes: int
    """Flushes made to get room. Next come their bytes, their time and the last one's stack."""
    forced_bytes: int
    forced_ns: int
    forced_stack: int
    releasing_ns: int
    refilling_ns: int
    lost_events: int
    changed_ns: int
    failure_ns: int
    """The `failure_` fields describe the last request seen to fail. If none was, this is 0."""
    failure_stack: int
    failure_requested_bytes: int
    failure_device_free_bytes: int
    """Negative if unknown."""
    failure_in_use_bytes: int
    failure_reserved_bytes: int
    failure_is_rounded: int
    """If not 0, the size is that of the segment which the request needed."""
    failure_label: int


class BucketRow(NamedTuple):
    size_bytes: int | None
    """None for `other`."""
    in_use_blocks: int
    requested_bytes: int
    in_use_bytes: int
    cached_blocks: int
    cached_bytes: int
    hits: int
    misses: int
    earlier_hits: int
    earlier_misses: int


class StackRow(NamedTuple):
    stack: int
    blocks: int
    in_use_bytes: int
    at_peak_bytes: int
    allocations: int
    allocated_bytes: int


class LabelRow(NamedTuple):
    label: int
    blocks: int
    in_use_bytes: int
    requested_bytes: int
    at_peak_bytes: int
    requested_at_peak_bytes: int


class SegmentRow(NamedTuple):
    address: int
    size_bytes: int
    stream: int


class BlockRow(NamedTuple):
    address: int
    size_bytes: int
    requested_bytes: int
    stream: int
    time_ns: int
    stack: int
    pending: bool
    label: int = 0


@dataclass(frozen=True)
class Timeline:
    """Intervals that had events. Each keeps the low, high and last value of two series, and tags.

    A pool's series are in use and reserved, and its tag is 1 for a failure. A buffer's first
    series is its head. Its tags are `1 << head` for each head entered, 16 for a copy to the host
    and 32 for one to the device.
    """

    data: bytes

    def _column(self, index: int) -> list[int]:
        return memoryview(self.data).cast("q")[index::9].tolist()

    def first_ns(self) -> list[int]:
        return self._column(0)

    def last_ns(self) -> list[int]:
        return self._column(1)

    def tags(self) -> list[int]:
        return self._column(2)

    def low(self, series: int) -> list[int]:
        return self._column(3 + series)

    def high(self, series: int) -> list[int]:
        return self._column(5 + series)

    def last(self, series: int) -> list[int]:
        return self._column(7 + series)


class MetricCounts(NamedTuple):
    """What only a live pool has, for its metrics."""

    slots: list[tuple[int, int, int, int]]
    """For each recent second with events: its end, the least and most in use, the most reserved."""
    sizes: list[int]
    """The requests in each size class."""
    requested_bytes: float
    reserves: int
    releases: int
    calls_are_told: bool
    """Whether `reserves` and `releases` are the library's own counts."""
    stranded_bytes: int | None
    largest_free_bytes: int | None
    role_bytes: tuple[int, ...]
    """In the order of `Role`, without the blocks that have no label. Empty if none has one."""


@dataclass(frozen=True)
class PoolFacts:
    """What there is to know of one pool on one device, apart from its events."""

    name: str
    device: str
    detail: Detail
    on_upstream: bool = False
    """Its segments are another pool's blocks."""
    shown_when_idle: bool = True
    notes: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    """This and the next two name fields of its `PoolSummary`."""
    estimates: tuple[str, ...] = ()
    lower_bounds: tuple[str, ...] = ()
    settings: str | None = None
    """Its settings as the library reports them, in JSON."""
    polled: bool = False
    """Its totals and counts come from the library's counters, so some blocks may be missing."""
    resident: bool = True
    """If not, as with managed memory, what it reserves need not be on its device."""
    capacity_bytes: int | None = None
    """Only for a host device. A GPU's capacity is in its `Gpu`."""
    host_number: int = 0
    """Tells apart host devices, which all have one name."""
    is_replaced: bool = False
    """It is dead and empty, and a later pool was given its name, as when a cell runs again."""

    @property
    def traits(self) -> Traits:
        """One of memviz's own pools may have any name but a library's."""
        is_own = (self.settings or "").startswith('{"allocator"') and self.name not in libraries()
        return Traits() if is_own else traits_of(self.name)


@dataclass(frozen=True, kw_only=True)
class PoolReading(PoolFacts):
    number: int
    counters: Counters
    releasable_bytes: int
    private_bytes: int
    """Reserved for CUDA graphs and `MemPool`s."""
    size_classes: tuple[BucketRow, ...]
    keyed_buckets: tuple[BucketRow, ...] | None
    stacks: tuple[StackRow, ...]
    labels: tuple[LabelRow, ...]
    """Filled only if the reading has the part "stacks"."""
    timeline: Timeline
    segments: tuple[SegmentRow, ...]
    blocks: tuple[BlockRow, ...]
    evidence: Evidence | None = None
    metric_counts: MetricCounts | None = None
    is_cut_short: bool = field(default=False, compare=False)
    """Its file ends before its run did."""

    @property
    def requested_bytes(self) -> int | None:
        """Unknown while some of the bytes in use are in blocks that we did not see."""
        unseen = self.counters.unattributed_bytes and not self.polled
        return None if unseen else self.counters.requested_bytes

    @property
    def cached_bytes(self) -> int:
        return self.counters.reserved_bytes - self.counters.in_use_bytes

    @property
    def knows_hits(self) -> bool:
        return "hits" not in self.unknown and (self.detail != "blocks" or self.counters.misses > 0)

    @property
    def is_idle(self) -> bool:
        counters = self.counters
        return not (counters.peak_reserved_bytes or counters.allocations or counters.failures)


class Copies(NamedTuple):
    copies: int
    copied_bytes: int
    time_ns: int


@dataclass(frozen=True)
class Traffic:
    transitions: tuple[tuple[Head, Head, int], ...]
    """(from, to, how often) for each edge taken."""
    to_host: Copies
    to_device: Copies

    @classmethod
    def from_ledger(cls, raw: dict[str, Any]) -> Self:
        edges = tuple(
            (Head(before), Head(after), count)
            for before, row in enumerate(raw["transitions"])
            for after, count in enumerate(row)
            if count
        )
        to_host, to_device = map(Copies, raw["copies"], raw["copied_bytes"], raw["copy_ns"])
        return cls(edges, to_host, to_device)


class Bounces(NamedTuple):
    """Uploads that one line's `mutable_cpu_data()` brought about."""

    after_lending: int
    unchanged: int
    """Uploads that a checksum showed to have nothing new. `wasted_ns` is their time."""
    wasted_ns: int
    changed: int
    host_stack: int
    upload_stack: int


@dataclass(frozen=True)
class BufferReading:
    number: int
    name: str
    device: str
    nbytes: int
    head: Head
    traffic: Traffic
    last_call: Call | None
    last_stack: int
    changed_ns: int
    closed_ns: int | None
    bounces: Bounces
    timeline: Timeline


class Mark(NamedTuple):
    time_ns: int
    name: str


class Cell(NamedTuple):
    """One run of a notebook's cell."""

    number: int
    start_ns: int
    end_ns: int | None


class Gpu(NamedTuple):
    """What the driver says of a device that the process uses. None means unknown."""

    device: str
    uuid: str
    capacity_bytes: int
    free_bytes: int
    process_bytes: int | None
    outside_bytes: int | None
    """`process_bytes` less what the pools reserved at that moment."""
    mig_parent: tuple[str, str] | None = None
    """Under MIG, the whole GPU's UUID and the number of this instance on it. No file has it."""


@dataclass(frozen=True)
class Remarks:
    """What a reader should know of a run as a whole."""

    notes: tuple[str, ...] = ()
    cut_short: bool = False
    timed: bool = True
    """If not, its events are in order but their times are made up, UNTIMED_STEP_NS apart."""
    ends_at_exit: bool = False
    """Its program has ended, and freed its own variables in doing so."""
    keepers: tuple[Keeper, ...] = ()
    """What a job's searches for the variables behind a failure or a leak have found."""


@dataclass(frozen=True)
class Reading:
    start_ns: int
    time_ns: int
    pools: tuple[PoolReading, ...]
    buffers: tuple[BufferReading, ...]
    """The most recently active ones, oldest first."""
    buffer_count: int
    open_buffers: tuple[tuple[Head, int], ...]
    traffic: Traffic
    marks: tuple[Mark, ...]
    remarks: Remarks
    gpus: tuple[Gpu, ...]
    layers: Mapping[int, Layer] = field(default_factory=dict, compare=False)
    """By their numbers. A live run adds to them."""

    def gpu_of(self, pool: PoolFacts) -> Gpu | None:
        return next((gpu for gpu in self.gpus if gpu.device == pool.device), None)
