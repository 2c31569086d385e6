"""RMM on one device: the sum of our adaptors over each resource that has been current."""

import sys
import time
from collections.abc import Callable
from typing import Any

from memviz.capture.polling import Level, Meter, Poll, set_value
from memviz.capture.recorder import RECORDER, Pool
from memviz.libraries.rmm.covers import Counts, Cover
from memviz.libraries.rmm.resources import Shape, chain, limit_of, most_counted
from memviz.model.events import Tally
from memviz.model.readings import PEAKS, RESERVED

_pool = Pool("rmm", "counters", library="rmm", is_default=True, shown_when_idle=False)
RECORDER.add_pool(_pool)

_UNKNOWN = ("hits", "misses", "flushes", "retries")
_IN_USE = ("requested_bytes", "in_use_bytes", *PEAKS[:2])


class RmmDevice:
    """One thread at a time may call it."""

    def __init__(self, index: int, on_failure: Callable[[int], bool]) -> None:
        self._name, self._on_failure = f"cuda:{index}", on_failure
        self.ledger = _pool.ledger_on(self._name)
        self.covers: list[Cover] = []
        self.current: Cover | None = None
        self.doubts: dict[str, None] = {}
        """Reasons why some requests may not have been counted."""
        self._meter: Meter | None = None
        self._gone = Counts()
        self._seen: dict[Cover, tuple[Counts, int]] = {}

    def cover(self, resource: Any) -> Any:
        """The adaptor to install. None if requests to the resource pass one of ours already."""
        self.current = None
        ours = {id(adaptor): cover for cover in self.covers if (adaptor := cover.adaptor())}
        if id(resource) in ours:
            self.current = ours[id(resource)]
        elif not any(id(link) in ours for link in chain(resource)):
            self.current = next((c for c in self.covers if c.resource() is resource), None)
            if self.current is None:
                self.current = Cover(sys.modules["rmm"], resource, self._on_failure)
                self.covers.append(self.current)
        return None if self.current is None else self.current.hold()

    def let_go(self, *, afresh: bool = False) -> None:
        for cover in self.covers:
            if cover is not self.current:
                cover.let_go(afresh=afresh)

    def write_off(self) -> None:
        """Blocks that no buffer owns may have been freed while there was no watch."""
        self._read()
        unowned = [cover.read()[0] for cover in self.covers if not cover.has_buffers]
        self._gone = self._gone._replace(
            live_bytes=-sum(counts.live_bytes for counts in unowned),
            live_blocks=-sum(counts.live_blocks for counts in unowned),
        )

    def begin(self) -> None:
        self._meter = Meter(self._read())
        self.poll()

    def end(self) -> None:
        self._meter = None

    def poll(self) -> None:
        if (meter := self._meter) is None:
            return
        meter.take(self._read())
        shapes = self._shapes().values()
        tells = all(shape.is_direct or shape.pool is not None for shape in shapes)
        bounds = meter.lower_bounds(self.ledger.counters)
        if self.doubts:
            pooled = all(shape.pool is not None for shape in shapes)
            bounds = _IN_USE if pooled else (*_IN_USE, "reserved_bytes", "peak_reserved_bytes")
        _pool.facts[self._name] = {
            "polled": True,
            "unknown": _UNKNOWN if tells else (*_UNKNOWN, *RESERVED),
            "lower_bounds": bounds,
            "resident": all(shape.resident for shape in shapes),
            "notes": tuple(self.doubts),
        }
        meter.write(self.ledger)
        limit = limit_of(self.current.resource()) if self.current else 0
        set_value(self.ledger, Tally.LIMIT, limit)

    def fail(self, requested: int, stack: int) -> None:
        if self._meter is not None:
            self.poll()
            self.ledger.failure(time.monotonic_ns(), min(requested, 2**63 - 1), 0, stack)

    def _shapes(self) -> dict[Cover, Shape]:
        """The shape of each resource that may hold memory."""
        shapes = {c: Shape.of(r) for c in self.covers if (r := c.resource()) is not None}
        return {
            cover: shape
            for cover, shape in shapes.items()
            if cover is self.current or shape.pool is not None or cover.read()[0].live_blocks > 0
        }

    def _read(self) -> Poll:
        dead = [cover for cover in self.covers if cover.adaptor() is None]
        before, self._seen = self._seen, {cover: cover.read() for cover in self.covers}
        total = self._gone
        for counts, _ in self._seen.values():
            total = total.plus(counts)
        theirs = max((most_counted(cover.resource()) for cover in self.covers), default=0)
        in_use = max(total.live_bytes, theirs)
        level = self._level(in_use, total.total_bytes, before)
        for cover in dead:
            self._gone = self._gone.plus(self._seen.pop(cover)[0])
            self.covers.remove(cover)
        counted = {
            "allocations": total.total_blocks,
            "frees": total.total_blocks - total.live_blocks,
        }

        shapes = self._shapes()
        pools = {id(shape.pool): shape.pool for shape in shapes.values() if shape.pool is not None}
        if not pools:
            return Poll(level, level, level, counted)
        beside = sum(c.read()[0].live_bytes for c, shape in shapes.items() if shape.pool is None)
        held = max(sum(pool.pool_size() for pool in pools.values()) + max(beside, 0), in_use)
        # A pool never shrinks, and is read before it is replaced.
        return Poll(level, level, Level(held, held, None, True), counted)

    def _level(self, in_use: int, gained: int, before: dict[Cover, tuple[Counts, int]]) -> Level:
        """Adaptors peak at different times, so the peak is known only if just one has changed."""
        unused = (Counts(), 0)
        moved = [cover for cover, now in self._seen.items() if now != before.get(cover, unused)]
        if len(moved) != 1:
            return Level(in_use, None if moved else in_use, gained, False)
        (counts, peak), (_, peak_before) = self._seen[moved[0]], before.get(moved[0], unused)
        return Level(in_use, peak + in_use - counts.live_bytes, gained, peak > peak_before)
