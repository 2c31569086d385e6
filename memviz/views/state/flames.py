"""The calls that made a pool's blocks, as a flame graph."""

import heapq
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from memviz.views.state.address_map import NO_SITE
from memviz.views.state.part import Part

MAX_FLAMES, MAX_DEPTH, MAX_PLACED = 500, 24, 1000
LEAST_SHARE = 0.002


class CallPath(NamedTuple):
    names: tuple[str, ...]
    bytes: int
    site: int
    stack: int


class Flame(NamedTuple):
    depth: int
    offset: int
    bytes: int
    name: str
    site: int
    stack: int
    """The largest that passes through it."""


def flames_part(paths: list[CallPath], site_names: Sequence[str], in_use: int) -> Part:
    """`stack_offsets` has pairs of a stack and an offset that is within each of its flames."""
    offsets: dict[int, int] = {}
    flames = list(_flames(paths, site_names, LEAST_SHARE * in_use, offsets))
    # No flame is wider than its parent, so each that is kept has its parent.
    flames = heapq.nsmallest(MAX_FLAMES, flames, key=lambda flame: (-flame.bytes, flame.depth))
    placed = (p.stack for p in heapq.nlargest(MAX_PLACED, paths, key=lambda path: path.bytes))
    pairs = (n for stack in placed if stack in offsets for n in (stack, offsets[stack]))
    return {"flames": sorted(map(tuple, flames)), "stack_offsets": array("d", pairs).tobytes()}


def _flames(
    paths: list[CallPath],
    site_names: Sequence[str],
    least: float,
    offsets: dict[int, int],
    level: int = 0,
    depth: int = 0,
    x: int = 0,
) -> Iterator[Flame]:
    """Of a run of frames that all hold the same bytes, only sites' lines and the last are kept."""
    under: defaultdict[str, list[CallPath]] = defaultdict(list)
    for path in paths:
        if level < len(path.names):
            under[path.names[level]].append(path)
    groups = [(sum(path.bytes for path in group), name, group) for name, group in under.items()]
    for nbytes, name, group in sorted(groups, key=lambda each: (-each[0], each[1])):
        if nbytes < least or depth >= MAX_DEPTH:
            return
        offsets.update(dict.fromkeys((path.stack for path in group), x + nbytes - 1))
        sites, largest = {path.site for path in group}, max(group, key=lambda path: path.bytes)
        lines = {site_names[site] for site in sites - {NO_SITE}}
        site = sites.pop() if len(sites) == 1 else NO_SITE
        at, row, first = level, depth, group[0].names
        while True:
            goes_on = all(len(p) > at + 1 and p[at + 1] == first[at + 1] for p, *_ in group)
            if name in lines or name.rpartition(" in ")[0] in lines or not goes_on:
                yield Flame(row, x, nbytes, name, site, largest.stack)
                row += 1
            if not goes_on:
                break
            at += 1
            name = first[at]
        yield from _flames(group, site_names, least, offsets, at + 1, row, x)
        x += nbytes
