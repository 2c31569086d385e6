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
    return read_pools([Place(PoolFacts("", "", "segments"), ledger)], ["timeline", "vitals"])[0]


class Layout(NamedTuple):
    size_classes: tuple[BucketRow, ...]
    pending_bytes: int
    releasable_bytes: int
    stranded_bytes: int | None
    largest_free_bytes: int | None

    @classmethod
    def of(cls, segments: PoolLedger, history: PoolLedger) -> "Layout":
        """Segments tell nothing of hits and misses, which stay as the history last had them."""
        now, nothing = read_alone(segments), dict.fromkeys(_HELD, 0)
        rows = {row.size_bytes: row._replace(**nothing) for row in read_alone(history).size_classes}
        for row in now.size_classes:
            held = {name: getattr(row, name) for name in _HELD}
            rows[row.size_bytes] = rows.get(row.size_bytes, row)._replace(**held)
        assert now.vitals is not None
        cache = now.releasable_bytes, now.vitals.stranded_bytes, now.vitals.largest_free_bytes
        return cls(tuple(sorted(rows.values())), now.counters.pending_bytes, *cache)


@dataclass(frozen=True, eq=False)
class Preview:
    """Brings a reading up to date. `counters` are those of `polls`, taken at one instant."""

    polls: PoolLedger | None
    counters: dict[str, int]
    lower_bounds: tuple[str, ...]
    layout: Layout | None

    def __call__(self, pool: PoolReading) -> PoolReading:
        if self.polls is not None:
            pool = self._with_polls(pool, self.polls)
        return pool if self.layout is None else _with_layout(pool, self.layout)

    def _with_polls(self, pool: PoolReading, polls: PoolLedger) -> PoolReading:
        new = {name: self.counters[name] for name in _LEVELS}
        new |= {peak: max(self.counters[peak], getattr(pool.counters, peak)) for peak in PEAKS}
        if self.counters["failure_ns"]:
            new |= {k: value for k, value in self.counters.items() if k.startswith("failure_")}
        timeline, vitals = pool.timeline, pool.vitals
        if timeline.data:
            timeline = Timeline(timeline.data + read_alone(polls).timeline.data)
        if vitals and (polled := read_alone(polls).vitals):
            vitals = vitals._replace(slots=vitals.slots + polled.slots)
        return replace(
            pool,
            counters=pool.counters._replace(**new),
            timeline=timeline,
            vitals=vitals,
            lower_bounds=self.lower_bounds,
            classes_lag=True,
            sampled_since_ns=pool.counters.changed_ns,
        )


def _with_layout(pool: PoolReading, layout: Layout) -> PoolReading:
    vitals = pool.vitals and pool.vitals._replace(
        stranded_bytes=layout.stranded_bytes, largest_free_bytes=layout.largest_free_bytes
    )
    return replace(
        pool,
        vitals=vitals,
        counters=pool.counters._replace(pending_bytes=layout.pending_bytes),
        size_classes=layout.size_classes,
        releasable_bytes=layout.releasable_bytes,
        classes_lag=True,
    )
