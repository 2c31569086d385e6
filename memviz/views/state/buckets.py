"""A pool's buckets, as rows."""

import dataclasses
from collections.abc import Sequence

from memviz.model.buckets import Bucket, bucket_label, buckets_in, largest
from memviz.model.readings import PoolReading
from memviz.model.units import format_hit_rate
from memviz.views.state.part import Part

MAX_BUCKETS = 14


def bucket_rows(pool: PoolReading, whole_run: PoolReading | None = None) -> list[Part]:
    """They add up to the pool's bytes in use and cached. Hit rates are those of the whole run."""
    buckets = buckets_in(pool)
    if whole_run is not None:
        counts = {b.size_bytes: {"hits": b.hits, "misses": b.misses} for b in buckets_in(whole_run)}
        buckets = [
            dataclasses.replace(b, **counts.get(b.size_bytes, {"hits": None, "misses": None}))
            for b in buckets
            if b.in_use_blocks or b.cached_blocks
        ]
    if pool.detail == "counters" and not buckets:
        return []
    shown, rest = largest(buckets, MAX_BUCKETS if len(buckets) <= MAX_BUCKETS else MAX_BUCKETS - 1)
    rows = [_bucket_row(bucket_label(bucket, pool), [bucket]) for bucket in shown]
    if rest:
        rows.append(_bucket_row(f"{len(rest):,} more", rest))
    unknown = {"in_use_blocks": None, "cached_blocks": None, "rounding": None, "hit_rate": "–"}
    unknown |= {"hits": None, "misses": None}
    if pending := pool.counters.pending_bytes:
        rows.append({"label": "pending", "in_use": 0, "cached": pending, **unknown})
    if "cached_bytes" in pool.unknown:
        rows = [row | {"cached_blocks": None} for row in rows]
    in_use = pool.counters.in_use_bytes - sum(row["in_use"] for row in rows)
    cached = pool.cached_bytes - sum(row["cached"] for row in rows)
    if in_use > 0 or cached > 0:
        sizes = {"in_use": max(in_use, 0), "cached": max(cached, 0)}
        rows.append({"label": "size unknown", **sizes, **unknown})
    return rows


def _bucket_row(label: str, buckets: Sequence[Bucket]) -> Part:
    def total(field: str) -> int:
        return sum(getattr(bucket, field) or 0 for bucket in buckets)

    return {
        "label": label,
        "in_use": total("in_use_bytes"),
        "cached": total("cached_bytes"),
        "in_use_blocks": total("in_use_blocks"),
        "cached_blocks": total("cached_blocks"),
        "rounding": total("in_use_bytes") - total("requested_bytes"),
        "hit_rate": format_hit_rate(total("hits"), total("misses")),
        "hits": total("hits") if total("hits") + total("misses") else None,
        "misses": total("misses") if total("hits") + total("misses") else None,
    }
