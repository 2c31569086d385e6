"""The polls of a PyTorch device since its history was last pulled."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from memviz.ledger._native import PoolLedger
from memviz.ledger.ledger_set import Place, read_pools
from memviz.model.events import COUNTED
from memviz.model.readings import PEAKS, BucketRow, PoolFacts, PoolReading, Timeline

_LEVELS = ("requested_bytes", "in_use_bytes", "reserved_bytes", "changed_ns", *COUNTED)
_HELD = ("in_use_blocks", "requested_bytes", "in_use_bytes", "cached_blocks", "cached_bytes")


def read_alone(ledger: PoolLedger) -> PoolReading:
    return read_pools(
        [Place(PoolFacts("", "", "segments"), ledger)], ["timeline", "metric_counts"]
    )[0]


class SegmentState(NamedTuple):
    size_classes: tuple[BucketRow, ...]
    pending_bytes: int
    releasable_bytes: int
    stranded_bytes: int | None
    largest_free_bytes: int | None

    @classmethod
    def of(cls, segments: PoolLedger, history: PoolLedger) -> "SegmentState":
        """Segments tell nothing of hits and misses, which stay as the history last had them."""
        now, nothing = read_alone(segments), dict.fromkeys(_HELD, 0)
        rows = {row.size_bytes: row._replace(**nothing) for row in read_alone(history).size_classes}
        for row in now.size_classes:
            held = {name: getattr(row, name) for name in _HELD}
            rows[row.size_bytes] = rows.get(row.size_bytes, row)._replace(**held)
        assert now.metric_counts is not None
        cache = (
            now.releasable_bytes,
            now.metric_counts.stranded_bytes,
            now.metric_counts.largest_free_bytes,
        )
        return cls(tuple(sorted(rows.values())), now.counters.pending_bytes, *cache)


@dataclass(frozen=True, eq=False)
class PollPreview:
    """Brings a reading up to date. `counters` are those of `polls`, taken at one instant."""

    polls: PoolLedger | None
    counters: dict[str, int]
    lower_bounds: tuple[str, ...]
    layout: SegmentState | None

    def __call__(self, pool: PoolReading) -> PoolReading:
        if self.polls is not None:
            pool = self._with_polls(pool, self.polls)
        return pool if self.layout is None else _with_layout(pool, self.layout)

    def _with_polls(self, pool: PoolReading, polls: PoolLedger) -> PoolReading:
        new = {name: self.counters[name] for name in _LEVELS}
        new |= {peak: max(self.counters[peak], getattr(pool.counters, peak)) for peak in PEAKS}
        if self.counters["failure_ns"]:
            new |= {k: value for k, value in self.counters.items() if k.startswith("failure_")}
        timeline, metric_counts = pool.timeline, pool.metric_counts
        if timeline.data:
            timeline = Timeline(timeline.data + read_alone(polls).timeline.data)
        if metric_counts and (polled := read_alone(polls).metric_counts):
            metric_counts = metric_counts._replace(slots=metric_counts.slots + polled.slots)
        return replace(
            pool,
            counters=pool.counters._replace(**new),
            timeline=timeline,
            metric_counts=metric_counts,
            lower_bounds=self.lower_bounds,
            classes_lag=True,
            sampled_since_ns=pool.counters.changed_ns,
        )


def _with_layout(pool: PoolReading, layout: SegmentState) -> PoolReading:
    metric_counts = pool.metric_counts and pool.metric_counts._replace(
        stranded_bytes=layout.stranded_bytes, largest_free_bytes=layout.largest_free_bytes
    )
    return replace(
        pool,
        metric_counts=metric_counts,
        counters=pool.counters._replace(pending_bytes=layout.pending_bytes),
        size_classes=layout.size_classes,
        releasable_bytes=layout.releasable_bytes,
        classes_lag=True,
    )
