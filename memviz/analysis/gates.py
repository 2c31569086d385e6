"""Checks that a run passes or fails, for the command line and for pytest."""

from collections import Counter
from collections.abc import Collection

from memviz.analysis.findings.finding import KINDS, listed
from memviz.analysis.pools import PoolSummary
from memviz.analysis.summary import Summary
from memviz.core.units import format_bytes


def checked_kinds(kinds: Collection[str]) -> Collection[str]:
    for kind in kinds:
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is not a kind of finding. They are: {', '.join(KINDS)}.")
    return kinds


def broken_gates(
    summary: Summary,
    kinds: Collection[str],
    max_peak_bytes: int | None,
    start: Summary | None = None,
) -> list[str]:
    """A message for each. What was in use at the `start` does not count towards a peak."""
    broken = [
        f"{finding.kind}: {finding.message}"
        for finding in summary.findings
        if any(map(finding.is_of, kinds))
    ]
    for pool in summary.pools:
        held = _sizes(summary, pool, "at_peak_bytes")
        earlier = _sizes(start, pool, "in_use_bytes") if start else Counter()
        peak = (pool.peak_in_use_bytes or 0) - earlier.total()
        if max_peak_bytes is not None and peak > max_peak_bytes:
            broken.append(
                f"peak: what {pool.name} on {pool.device} had in use "
                f"{'rose by' if start else 'peaked at'} {format_bytes(peak)}, which is "
                f"{format_bytes(peak - max_peak_bytes)} above {format_bytes(max_peak_bytes)}.\n"
                f"Held most by: {listed((held - earlier).most_common(), 5)}."
            )
    return broken


def _sizes(summary: Summary, pool: PoolSummary, field: str) -> Counter[str]:
    sites = (site for site in summary.sites if (site.pool, site.device) == (pool.name, pool.device))
    return Counter({site.site: getattr(site, field) for site in sites})


def doubts_of_gates(summary: Summary, kinds: Collection[str], checks_peak: bool) -> list[str]:
    """Why passing may mean little."""
    doubts = [
        f"the peak of {pool.name} is not exact, and may be higher"
        for pool in summary.pools
        if checks_peak and "peak_in_use_bytes" in (*pool.lower_bounds, *pool.estimates)
    ]
    if (kinds or checks_peak) and not any(
        pool.allocations or pool.failures for pool in summary.pools
    ):
        doubts.append("no watched pool has any allocation to judge")
    return doubts
