"""Joins the arrays that a search finds to the lines that made their blocks."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from memviz.holders import array_text, group_name, holder_of, letting_go, name_of, search
from memviz.holders.walk import MODULE, VARIABLE, Sighting, Way
from memviz.ledger.ledger_set import Place, read_pools
from memviz.model.keepers import MOST_KEEPERS, Keeper
from memviz.model.sites import Site

# About this many of a variable's blocks are sampled to find the container that they share.
SAMPLE = 50


def find_keepers(
    places: Sequence[Place],
    site_of: Callable[[int], Site],
    seconds: float,
    when: str,
    *,
    address: int | None = None,
    is_asked_for: bool = True,
) -> list[Keeper]:
    """Finds what holds every block, or only the one at `address`. Unless the user asked for the
    search, it collects no garbage, which would change the job, and it leaves out installed modules
    and dicts' keys."""
    blocks, _ = search(seconds, thoroughly=is_asked_for)
    found = {(block[0].array.device, block[0].array.address): block for block in blocks}
    site_of = functools.cache(site_of)
    groups: defaultdict[tuple[int, str, str], list[list[Sighting]]] = defaultdict(list)
    for pool in read_pools(places, ["layout"]):
        for row in pool.blocks:
            if address in (None, row.address) and (block := found.get((pool.device, row.address))):
                label = site_of(row.stack).label
                groups[pool.number, label, group_name(block[0].ways[0])].append(block)
    ranked = sorted(groups.items(), key=lambda pair: -_size_of(pair[1]))
    graphs = [pair for pair in ranked[MOST_KEEPERS:] if pair[1][0][0].array.has_graph]
    keepers = [
        _keeper(pool, site, group, when, with_keys=is_asked_for)
        for (pool, site, _), group in [*ranked[:MOST_KEEPERS], *graphs]
    ]
    keepers.sort(key=lambda each: (not (each.has_graph and each.blocks > 1), -each.size_bytes))
    return keepers[:MOST_KEEPERS]


def _size_of(blocks: list[list[Sighting]]) -> int:
    return sum(block[0].array.block_bytes for block in blocks)


def _keeper(
    pool: int, site: str, blocks: list[list[Sighting]], when: str, *, with_keys: bool
) -> Keeper:
    def told(way: Way) -> Way:
        return way if with_keys else way.without_keys()

    block = max(blocks, key=lambda block: block[0].array.block_bytes)
    largest = holder_of([each._replace(ways=list(map(told, each.ways))) for each in block[:9]])
    name, fix = largest.name, largest.fix
    if len(blocks) > 1:
        sample = [*blocks[:: len(blocks) // SAMPLE + 1], blocks[-1]]
        name, fix = _container([told(block[0].ways[0]) for block in sample])
    return Keeper(
        pool,
        site,
        name,
        len(blocks),
        _size_of(blocks),
        array_text(largest),
        fix,
        any(block[0].array.has_graph for block in blocks),
        when,
    )


def _container(ways: list[Way]) -> tuple[str, str]:
    """The innermost thing that they all pass through, and how to let go of them."""
    steps = zip(*(way.spelt() for way in ways), strict=False)
    shared = len(list(itertools.takewhile(lambda each: len(set(each)) == 1, steps)))
    first = common = ways[0]
    shared = min(shared, max(first.length, 1))  # with their keys left out, they may be spelt alike
    while common.before is not None and common.length >= shared:
        common = common.before
    code = "".join(common.spelt()).rpartition("(): ")[2]
    is_an_item = first.before is common and first.can_delete and first.spelt()[-1].startswith("[")
    if is_an_item and first.kind in (VARIABLE, MODULE) and not re.search(r"[<(…]", code):
        return name_of(common), f"{code}.clear()"
    return name_of(common), letting_go(first, whole=True)
