"""A pool's buckets."""

from collections.abc import Sequence
from dataclasses import dataclass

from memviz.model.readings import PoolReading
from memviz.model.tables import Rows, Table
from memviz.model.units import format_bytes, format_count, format_exact, format_hit_rate

MAX_ROWS_PRINTED = 30


@dataclass(frozen=True)
class Bucket:
    """A `BucketPool`'s free list for `size_bytes`. In any other pool, the blocks of more than
    half of `size_bytes` and at most all of it, where a run of free bytes is one cached block."""

    device: str
    size_bytes: int | None
    """None for the bucket that holds all sizes past the bound."""
    in_use_blocks: int
    in_use_bytes: int
    requested_bytes: int
    cached_blocks: int
    cached_bytes: int
    hits: int | None
    misses: int | None

    @property
    def hit_rate(self) -> float | None:
        if self.hits is None or self.misses is None or self.hits + self.misses == 0:
            return None
        return self.hits / (self.hits + self.misses)


Buckets = Rows[Bucket]


def buckets_in(pool: PoolReading, *, whole_life: bool = False) -> list[Bucket]:
    """By size. Hits and misses count from the start of the window, or of the pool's life."""
    buckets = []
    for row in pool.size_classes if pool.keyed_buckets is None else pool.keyed_buckets:
        hits = row.hits + row.earlier_hits * whole_life
        misses = row.misses + row.earlier_misses * whole_life
        if row.in_use_blocks or row.cached_blocks or hits or misses or not pool.knows_hits:
            known = pool.knows_hits or misses > 0
            buckets.append(
                Bucket(
                    pool.device,
                    row.size_bytes,
                    row.in_use_blocks,
                    row.in_use_bytes,
                    row.requested_bytes,
                    row.cached_blocks,
                    row.cached_bytes,
                    hits if known else None,
                    misses if known else None,
                )
            )
    return buckets


def bucket_label(bucket: Bucket, pool: PoolReading) -> str:
    if bucket.size_bytes is None:
        return "other"
    return ("≤ " if pool.keyed_buckets is None else "") + format_exact(bucket.size_bytes)


def largest(buckets: Sequence[Bucket], count: int) -> tuple[list[Bucket], list[Bucket]]:
    """The buckets that hold most, still in order of size, and the rest."""
    ranked = sorted(
        range(len(buckets)),
        key=lambda i: (buckets[i].in_use_bytes + buckets[i].cached_bytes, buckets[i].hits or 0, i),
        reverse=True,
    )
    return [buckets[i] for i in sorted(ranked[:count])], [buckets[i] for i in ranked[count:]]


def buckets_of(name: str, pools: Sequence[PoolReading], *, whole_life: bool) -> Buckets:
    found = [buckets_in(pool, whole_life=whole_life) for pool in pools]
    return Rows(
        tuple(bucket for buckets in found for bucket in buckets),
        tuple(_table(name, *pair) for pair in zip(pools, found, strict=True)),
    )


def _table(name: str, pool: PoolReading, buckets: list[Bucket]) -> Table:
    shown, rest = largest(buckets, MAX_ROWS_PRINTED)
    columns = [">bucket", ">blocks in use", ">in use", ">blocks cached", ">cached"]
    rows = [
        [
            bucket_label(bucket, pool),
            format_count(bucket.in_use_blocks),
            format_bytes(bucket.in_use_bytes),
            format_count(bucket.cached_blocks),
            format_bytes(bucket.cached_bytes),
            format_count(bucket.hits),
            format_count(bucket.misses),
            format_hit_rate(bucket.hits, bucket.misses),
        ]
        for bucket in shown
    ]
    notes = [] if buckets else ["Nothing has been allocated."]
    if rest:
        held = sum(bucket.in_use_bytes + bucket.cached_bytes for bucket in rest)
        notes.append(f"{len(rest):,} more buckets hold {format_bytes(held)}.")
    title = f"Buckets of {name} on {pool.device}"
    return Table(title, [*columns, ">hits", ">misses", ">hit rate"], rows, notes)
