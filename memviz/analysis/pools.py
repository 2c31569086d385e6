"""Each pool's figures for a window, and each device's totals."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from memviz.core.readings import COUNTS, PEAKS, RESERVED, PoolReading
from memviz.core.sites import Site, shorten
from memviz.core.units import format_bytes

_MAY_BE_UNKNOWN = (*RESERVED, *COUNTS)


@dataclass(frozen=True)
class PoolSummary:
    """One pool on one device. None means unknown."""

    name: str
    device: str
    requested_bytes: int | None
    in_use_bytes: int
    cached_bytes: int | None
    reserved_bytes: int | None
    peak_requested_bytes: int | None
    peak_in_use_bytes: int
    peak_reserved_bytes: int | None
    before_watch_bytes: int
    """The part of `in_use_bytes` that was allocated before the watch."""
    unattributed_bytes: int
    """The part of `in_use_bytes` whose allocation memviz did not see."""
    allocations: int | None
    frees: int | None
    hits: int | None
    misses: int | None
    flushes: int | None
    failures: int | None
    notes: tuple[str, ...]
    estimates: tuple[str, ...]
    """The names of the fields above that are estimates."""
    lower_bounds: tuple[str, ...]
    """The names of those whose true value may be higher."""

    def printed(self, field: str) -> str:
        """A field of bytes, with its signs of doubt."""
        nbytes = getattr(self, field)
        signs = "≥ " * (field in self.lower_bounds) + "~" * (field in self.estimates)
        return signs * (nbytes is not None) + format_bytes(nbytes)


@dataclass(frozen=True)
class DeviceSummary:
    """A pool that sits on another is not counted twice."""

    device: str
    in_use_bytes: int
    reserved_bytes: int | None


def summarize_pool(pool: PoolReading, site_of: Callable[[int], Site] | None = None) -> PoolSummary:
    counters = pool.counters
    before_watch = counters.earlier_bytes + counters.earlier_unattributed_bytes
    summary = PoolSummary(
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
        notes=tuple(_notes(pool, before_watch, site_of)),
        estimates=pool.estimates,
        lower_bounds=pool.lower_bounds or (PEAKS if counters.unseen_bytes else ()),
    )
    unknown: dict[str, Any] = {field: None for field in _MAY_BE_UNKNOWN if field in pool.unknown}
    return dataclasses.replace(summary, **unknown) if unknown else summary


def _failures(pool: PoolReading, site_of: Callable[[int], Site] | None) -> str:
    counters = pool.counters
    many = f"{counters.failures:,} requests ran out of memory. The last"
    note = many if counters.failures > 1 else "1 request ran out of memory. It"
    note += f" was for {format_bytes(counters.failure_requested_bytes)}"
    if site_of and counters.failure_stack:
        note += f" at {shorten(site_of(counters.failure_stack).label)}"
    note += f", with {format_bytes(counters.failure_in_use_bytes)} in use"
    if "reserved_bytes" not in pool.unknown:
        note += f" of {format_bytes(counters.failure_reserved_bytes)} reserved"
    return note


def _notes(
    pool: PoolReading, before_watch: int, site_of: Callable[[int], Site] | None
) -> list[str]:
    counters = pool.counters
    notes = list(pool.notes)
    if counters.failures:
        notes.append(_failures(pool, site_of))
    if counters.pending_bytes:
        notes.append(f"{format_bytes(counters.pending_bytes)} of the cache waits for other streams")
    if before_watch and not pool.lower_bounds:  # a file that starts in mid-run has its own note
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
        known = not any("reserved_bytes" in pool.unknown for pool in here)
        return DeviceSummary(
            device,
            sum(pool.counters.in_use_bytes for pool in here) - twice,
            sum(pool.counters.reserved_bytes for pool in here) - twice if known else None,
        )

    return [totals(device) for device in sorted({pool.device for pool in pools})]
