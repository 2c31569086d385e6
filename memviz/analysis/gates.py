"""Checks that a run passes or fails, for the command line and for pytest."""

import re
from collections import Counter
from collections.abc import Collection

from memviz.analysis.finding import KINDS, listed
from memviz.analysis.pools import PoolSummary
from memviz.analysis.summary import Summary
from memviz.model.traits import traits_of
from memviz.model.units import MiB, counted, format_bytes

SCRAPS_BYTES = MiB
OF_FAILURES = ("out_of_memory", "recovered")
OF_ONE_MOMENT = ("fragmentation", "stream_caches", "private_pools")

_OUT_OF_SIGHT = re.compile(r"can't see|not see|not in these figures|not watched")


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
    """A message for each failed check. Bytes in use at the `start` do not count in a peak."""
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


def has_seen_work(summary: Summary) -> bool:
    """If a note says that memviz could not see some work, pools of up to 1 MiB do not count."""
    least = SCRAPS_BYTES if any(map(_OUT_OF_SIGHT.search, summary.notes)) else 0
    return any(
        pool.failures or (pool.allocations != 0 and _peak_of(pool) > least)
        for pool in summary.pools
    )


def _peak_of(pool: PoolSummary) -> int:
    """0 if it is unknown, since reserved bytes alone are no sign of work."""
    return pool.peak_in_use_bytes or 0


def nothing_was_seen(summary: Summary, cure: str) -> str:
    return " ".join(
        ["no watched pool was used, so there is nothing to judge.", *summary.notes, cure]
    )


def blind_spots(
    summary: Summary,
    kinds: Collection[str],
    max_peak_bytes: int | None,
    start: Summary | None = None,
) -> list[str]:
    """Why checks that did not fail can't be said to pass. Each message has a cause and a fix."""
    if summary.cut_short and (kinds or max_peak_bytes is not None):
        return [
            "the recording was cut short, so the end of the run is missing and its peaks are lower "
            "bounds. Judge the whole recording of a job that has finished."
        ]
    spots = []
    for pool in summary.pools:
        earlier = _sizes(start, pool, "in_use_bytes").total() if start else 0
        if max_peak_bytes is not None and not _is_surely_within(pool, max_peak_bytes + earlier):
            spots.append(_why_the_peak_is_unsure(pool))
        if pool.failures and set(kinds) & set(OF_FAILURES) and not _has_failure(summary, pool):
            spots.append(
                f"{pool.name} on {pool.device} counted {counted(pool.failures, 'failed request')}, "
                "but memviz does not know where, or whether the program recovered. Turn off "
                "throw_on_cudamalloc_oom, if that is set."
            )
        if kinds and pool.failures is None and pool.device != "host" and _peak_of(pool):
            spots += _without_a_history(pool, kinds)
    return spots


def _has_failure(summary: Summary, pool: PoolSummary) -> bool:
    places = ((f.pool, f.device) for f in summary.findings if f.kind in OF_FAILURES)
    return (pool.name, pool.device) in places


def _is_surely_within(pool: PoolSummary, most_bytes: int) -> bool:
    """What is in use is never more than what is reserved."""
    doubts = (*pool.lower_bounds, *pool.estimates)
    peaks = (
        getattr(pool, f) for f in ("peak_in_use_bytes", "peak_reserved_bytes") if f not in doubts
    )
    return any(peak is not None and peak <= most_bytes for peak in peaks)


def _why_the_peak_is_unsure(pool: PoolSummary) -> str:
    what = "only an estimate" if "peak_in_use_bytes" in pool.estimates else "only a lower bound"
    figure = format_bytes(pool.peak_in_use_bytes)
    state = "is not known" if pool.peak_in_use_bytes is None else f"is {what}, {figure}"
    cure = "Start watching before the work begins, as `memviz run -o FILE` does"
    if (reset := traits_of(pool.name).reset_peak_call) and pool.retries is not None:  # it was live
        cure += f", or call {reset} just before the watch"
    elif pool.peak_in_use_bytes is None:
        cure = f"Allow for all that it reserved, which was {pool.printed('peak_reserved_bytes')}"
    notes = "".join(f" {note[:1].upper()}{note[1:]}." for note in pool.notes[:1])
    return f"the peak in use of {pool.name} on {pool.device} {state}.{notes} {cure}."


def _without_a_history(pool: PoolSummary, kinds: Collection[str]) -> list[str]:
    is_one_moment = "peak_reserved_bytes" in pool.lower_bounds and pool.retries is None
    unseen = [k for k in kinds if k in OF_FAILURES or (is_one_moment and k not in OF_ONE_MOMENT)]
    if not unseen:
        return []
    cure = "Record the job with `memviz run -o FILE`."
    if not is_one_moment:
        cure = "Only PyTorch's native allocator, CuPy, RMM's logs and memviz's pools report them."
    lacks = "has only its state at one moment" if is_one_moment else "does not report failures"
    return [f"{pool.name} on {pool.device} {lacks}, which can't show {' or '.join(unseen)}. {cure}"]
