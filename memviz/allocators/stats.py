"""An allocator's own counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from memviz.allocators._native import Shard
from memviz.model.tables import Table, Tabular
from memviz.model.units import format_bytes, format_count, format_hit_rate


@dataclass(frozen=True, repr=False)
class Stats(Tabular):
    """A hit is a request met without going to the device; a miss is any other that was met."""

    name: str
    device: str
    requested_bytes: int
    in_use_bytes: int
    cached_bytes: int
    reserved_bytes: int
    hits: int
    misses: int
    note: str | None = field(default=None, compare=False)

    @classmethod
    def _of(cls, name: str, device: str, shards: Sequence[Shard], note: str | None) -> Self:
        counts = [shard.counts() for shard in shards]
        requested, in_use, reserved, hits, misses = map(sum, zip(*counts, strict=True))
        return cls(name, device, requested, in_use, reserved - in_use, reserved, hits, misses, note)

    def _tables(self) -> list[Table]:
        sizes = (self.requested_bytes, self.in_use_bytes, self.cached_bytes, self.reserved_bytes)
        row = [
            *map(format_bytes, sizes),
            *map(format_count, (self.hits, self.misses)),
            format_hit_rate(self.hits, self.misses),
        ]
        columns = [">requested", ">in use", ">cached", ">reserved", ">hits", ">misses", ">hit rate"]
        notes = [f"{self.name}: {self.note}."] if self.note else []
        return [Table(f"{self.name} on {self.device}", columns, [row], notes)]
