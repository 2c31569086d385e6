"""The variables that keep a line's blocks alive."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, Self

from memviz.model.names import text
from memviz.model.units import counted, format_bytes, whole_number

MOST_KEEPERS = 200


class Keeper(NamedTuple):
    """One variable, and the blocks of one line of one pool that it holds."""

    pool: int
    site: str
    name: str
    blocks: int
    size_bytes: int
    array: str
    """The dtype and shape of the largest array."""
    fix: str
    has_graph: bool
    when: str
    """Such as "at the failure"."""

    @classmethod
    def from_saved(cls, row: Sequence[Any]) -> Self:
        pool, blocks, nbytes = (whole_number("a count", row[n], 0, 2**63) for n in (0, 3, 4))
        site, name, array, fix, when = (text(row[n]) for n in (1, 2, 5, 6, 8))
        return cls(pool, site, name, blocks, nbytes, array, fix, bool(row[7]), when)

    @property
    def held(self) -> str:
        count = "" if self.blocks == 1 else f"{counted(self.blocks, 'array')} such as "
        return f"{count}{self.array}, {format_bytes(self.size_bytes)}"


def keepers_of(keepers: Iterable[Keeper], pool: int, sites: Collection[str]) -> list[Keeper]:
    """Largest first."""
    found = (keeper for keeper in keepers if keeper.pool == pool and keeper.site in sites)
    return sorted(found, key=lambda keeper: -keeper.size_bytes)


def keepers_of_graphs(keepers: Iterable[Keeper], pool: int) -> list[Keeper]:
    """The variables that keep autograd graphs alive. A graph's own blocks have no variable."""
    found = (keeper for keeper in keepers if keeper.pool == pool and keeper.has_graph)
    return sorted(found, key=lambda keeper: -keeper.blocks)
