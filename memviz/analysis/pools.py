"""Each pool's figures for a window."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from memviz.model.readings import PEAKS, PoolReading
from memviz.model.sites import Site, shorten
from memviz.model.units import counted, format_bytes


@dataclass(frozen=True)
class PoolSummary:
    """One pool on one device. None means unknown."""

    name: str
    device: str
    requested_bytes: int | None
    in_use_bytes: int | None
    cached_bytes: int | None
    reserved_bytes: int | None
    peak_requested_bytes: int | None
    peak_in_use_bytes: int | None
    peak_reserved_bytes: int | None
    limit_bytes: int | None
    """None also if it has no limit."""
    before_watch_bytes: int | None
    """The part of `in_use_bytes` that was allocated before the watch."""
    unattributed_bytes: int | None
    """The part of `in_use_bytes` whose allocation memviz did not see."""
    private_bytes: int | None
    """The part of `reserved_bytes` that is in the private pools of CUDA graphs and `MemPool`s."""
    allocations: int | None
    frees: int | None
    hits: int | None
    misses: int | None
    flushes: int | None
    failures: int | None
    retries: int | None
    """Times that it had to release its cache to go on. Only PyTorch counts them."""
    gaps: int
    """How many stretches of events are missing. The totals above still cover the whole run."""
    notes: tuple[str, ...]
    estimates: tuple[str, ...]
    """The names of the fields above that are estimates."""
    lower_bounds: tuple[str, ...]
    """The names of the fields whose true value may be higher."""

    def printed(self, field: str) -> str:
        """A field of bytes as text, with "≥" for a lower bound and "~" for an estimate."""
        nbytes = getattr(self, field)
        signs = "≥ " * (field in self.lower_bounds) + "~" * (field in self.estimates)
        return signs * (nbytes is not None) + format_bytes(nbytes)


_MAY_BE_UNKNOWN = [
    field.name for field in dataclasses.fields(PoolSummary) if field.type == int | None
]


def summarize_pool(pool: PoolReading, site_of: Callable[[int], Site] | None = None) -> PoolSummary:
    counters = pool.counters
    before_watch = counters.earlier_bytes + counters.earlier_unattributed_bytes * (not pool.polled)
    bypassed = counters.unseen_bytes and not pool.polled
    peaks = [p for p in PEAKS if bypassed or (pool.is_cut_short and p not in pool.unknown)]
    lower_bounds = tuple(dict.fromkeys([*peaks, *pool.lower_bounds]))
    summary = PoolSummary(
        name=pool.name,
        device=pool.device,
        requested_bytes=pool.requested_bytes,
        in_use_bytes=counters.in_use_bytes,
        cached_bytes=pool.cached_bytes,
        reserved_bytes=counters.reserved_bytes,
        peak_requested_bytes=(
            None
            if counters.most_unattributed_bytes and not pool.polled
            else counters.peak_requested_bytes
        ),
        peak_in_use_bytes=counters.peak_in_use_bytes,
        peak_reserved_bytes=counters.peak_reserved_bytes,
        limit_bytes=counters.limit_bytes or None,
        before_watch_bytes=None if pool.detail == "counters" else before_watch,
        unattributed_bytes=max(counters.unattributed_bytes, 0),
        private_bytes=pool.private_bytes if pool.detail != "counters" else None,
        allocations=counters.allocations,
        frees=counters.frees,
        hits=counters.hits if pool.knows_hits else None,
        misses=counters.misses if pool.knows_hits else None,
        flushes=counters.flushes,
        failures=counters.failures,
        retries=counters.retries if pool.polled else None,
        gaps=counters.gaps,
        notes=tuple(_notes(pool, before_watch, site_of)),
        estimates=pool.estimates,
        lower_bounds=lower_bounds,
    )
    unknown: dict[str, Any] = {field: None for field in _MAY_BE_UNKNOWN if field in pool.unknown}
    if pool.polled:
        unknown["lower_bounds"] = tuple(f for f in lower_bounds if f not in unknown)
    return dataclasses.replace(summary, **unknown) if unknown else summary


def _failures(pool: PoolReading, site_of: Callable[[int], Site] | None) -> str:
    counters = pool.counters
    many = counters.failures > 1
    note = f"{counted(counters.failures, 'request')} ran out of memory"
    if not counters.failure_ns:
        return note
    note += f". {'The last' if many else 'It'} "
    note += "needed a segment of " if counters.failure_is_rounded else "was for "
    note += format_bytes(counters.failure_requested_bytes)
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
    if counters.retries:
        times = "once" if counters.retries == 1 else f"{counters.retries:,} times"
        notes.append(f"it had to release its cache and try again {times}")
    if counters.limit_bytes:
        notes.append(f"its limit is {format_bytes(counters.limit_bytes)}")
    if counters.plan_cache_bytes:
        notes.append(
            f"cached FFT plans hold {format_bytes(counters.plan_cache_bytes)} of what is in use. "
            "cupy.fft.config.get_plan_cache().clear() frees those of the thread that calls it"
        )
    if pool.private_bytes:
        notes.append(
            f"{format_bytes(pool.private_bytes)} of what it reserves is in the private pools of "
            "CUDA graphs or MemPools, which nothing else can use or release"
        )
    if counters.gaps:
        gaps = "a gap" if counters.gaps == 1 else f"{counters.gaps:,} gaps"
        notes.append(f"its history has {gaps}, so the allocations of each site are lower bounds")
    if counters.pending_bytes:
        notes.append(f"{format_bytes(counters.pending_bytes)} of the cache waits for other streams")
    if before_watch and not pool.lower_bounds:  # a file that starts in mid-run has its own note
        notes.append(f"{format_bytes(before_watch)} in use is from before the watch")
    if counters.unseen_bytes and not pool.polled:
        notes.append(
            "some requests bypassed memviz (as under another allocator), so they are in the "
            "totals only, and the peaks are lower bounds"
        )
    if counters.lost_events:
        notes.append(f"memviz had no memory to record {counters.lost_events:,} events")
    return notes
