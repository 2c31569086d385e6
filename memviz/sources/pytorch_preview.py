"""The polls of a PyTorch device since its history was last pulled."""

from dataclasses import dataclass, replace

from memviz.core._ledger import PoolLedger
from memviz.core.accounts import Place, read_pools
from memviz.core.readings import PEAKS, PoolFacts, PoolReading, Timeline
from memviz.sources.polling import COUNTED

_LEVELS = ("requested_bytes", "in_use_bytes", "reserved_bytes", "changed_ns", *COUNTED)
_HELD = ("in_use_blocks", "requested_bytes", "in_use_bytes", "cached_blocks", "cached_bytes")


def read_scratch(ledger: PoolLedger) -> PoolReading:
    return read_pools([Place(PoolFacts("", "", "segments"), ledger)], ["timeline"])[0]


@dataclass(frozen=True, eq=False)
class Preview:
    """Brings a reading up to date. `counters` are those of `polls`, taken at one instant."""

    polls: PoolLedger | None
    counters: dict[str, int]
    lower_bounds: tuple[str, ...]
    layout: PoolReading | None
    """From the segments alone."""

    def __call__(self, pool: PoolReading) -> PoolReading:
        if self.polls is not None:
            pool = self._with_polls(pool, self.polls)
        return pool if self.layout is None else _with_layout(pool, self.layout)

    def _with_polls(self, pool: PoolReading, polls: PoolLedger) -> PoolReading:
        new = {name: self.counters[name] for name in _LEVELS}
        new |= {peak: max(self.counters[peak], getattr(pool.counters, peak)) for peak in PEAKS}
        if self.counters["failure_ns"]:
            new |= {k: value for k, value in self.counters.items() if k.startswith("failure_")}
        timeline = pool.timeline
        if timeline.data:
            timeline = Timeline(timeline.data + read_scratch(polls).timeline.data)
        return replace(
            pool,
            counters=pool.counters._replace(**new),
            timeline=timeline,
            lower_bounds=self.lower_bounds,
            classes_lag=True,
        )


def _with_layout(pool: PoolReading, layout: PoolReading) -> PoolReading:
    """Segments tell nothing of hits and misses, which stay as the history last had them."""
    rows = {row.size_bytes: row._replace(**dict.fromkeys(_HELD, 0)) for row in pool.size_classes}
    for row in layout.size_classes:
        held = {name: getattr(row, name) for name in _HELD}
        rows[row.size_bytes] = rows.get(row.size_bytes, row)._replace(**held)
    return replace(
        pool,
        counters=pool.counters._replace(pending_bytes=layout.counters.pending_bytes),
        size_classes=tuple(sorted(rows.values())),
        releasable_bytes=layout.releasable_bytes,
        classes_lag=True,
    )
