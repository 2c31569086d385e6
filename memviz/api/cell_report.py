"""What one cell did to each pool."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

from memviz.capture.sites import site_of
from memviz.history.series import RunSeries, Sites
from memviz.model.readings import Counters, PoolReading
from memviz.model.sites import Site, shorten
from memviz.model.tables import Table, Tabular
from memviz.model.units import format_bytes, format_change, format_count, format_duration

if TYPE_CHECKING:
    from memviz.api.watch import Watch

MAX_LINES, COLUMNS = 5, 8


@dataclass(frozen=True)
class Line:
    site: Site
    at_peak_bytes: int
    """More than before the cell, at the cell's peak."""
    net_bytes: int


@dataclass(frozen=True)
class PoolChange:
    name: str
    device: str
    before_bytes: int
    peak_bytes: int
    is_lower_bound: bool
    net_bytes: int
    reserved_bytes: int | None
    allocations: int | None
    lines: tuple[Line, ...]

    @property
    def peak(self) -> str:
        rise = format_change(self.peak_bytes - self.before_bytes)
        return f"{'≥ ' * self.is_lower_bound}{format_bytes(self.peak_bytes)} ({rise})"


@dataclass(frozen=True, repr=False)
class CellReport(Tabular):
    duration_ns: int
    pools: tuple[PoolChange, ...]
    """Those that the cell used, by how far their peaks rose."""

    def in_one_line(self) -> str:
        def told(pool: PoolChange) -> str:
            top = f", most from {shorten(pool.lines[0].site.label)}" if pool.lines else ""
            net = format_change(pool.net_bytes)
            return f"{pool.name} on {pool.device} peak {pool.peak}, net {net}{top}"

        return f"memviz: {'; '.join(map(told, self.pools[:3]))}"

    def _tables(self) -> list[Table]:
        title = f"memviz: this cell, in {format_duration(self.duration_ns)}"
        if not self.pools:
            return [Table(title, (), (), ["It allocated and freed nothing in the pools watched."])]
        rows = [
            [
                p.name,
                p.device,
                p.peak,
                format_change(p.net_bytes),
                format_bytes(p.reserved_bytes),
                format_count(p.allocations),
            ]
            for p in self.pools
        ]
        columns = ["pool", "device", ">peak in use", ">net change", ">reserved", ">allocations"]
        lines = [
            [
                shorten(line.site.label),
                pool.name,
                format_change(line.at_peak_bytes),
                format_change(line.net_bytes),
                (line.site.code or "")[:60],
            ]
            for pool in self.pools
            for line in pool.lines
        ]
        top = Table("Top lines", ["line", "pool", ">at the peak", ">net change", "code"], lines)
        return [Table(title, columns, rows), *[top] * bool(lines)]


class CellMeter:
    """Measures a cell from its creation until `report()`, without resetting the watch's peaks."""

    def __init__(self, watch: "Watch") -> None:
        self.watch, self._start_ns = watch, time.monotonic_ns()
        self._before = {pool.number: pool for pool in watch.data.read("stacks").pools}
        self._run_series = RunSeries(
            Sites(site_of), COLUMNS, watch.data.history().cursor, self._start_ns
        )

    def report(self) -> CellReport:
        now_ns, after = time.monotonic_ns(), self.watch.data.read("stacks").pools
        ledgers = [place.ledger for place in self.watch.data.places()]
        self._run_series.follow(self.watch.data.history(), ledgers, now_ns)
        changes = filter(None, map(self._change, after))
        ranked = sorted(changes, key=lambda pool: pool.before_bytes - pool.peak_bytes)
        return CellReport(now_ns - self._start_ns, tuple(ranked))

    def _change(self, pool: PoolReading) -> PoolChange | None:
        before, now = self._before.get(pool.number), pool.counters
        was = before.counters if before else Counters._make([0] * len(now))
        allocations, net = now.allocations - was.allocations, now.in_use_bytes - was.in_use_bytes
        site_series = self._run_series.by_pool.get(pool.number)
        if site_series is None or not (allocations or net):
            return None
        sites = self._run_series.sites

        def by_slot(reading: PoolReading | None, field: str) -> Counter[int]:
            totals: Counter[int] = Counter()
            for row in reading.stacks if reading else ():
                totals[sites.slot_of(row.stack)] += getattr(row, field)
            return totals

        # A new peak of the whole watch is known exactly, however few of the events are kept.
        if now.peak_in_use_bytes > was.peak_in_use_bytes:
            peak, at_peak = now.peak_in_use_bytes, by_slot(pool, "at_peak_bytes")
            is_lower_bound = "peak_in_use_bytes" in pool.lower_bounds
        else:
            peak = site_series.highest()[0]
            at_peak = Counter(dict(enumerate(site_series.held_at_peak())))
            has_holes = bool(self._run_series.holes) or now.gaps > was.gaps
            is_lower_bound = has_holes or pool.detail == "counters"
        first, last = by_slot(before, "in_use_bytes"), by_slot(pool, "in_use_bytes")
        lines = [
            Line(sites.by_slot[slot], at_peak[slot] - first[slot], last[slot] - first[slot])
            for slot in {*at_peak, *first, *last} - {0}
            if at_peak[slot] > first[slot] or last[slot] != first[slot]
        ]
        lines.sort(key=lambda line: -max(line.at_peak_bytes, abs(line.net_bytes)))
        return PoolChange(
            name=pool.name,
            device=pool.device,
            before_bytes=was.in_use_bytes,
            peak_bytes=max(peak, was.in_use_bytes),
            is_lower_bound=is_lower_bound,
            net_bytes=net,
            reserved_bytes=None if "reserved_bytes" in pool.unknown else now.reserved_bytes,
            allocations=None if "allocations" in pool.unknown else allocations,
            lines=tuple(lines[:MAX_LINES]),
        )
