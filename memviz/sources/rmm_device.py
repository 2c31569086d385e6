"""RMM on one device: a statistics adaptor of ours over each resource that has been current."""

import sys
import time
from collections.abc import Callable
from typing import Any

from memviz.core.events import Tally
from memviz.core.readings import RESERVED
from memviz.core.recorder import RECORDER, Pool
from memviz.sources.polling import Level, Meter, Poll, set_value
from memviz.sources.rmm_resources import Shape, chain, limit_of, most_counted

_pool = Pool("rmm", "counters", library="rmm", is_default=True, shown_when_idle=False)
RECORDER.add_pool(_pool)

_UNKNOWN = ("hits", "misses", "flushes", "retries")


class Cover:
    """Buffers are freed through the adaptor that made them, and in older RMM they don't own it.
    So it is kept for as long as it has a live block or anyone else has the resource."""

    def __init__(self, mr: Any, resource: Any, on_failure: Callable[[int], bool]) -> None:
        self.resource = resource
        self.top = mr.StatisticsResourceAdaptor(
            mr.FailureCallbackResourceAdaptor(resource, on_failure)
        )
        self.shape = Shape.of(resource)

    @property
    def is_idle(self) -> bool:
        return bool(self.top.allocation_counts.current_count <= 0)

    @property
    def is_forsaken(self) -> bool:
        ours = 3 + (self.shape.pool is self.resource)  # with the adaptor's, and the argument
        return self.is_idle and sys.getrefcount(self.resource) <= ours


class Device:
    """One thread at a time may call it."""

    def __init__(self, index: int, on_failure: Callable[[int], bool]) -> None:
        self._name, self._on_failure = f"cuda:{index}", on_failure
        self.ledger = _pool.ledger_on(self._name)
        self.covers: list[Cover] = []
        self.current: Cover | None = None
        self._meter: Meter | None = None
        self._gone_bytes = self._gone_blocks = 0
        self._seen_bytes: dict[Cover, int] = {}
        self.doubt: str | None = None

    def cover(self, mr: Any, resource: Any) -> Cover | None:
        """None if requests to it pass an adaptor of ours already."""
        links = list(chain(resource))
        if any(cover.top is link for cover in self.covers for link in links):
            return None
        known = next((cover for cover in self.covers if cover.resource is resource), None)
        if known is None:
            self.covers.append(known := Cover(mr, resource, self._on_failure))
        return known

    def drop_covers(self, *, all_idle: bool = False) -> None:
        for cover in self.covers.copy():
            if cover is not self.current and (cover.is_idle if all_idle else cover.is_forsaken):
                counts = cover.top.allocation_counts
                self._gone_bytes += counts.total_bytes
                self._gone_blocks += counts.total_count
                self.covers.remove(cover)

    def begin(self, new_window: bool) -> None:
        self._meter = Meter(self._read(), None if new_window else self.ledger.counters)
        self.poll()

    def end(self) -> None:
        self._meter = None

    def poll(self) -> None:
        if (meter := self._meter) is None:
            return
        meter.take(self._read())
        shapes = [cover.shape for cover in self._holding()]
        tells = all(shape.is_direct or shape.pool is not None for shape in shapes)
        bounds = meter.lower_bounds(self.ledger.counters)
        if self.doubt:
            bounds = (
                "requested_bytes",
                "in_use_bytes",
                "peak_requested_bytes",
                "peak_in_use_bytes",
            )
        _pool.facts[self._name] = {
            "polled": True,
            "unknown": _UNKNOWN if tells else (*_UNKNOWN, *RESERVED),
            "lower_bounds": bounds,
            "resident": all(shape.resident for shape in shapes),
            "notes": (self.doubt,) if self.doubt else (),
        }
        meter.write(self.ledger)
        set_value(self.ledger, Tally.LIMIT, limit_of(self.current.resource) if self.current else 0)

    def fail(self, requested: int, stack: int) -> None:
        if self._meter is not None:
            self.poll()
            self.ledger.failure(time.monotonic_ns(), min(requested, 2**63 - 1), 0, stack)

    def _holding(self) -> list[Cover]:
        return [c for c in self.covers if c is self.current or c.shape.pool or not c.is_idle]

    def _read(self) -> Poll:
        counts = {cover: cover.top.allocation_counts for cover in self.covers}
        live = {cover: max(count.current_bytes, 0) for cover, count in counts.items()}
        theirs = max((most_counted(cover.resource) for cover in self.covers), default=0)
        in_use = max(sum(live.values()), theirs)
        gained = self._gone_bytes + sum(count.total_bytes for count in counts.values())
        blocks = self._gone_blocks + sum(count.total_count for count in counts.values())
        frees = blocks - sum(count.current_count for count in counts.values())
        level = Level(in_use, self._peak(counts, in_use), gained)

        pools = {id(c.shape.pool): c.shape.pool for c in self.covers if c.shape.pool is not None}
        if not pools:
            return Poll(level, level, level, {"allocations": blocks, "frees": frees})
        beside = sum(live[cover] for cover in self.covers if cover.shape.pool is None)
        held = max(sum(pool.pool_size() for pool in pools.values()) + beside, in_use)
        # A pool never shrinks, and is read before it is replaced.
        return Poll(level, level, Level(held, held), {"allocations": blocks, "frees": frees})

    def _peak(self, counts: dict[Cover, Any], in_use: int) -> int | None:
        """Adaptors peak at different times, so their sum is known only while the rest stand."""
        now = {cover: count.current_bytes for cover, count in counts.items()}
        before, self._seen_bytes = self._seen_bytes, {c: n for c, n in now.items() if n}
        if self.current is None or any(
            now[cover] != before.get(cover, 0) for cover in counts if cover is not self.current
        ):
            return None
        count = counts[self.current]
        return int(count.peak_bytes + in_use - max(count.current_bytes, 0))
