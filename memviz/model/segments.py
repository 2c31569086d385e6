"""A pool's segments, and the live blocks in them."""

import functools
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter

from memviz.model.events import SHARED_STREAM
from memviz.model.readings import PoolReading, SegmentRow
from memviz.model.sites import Site, shorten
from memviz.model.tables import Rows, Table
from memviz.model.units import format_bytes, format_count

MAX_ROWS_PRINTED = 20
MAP_CELLS = 24


@dataclass(frozen=True)
class LiveBlock:
    address: int
    size_bytes: int
    requested_bytes: int
    stream: int
    site: str


@dataclass(frozen=True)
class Segment:
    device: str
    address: int
    size_bytes: int
    stream: int | None
    """None if any stream may draw on it."""
    blocks: tuple[LiveBlock, ...]
    """By address."""

    @property
    def in_use_bytes(self) -> int:
        return sum(block.size_bytes for block in self.blocks)

    @property
    def cached_bytes(self) -> int:
        return self.size_bytes - self.in_use_bytes

    @property
    def largest_free_bytes(self) -> int:
        starts = [*(block.address for block in self.blocks), self.address + self.size_bytes]
        ends = [self.address, *(block.address + block.size_bytes for block in self.blocks)]
        return max(start - end for start, end in zip(starts, ends, strict=True))


Segments = Rows[Segment]


def segments_in(pool: PoolReading, site_of: Callable[[int], Site]) -> list[Segment]:
    site_of = functools.cache(site_of)
    blocks = [
        LiveBlock(b.address, b.size_bytes, b.requested_bytes, b.stream, site_of(b.stack).label)
        for b in pool.blocks
        if not b.pending
    ]
    if pool.detail == "blocks":
        return [Segment(pool.device, b.address, b.size_bytes, b.stream, (b,)) for b in blocks]

    def segment(row: SegmentRow) -> Segment:
        first = bisect_left(blocks, row.address, key=attrgetter("address"))
        end = bisect_left(blocks, row.address + row.size_bytes, key=attrgetter("address"))
        stream = None if row.stream == SHARED_STREAM else row.stream
        return Segment(pool.device, row.address, row.size_bytes, stream, tuple(blocks[first:end]))

    return list(map(segment, pool.segments))


def segments_of(
    name: str, pools: Sequence[PoolReading], site_of: Callable[[int], Site]
) -> Segments:
    found = [segments_in(pool, site_of) for pool in pools]
    return Rows(
        tuple(segment for segments in found for segment in segments),
        tuple(_table(name, *pair) for pair in zip(pools, found, strict=True)),
    )


def address_map(segment: Segment) -> str:
    """The segment from start to end: full, partly used and free stretches."""
    # Addresses are scaled by the number of cells, so that a cell is size_bytes wide exactly.
    width, used = segment.size_bytes, [0] * MAP_CELLS
    for block in segment.blocks:
        start = (block.address - segment.address) * MAP_CELLS
        end = start + block.size_bytes * MAP_CELLS
        for cell in range(start // width, (end - 1) // width + 1):
            used[cell] += min(end, (cell + 1) * width) - max(start, cell * width)
    return "".join("█" if part == width else "▒" if part else "░" for part in used)


def _largest_holder(segment: Segment) -> str:
    held: Counter[str] = Counter()
    for block in segment.blocks:
        held[block.site] += block.size_bytes
    return shorten(held.most_common(1)[0][0]) if held else "(releasable)"


def _table(name: str, pool: PoolReading, segments: list[Segment]) -> Table:
    ranked = sorted(segments, key=attrgetter("size_bytes"), reverse=True)
    rows = [
        [
            f"{segment.address:#x}",
            format_bytes(segment.size_bytes),
            format_bytes(segment.in_use_bytes),
            format_count(len(segment.blocks)),
            format_bytes(segment.largest_free_bytes),
            address_map(segment),
            _largest_holder(segment),
        ]
        for segment in ranked[:MAX_ROWS_PRINTED]
    ]
    notes = []
    if rest := ranked[MAX_ROWS_PRINTED:]:
        held = sum(segment.size_bytes for segment in rest)
        notes.append(f"{len(rest):,} more segments hold {format_bytes(held)}.")
    notes.append(
        f"Of the cache, {format_bytes(pool.releasable_bytes)} is releasable and "
        f"{format_bytes(pool.cached_bytes - pool.releasable_bytes)} is stranded beside live blocks."
        if segments
        else "Nothing is reserved."
    )
    columns = [
        "address",
        ">size",
        ">in use",
        ">blocks",
        ">largest free",
        "█ used  ▒ partly  ░ free",
    ]
    return Table(f"Segments of {name} on {pool.device}", [*columns, "held most by"], rows, notes)
