"""One pool: its figures, its buckets, and what each site held over time."""

import bisect
import heapq
from collections.abc import Callable, Iterable, Sequence

from memviz.analysis.pools import summarize_pool
from memviz.history._native import SiteSeries
from memviz.history.series import RunSeries
from memviz.model.readings import PoolReading
from memviz.model.sites import Site, shorten
from memviz.model.units import format_hit_rate
from memviz.views.palette import SITES
from memviz.views.state.buckets import bucket_rows
from memviz.views.state.columns import columns_of
from memviz.views.state.part import Part, intervals, seconds

LEAST_SHARE_COLOURED = 0.002
MOST_SWINGS = 2.5


def recolour(
    slots: list[int], site_series: SiteSeries, of_others: Iterable[list[int]] = ()
) -> list[int]:
    """The slot of the site that has each colour, or -1. A site keeps its colour while it can, and
    takes the one that it has in other pools."""
    most = site_series.most_held()
    least = max(LEAST_SHARE_COLOURED * site_series.highest()[0], 1)
    # One that has a colour has a lead, so that two close ones do not keep changing places.
    top = heapq.nlargest(
        len(SITES),
        (slot for slot in range(2, len(most)) if most[slot] >= least),
        key=lambda slot: most[slot] * (1.25 if slot in slots else 1),
    )
    colours = [slot if slot in top else -1 for slot in slots or [-1] * len(SITES)]
    elsewhere = [pair for others in of_others for pair in enumerate(others) if pair[1] >= 0]
    for colour, slot in elsewhere:
        if slot in top and slot not in colours and colours[colour] < 0:
            colours[colour] = slot
    taken = {colour for colour, _ in elsewhere}
    free = sorted((n for n, slot in enumerate(colours) if slot < 0), key=taken.__contains__)
    for colour, slot in zip(free, [slot for slot in top if slot not in colours], strict=False):
        colours[colour] = slot
    return colours


def pool_part(
    pool: PoolReading,
    run_series: RunSeries,
    slots: list[int],
    start_ns: int,
    site_of: Callable[[int], Site],
) -> Part:
    summary, site_series = summarize_pool(pool, site_of), run_series.by_pool[pool.number]
    timeline, holes = pool.timeline, run_series.holes
    return {
        "id": pool.number,
        "name": pool.name,
        "device": pool.device,
        "in_use": summary.in_use_bytes,
        "reserved": summary.reserved_bytes,
        "peak_in_use": summary.peak_in_use_bytes,
        "peak_reserved": summary.peak_reserved_bytes,
        "printed": {
            name: summary.printed(f"{name}_bytes")
            for name in ("in_use", "peak_in_use", "peak_reserved")
        },
        "polled": pool.polled,
        "has_blocks": pool.detail != "counters",
        "has_history": summary.allocations is not None or pool.polled,
        "allocations": summary.allocations,
        "failures": summary.failures,
        "hit_rate": format_hit_rate(summary.hits, summary.misses),
        "notes": [*summary.notes, *_sampling_notes(pool)],
        "buckets": bucket_rows(pool),
        **stacking(run_series, pool.number, slots, start_ns),
        # Where there are no columns, the ledger still has the totals.
        "totals": intervals(
            timeline,
            start_ns,
            _rows_in(holes, timeline.first_ns()) if holes else (),
            high=timeline.high(0),
            last=timeline.last(0),
            reserved_high=timeline.high(1),
            reserved=timeline.last(1),
            hold_until=[seconds(ns, start_ns) for ns in [*timeline.first_ns()[1:], 2**63]]
            if holes
            else (),
        ),
        "failed_at": [seconds(at, start_ns) for at in _failure_times(pool, site_series)],
        "jumps": _jumps(pool, site_series, start_ns),
    }


def stacking(run_series: RunSeries, number: int, slots: list[int], start_ns: int) -> Part:
    """The bands of a pool's timeline, one for each colour."""
    site_series = run_series.by_pool[number]
    sites = [None if slot < 0 else run_series.sites.by_slot[slot] for slot in slots]
    columns = columns_of(site_series, slots, start_ns)
    return {
        "sites": [site and site_entry(site) for site in sites],
        "columns": columns | {"heat": b"", "classes": []} if run_series.by_label else columns,
        # Those that last go at the bottom, or they would ride on every spike of the others.
        "order": sorted(
            range(len(slots)), key=lambda n: site_series.swings(slots[n]) > MOST_SWINGS
        ),
    }


def site_entry(site: Site) -> Part:
    """Other tools' files name the function, but hold no source."""
    function = f"in {site.function}" if site.function not in (None, "<module>") else None
    return {"key": site.label, "name": shorten(site.label), "code": site.code or function}


def _rows_in(holes: Sequence[tuple[int, int]], first_ns: list[int]) -> list[int]:
    spans = (
        range(max(bisect.bisect(first_ns, start) - 1, 0), bisect.bisect(first_ns, end))
        for start, end in holes
    )
    return sorted({row for span in spans for row in span})


def _failure_times(pool: PoolReading, site_series: SiteSeries) -> list[int]:
    """Exact for the latest, and to within an interval for the rest."""
    exact = [time_ns for time_ns, _, _ in site_series.failures]
    if len(exact) == pool.counters.failures:
        return exact
    timeline = pool.timeline
    rows = zip(timeline.first_ns(), timeline.last_ns(), timeline.tags(), strict=True)
    return exact + [a for a, b, failed in rows if failed and not any(a <= t <= b for t in exact)]


def _jumps(pool: PoolReading, site_series: SiteSeries, start_ns: int) -> list[Part]:
    """The peak, then the latest failures. A cursor is None where its events were never read."""
    nbytes, time_ns, cursor = site_series.highest()
    peak: Part = {"kind": "peak", "time": seconds(time_ns, start_ns), "cursor": cursor}
    peak["bytes"] = nbytes
    highs = pool.timeline.high(0) if nbytes < pool.counters.peak_in_use_bytes else []
    if max(highs, default=0) > nbytes:
        time_ns = pool.timeline.last_ns()[highs.index(max(highs))]
        peak |= {"time": seconds(time_ns, start_ns), "cursor": None, "bytes": max(highs)}
    failures = [
        {"kind": "failure", "time": seconds(at, start_ns), "cursor": cursor, "bytes": requested}
        for at, cursor, requested in site_series.failures
    ]
    return [peak, *failures]


def _sampling_notes(pool: PoolReading) -> list[str]:
    if pool.detail == "counters":
        return ["the curve is from samples, and may miss brief peaks"]
    return []
