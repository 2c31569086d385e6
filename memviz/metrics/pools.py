"""The metrics of each pool, from a reading that has its metric counts."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from memviz.analysis.devices import ceiling_of
from memviz.analysis.pools import summarize_pool
from memviz.metrics.families import Family, Labels, Sample, family
from memviz.model.labels import Role
from memviz.model.readings import PoolReading, Reading
from memviz.model.sites import OTHER_SITES, UNATTRIBUTED_SITE

# The histogram's bounds are the powers of 4 from 256 B to 16 GiB.
_SIZE_EXPONENTS = range(8, 35, 2)

# Each is named after its figure.
_MEANINGS = {
    "requested_bytes": "Bytes asked for by the live blocks.",
    "in_use_bytes": "Bytes in live blocks, after rounding.",
    "cached_bytes": "Bytes reserved but not in use.",
    "stranded_bytes": "Cached bytes that can't be released, since they lie beside live blocks.",
    "largest_free_bytes": "The largest cached block.",
    "reserved_bytes": "Bytes that the pool holds from its device.",
    "limit_bytes": "The most that the pool may reserve.",
    "ceiling_bytes": "The most that the pool could reserve now, by its limit and its device.",
    "peak_in_use_bytes": "The most in use since the watch began.",
    "peak_reserved_bytes": "The most reserved since the watch began.",
    "recent_peak_in_use_bytes": "The most in use within the recent window.",
    "recent_peak_reserved_bytes": "The most reserved within the recent window.",
    "recent_floor_in_use_bytes": "The least in use within the recent window.",
    "allocations_total": "Blocks allocated.",
    "frees_total": "Blocks freed.",
    "hits_total": "Allocations served from the cache.",
    "misses_total": "Allocations that went to the device.",
    "flushes_total": "Times that the pool released its cache.",
    "forced_flushes_total": "Times that the pool released its cache for want of room.",
    "retries_total": "Times that PyTorch had to release its cache and try again.",
    "failures_total": "Requests that ran out of memory.",
    "lost_events_total": "Events that memviz had no memory to record.",
    "gaps_total": "Stretches of the pool's history that memviz missed.",
}
# Each is named after its field in BucketRow.
_BUCKET_MEANINGS = {
    "in_use_bytes": "Bytes in live blocks of more than half the bucket's size, up to all of it.",
    "cached_bytes": "Bytes in cached blocks of more than half the bucket's size, up to all of it.",
}

OfDevice = Callable[[str], Labels]


def pool_families(reading: Reading, of_device: OfDevice, window_ns: int) -> Iterator[Family]:
    pools = [(_labels(pool, of_device), pool) for pool in reading.pools]
    figures = [(labels, _figures(pool, reading, window_ns)) for labels, pool in pools]
    for name, meaning in _MEANINGS.items():
        field = name.removesuffix("_total")
        yield family(f"memviz_{name}", meaning, [(at, own.get(field)) for at, own in figures])
    calls = [
        ((*labels, ("call", call)), count)
        for labels, pool in pools
        for call, count in _driver_calls(pool).items()
    ]
    yield family("memviz_driver_calls_total", "Segments that the pool got or gave back.", calls)
    roles = [
        ((*labels, ("role", role)), nbytes)
        for labels, pool in pools
        for role, nbytes in _roles(pool)
    ]
    yield family("memviz_role_bytes", "Bytes in live blocks, by what they are for.", roles)
    buckets = [
        ((*labels, ("bucket", str(row.size_bytes))), row)
        for labels, pool in pools
        for row in pool.size_classes
    ]
    for field, meaning in _BUCKET_MEANINGS.items():
        values = [(labels, getattr(row, field)) for labels, row in buckets]
        yield family(f"memviz_bucket_{field}", meaning, values)
    sizes = [sample for labels, pool in pools for sample in _histogram(pool, labels)]
    yield Family("memviz_allocation_size_bytes", "histogram", "The sizes requested.", sizes)


def _labels(pool: PoolReading, of_device: OfDevice) -> Labels:
    return (("pool", pool.name), *of_device(pool.device))


def _figures(pool: PoolReading, reading: Reading, window_ns: int) -> Mapping[str, Any]:
    counters, metric_counts = pool.counters, pool.metric_counts
    assert metric_counts is not None
    figures = dict(vars(summarize_pool(pool)), lost_events=counters.lost_events)
    recent = [slot for slot in metric_counts.slots if slot[0] >= reading.time_ns - window_ns]
    now = (0, counters.in_use_bytes, counters.in_use_bytes, counters.reserved_bytes)
    _, lows, highs, most_reserved = zip(now, *recent, strict=True)
    if figures["in_use_bytes"] is not None:
        figures |= {"recent_floor_in_use_bytes": min(lows), "recent_peak_in_use_bytes": max(highs)}
    if figures["reserved_bytes"] is not None:
        figures["recent_peak_reserved_bytes"] = max(most_reserved)
    figures["ceiling_bytes"] = ceiling_of(pool, reading)
    if pool.detail == "segments":
        figures["stranded_bytes"] = metric_counts.stranded_bytes
        figures["largest_free_bytes"] = metric_counts.largest_free_bytes
    if figures["flushes"] is not None:
        figures["forced_flushes"] = counters.forced_flushes
    return figures


def _roles(pool: PoolReading) -> Iterator[tuple[str, int]]:
    """They add up to the bytes in use."""
    assert pool.metric_counts is not None
    if (known := pool.metric_counts.role_bytes) and pool.detail != "counters":
        rest = pool.counters.in_use_bytes - sum(known)
        for role, nbytes in zip(Role, known, strict=True):
            yield role.key, nbytes + rest if role == Role.OTHER else nbytes


def _driver_calls(pool: PoolReading) -> dict[str, int]:
    assert pool.metric_counts is not None
    if pool.detail == "blocks":  # each is a call to the driver, if any is known to be
        counts = {"reserve": pool.counters.allocations, "release": pool.counters.frees}
        return counts if pool.knows_hits else {}
    if not pool.metric_counts.calls_are_told and (pool.polled or "flushes" in pool.unknown):
        return {}
    return {"reserve": pool.metric_counts.reserves, "release": pool.metric_counts.releases}


def _histogram(pool: PoolReading, labels: Labels) -> list[Sample]:
    assert pool.metric_counts is not None
    if pool.detail == "counters":
        return []
    up_to = list(itertools.accumulate(pool.metric_counts.sizes))
    return [
        *(("_bucket", (*labels, ("le", str(2**n))), up_to[n]) for n in _SIZE_EXPONENTS),
        ("_bucket", (*labels, ("le", "+Inf")), up_to[-1]),
        ("_count", labels, up_to[-1]),
        ("_sum", labels, pool.metric_counts.requested_bytes),
    ]


def site_family(
    pools: Sequence[PoolReading], of_device: OfDevice, label_of: Callable[[int], str], most: int
) -> Family:
    """Each pool's series add up to its bytes in use."""
    values: list[tuple[Labels, float | None]] = []
    for pool in pools:
        held: Counter[str] = Counter()
        for row in pool.stacks:
            if row.in_use_bytes:
                held[label_of(row.stack)] += row.in_use_bytes
        total = held.total()
        del held[OTHER_SITES.label]
        top = dict(held.most_common(most))
        top[OTHER_SITES.label] = total - sum(top.values())
        top[UNATTRIBUTED_SITE.label] = max(pool.counters.unattributed_bytes, 0)
        labels = _labels(pool, of_device)
        values += [((*labels, ("site", site)), nbytes) for site, nbytes in top.items() if nbytes]
    return family("memviz_site_in_use_bytes", "Bytes in the live blocks from one line.", values)
