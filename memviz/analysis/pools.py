"""Each pool's figures for a window, and each device's totals."""

from collections.abc import Sequence
from dataclasses import dataclass

from memviz.core.readings import PoolReading
from memviz.core.units import format_bytes


@dataclass(frozen=True)
class PoolSummary:
    """One pool on one device. None means unknown."""

    name: str
    device: str
    requested_bytes: int | None
    in_use_bytes: int
    cached_bytes: int
    reserved_bytes: int
    peak_requested_bytes: int | None
    peak_in_use_bytes: int
    peak_reserved_bytes: int
    before_watch_bytes: int
    """The part of `in_use_bytes` that was allocated before the watch."""
    unattributed_bytes: int
    """The part of `in_use_bytes` whose allocation memviz did not see."""
    allocations: int
    frees: int
    hits: int | None
    misses: int | None
    flushes: int
    failures: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class DeviceSummary:
    """A pool that sits on another is not counted twice."""

    device: str
    in_use_bytes: int
    reserved_bytes: int


def summarize_pool(pool: PoolReading) -> PoolSummary:
    counters = pool.counters
    before_watch = counters.earlier_bytes + counters.earlier_unattributed_bytes
    return PoolSummary(
        name=pool.name,
        device=pool.device,
        requested_bytes=pool.requested_bytes,
        in_use_bytes=counters.in_use_bytes,
        cached_bytes=pool.cached_bytes,
        reserved_bytes=counters.reserved_bytes,
        peak_requested_bytes=(
            None if counters.most_unattributed_bytes else counters.peak_requested_bytes
        ),
        peak_in_use_bytes=counters.peak_in_use_bytes,
        peak_reserved_bytes=counters.peak_reserved_bytes,
        before_watch_bytes=before_watch,
        unattributed_bytes=max(counters.unattributed_bytes, 0),
        allocations=counters.allocations,
        frees=counters.frees,
        hits=counters.hits if pool.knows_hits else None,
        misses=counters.misses if pool.knows_hits else None,
        flushes=counters.flushes,
        failures=counters.failures,
        notes=tuple(_notes(pool, before_watch)),
    )


def _notes(pool: PoolReading, before_watch: int) -> list[str]:
    counters = pool.counters
    notes = [pool.note] if pool.note else []
    if counters.failures:
        plural = "s" if counters.failures > 1 else ""
        notes.append(f"{counters.failures:,} request{plural} ran out of memory")
    if before_watch:
        notes.append(f"{format_bytes(before_watch)} in use is from before the watch")
    if counters.unseen_bytes:
        notes.append(
            "some requests bypassed memviz (as under another allocator), so they are in the "
            "totals only, and the peaks are lower bounds"
        )
    if counters.lost_events:
        notes.append(f"memviz had no memory to record {counters.lost_events:,} events")
    return notes


def summarize_devices(pools: Sequence[PoolReading]) -> list[DeviceSummary]:
    def totals(device: str) -> DeviceSummary:
        here = [pool for pool in pools if pool.device == device]
        # What a pool on top has reserved, the one below counts as in use.
        twice = sum(pool.counters.reserved_bytes for pool in here if pool.on_upstream)
        return DeviceSummary(
            device,
            sum(pool.counters.in_use_bytes for pool in here) - twice,
            sum(pool.counters.reserved_bytes for pool in here) - twice,
        )

    return [totals(device) for device in sorted({pool.device for pool in pools})]
