"""Names what keeps the largest arrays alive."""

import gc
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from memviz.holders.walk import CYCLE, MODULE, OUTPUT, TRACEBACK, VARIABLE, Sighting, Walk, Way
from memviz.model.tables import Rows, Table
from memviz.model.traits import traits_of
from memviz.model.units import format_bytes, format_count

MAX_GROUPS_PRINTED = 6
MAX_NAME_LENGTH = 200
MAX_FIXES = 3
SHARE_TO_WALK = 0.7

_ORDER = (VARIABLE, OUTPUT, TRACEBACK, MODULE, CYCLE)
_FIXES = {
    TRACEBACK: "raise any other error, such as 1/0, then call gc.collect()",
    CYCLE: "gc.collect()",
}


@dataclass(frozen=True)
class Holder:
    """One block of memory, and what keeps it alive."""

    name: str
    kind: str
    """Where the name starts: variable, output, traceback, module or cycle."""
    also: tuple[str, ...]
    """Some of the other names that keep it alive too."""
    size_bytes: int
    """The size of the whole block, even if the array is a view of a part."""
    shape: tuple[int, ...]
    dtype: str
    library: str
    device: str
    is_view: bool
    """All that is held is a view of a small part of the block."""
    fix: str


Holders = Rows[Holder]


class Group(NamedTuple):
    """The blocks that one variable keeps alive."""

    name: str
    blocks: int
    size_bytes: int


class Census(NamedTuple):
    """What a search found. It holds only numbers and strings, so it keeps no array alive."""

    largest: list[Holder]
    groups: list[Group]
    roles: Counter[str]
    found_bytes: Counter[tuple[str, str]]
    """For each library and device."""
    with_graphs: list[str]
    is_complete: bool


def take_census(count: int, seconds: float, only: Collection[tuple[str, str]] = ()) -> Census:
    """`only` limits it to those (library, device) pairs."""
    blocks, is_complete = search(seconds, thoroughly=True)
    blocks = [b for b in blocks if not only or (b[0].array.library, b[0].array.device) in only]
    return _census(blocks, count, is_complete)


def search(seconds: float, *, thoroughly: bool) -> tuple[list[list[Sighting]], bool]:
    """Gives the arrays on each block, the best named first, and whether it saw all in time."""
    collecting, walk = gc.isenabled(), Walk(seconds * SHARE_TO_WALK)
    gc.disable()  # or a cycle might go before it could be named
    try:
        walk.run(thoroughly=thoroughly)
        blocks: defaultdict[object, list[Sighting]] = defaultdict(list)
        for sighting in walk.sightings.values():
            blocks[sighting.array.device, sighting.array.address].append(sighting)
        for block in blocks.values():
            block.sort(key=lambda each: (_ORDER.index(each.ways[0].kind), -each.array.own_bytes))
        return list(blocks.values()), walk.is_complete
    finally:
        vars(walk).clear()
        if collecting:
            gc.enable()


def _census(blocks: list[list[Sighting]], count: int, is_complete: bool) -> Census:
    blocks.sort(key=lambda block: -block[0].array.block_bytes)
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    roles: Counter[str] = Counter()
    found: Counter[tuple[str, str]] = Counter()
    with_graphs: dict[str, None] = {}
    for block in blocks:
        array, way = block[0].array, block[0].ways[0]
        sizes[name := group_name(way)] += array.block_bytes
        counts[name] += 1
        roles[way.role or "other tensors"] += array.block_bytes
        found[array.library, array.device] += array.block_bytes
        if array.has_graph:
            with_graphs[name] = None
    groups = [Group(name, counts[name], nbytes) for name, nbytes in sizes.most_common()]
    return Census(
        list(map(holder_of, blocks[:count])), groups, roles, found, [*with_graphs], is_complete
    )


def group_name(way: Way) -> str:
    return name_of(way.root())


def name_of(way: Way) -> str:
    name = "".join(way.spelt())
    if len(name) > MAX_NAME_LENGTH:
        name = f"{name[: MAX_NAME_LENGTH // 2]}…{name[-MAX_NAME_LENGTH // 2 :]}"
    return f"an uncollected cycle, {name}" if way.kind == CYCLE else name


def holder_of(block: list[Sighting]) -> Holder:
    array, way = block[0].array, block[0].ways[0]
    ways = [each for sighting in block[:8] for each in sighting.ways]
    name, *others = dict.fromkeys(map(name_of, ways))
    is_view = sum(sighting.array.own_bytes for sighting in block) < (array.block_bytes - 512) / 2
    fixes = _fixes(ways, has_more=len(block) > 8)
    if is_view and way.kind in (VARIABLE, MODULE) and len(fixes) == 1:
        fixes = [f"keep its .{'clone' if array.library == 'pytorch' else 'copy'}() instead"]
    return Holder(
        name=name,
        kind=way.kind,
        also=tuple(others[:3]),
        size_bytes=array.block_bytes,
        shape=array.shape,
        dtype=array.dtype,
        library=array.library,
        device=array.device,
        is_view=is_view,
        fix="; ".join(fixes),
    )


def array_text(holder: Holder) -> str:
    return f"{'a view: ' * holder.is_view}{holder.dtype}{list(holder.shape)}"


def _fixes(ways: list[Way], *, has_more: bool) -> list[str]:
    """Where a variable holds a block in several ways, it is the variable that must go."""
    roots = Counter(map(group_name, ways))
    fixes = [letting_go(way, whole=roots[group_name(way)] > 1) for way in ways]
    if any(re.fullmatch(r"%xdel _\d+", fix) for fix in fixes):  # which also clears _, __ and ___
        fixes = [fix for fix in fixes if not re.fullmatch(r"%xdel _+", fix)]
    fixes = list(dict.fromkeys(fixes))
    return [
        *fixes[:MAX_FIXES],
        *["and more"] * (len(fixes) > MAX_FIXES or (has_more and len(fixes) > 1)),
    ]


def letting_go(way: Way, *, whole: bool) -> str:
    steps = way.spelt()
    steps[0] = steps[0].rpartition("(): ")[2]
    if way.kind in _FIXES:
        return _FIXES[way.kind]
    if steps[0].startswith("locals()["):
        return "locals().clear()"
    if way.kind == OUTPUT:
        return f"%xdel _{steps[1].strip('[]')}" if steps[0] == "Out" else f"%xdel {steps[0]}"
    if way.role == "gradients":
        return "optimizer.zero_grad()"
    if " (inside this _lru_cache_wrapper)" in steps:
        return f"{''.join(steps[: steps.index(' (inside this _lru_cache_wrapper)')])}.cache_clear()"
    is_spelt_out = way.can_delete and not re.search(r"[<(…]", "".join(steps[1:]))
    return f"del {''.join(steps) if is_spelt_out and not (whole or way.role) else steps[0]}"


def tabulate(census: Census, pools: dict[tuple[str, str], int]) -> Holders:
    """`pools` are the bytes in use of each library on each device."""
    rows = [
        [
            holder.name + f" (and {', '.join(holder.also)})" * bool(holder.also),
            format_bytes(holder.size_bytes),
            array_text(holder),
            f"{holder.library} {holder.device}",
            holder.fix,
        ]
        for holder in census.largest
    ]
    notes = [] if rows else ["No array was found."]
    for (library, device), in_use in pools.items():
        if (rest := in_use - census.found_bytes[library, device]) > max(in_use / 10, 2**20):
            notes.append(_unreached(library, device, rest, census))
    if not census.is_complete:
        notes.append("The time ran out before every object was looked at. Pass more seconds.")
    columns = ["holder", ">block", "array", "where", "to let go"]
    tables = [Table("The largest blocks", columns, rows, notes)]
    if any(group.blocks > 1 for group in census.groups):
        totals = [
            [group.name, format_count(group.blocks), format_bytes(group.size_bytes)]
            for group in census.groups[:MAX_GROUPS_PRINTED]
        ]
        tables.append(Table("By variable", ["holder", ">blocks", ">in all"], totals))
    return Rows(tuple(census.largest), tuple(tables))


def _unreached(library: str, device: str, nbytes: int, census: Census) -> str:
    note = (
        f"{format_bytes(nbytes)} in use in {library} on {device} is held by no Python object found"
    )
    if not traits_of(library).has_autograd:
        return f"{note}."
    note += ", as with workspaces and autograd graphs."
    if census.with_graphs:
        note += f" These keep a graph alive: {', '.join(census.with_graphs[:5])}."
    return note
