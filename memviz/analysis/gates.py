"""Checks that a run passes or fails, for the command line and for pytest."""

from collections.abc import Collection, Mapping

from memviz.analysis.findings.finding import KINDS, listed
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
    at_start: Mapping[tuple[str, str], int] | None = None,
) -> list[str]:
    """A message for each. What a pool had `at_start` does not count towards its peak."""
    broken = [
        f"{finding.kind}: {finding.message}"
        for finding in summary.findings
        if any(map(finding.is_of, kinds))
    ]
    for pool in summary.pools:
        peak = (pool.peak_in_use_bytes or 0) - (at_start or {}).get((pool.name, pool.device), 0)
        if max_peak_bytes is not None and peak > max_peak_bytes:
            sites = [s for s in summary.sites if (s.pool, s.device) == (pool.name, pool.device)]
            held = sorted(((s.site, s.at_peak_bytes) for s in sites), key=lambda pair: -pair[1])
            broken.append(
                f"peak: {pool.name} on {pool.device} peaked at {format_bytes(peak)} in use, which "
                f"is {format_bytes(peak - max_peak_bytes)} above {format_bytes(max_peak_bytes)}.\n"
                f"Held most by: {listed((pair for pair in held if pair[1]), 5)}."
            )
    return broken
