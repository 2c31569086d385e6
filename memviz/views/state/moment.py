"""One pool at one moment: who held what, as a table and a flame graph, and its address map."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from memviz.analysis.breakdown import UNATTRIBUTED, at_end, at_peak, path_of
from memviz.history.layout import Stretch, layout_of
from memviz.ledger.ledger_set import Place, read_pools
from memviz.model.events import SHARED_STREAM
from memviz.model.readings import PoolReading
from memviz.model.site_totals import MAX_SITES, summarize_sites
from memviz.model.sites import OTHER_SITES, Site, Stack, shorten
from memviz.views.state.buckets import bucket_rows
from memviz.views.state.layers import LabelNames
from memviz.views.state.part import Part, seconds
from memviz.views.state.pool import site_entry

MAX_FLAMES, MAX_DEPTH = 500, 24
LEAST_SHARE_IN_FLAMES = 0.002
NO_SITE = -1
PIECE_FIELDS = ("size", "state", "stream", "blocks", "in_use", "requested", "site", "made")

_Path = tuple[tuple[str, ...], int, int]


class Moments:
    """Makes the parts of one run, and remembers what it has worked out about each stack."""

    def __init__(self, stack_of: Callable[[int], Stack], labels: LabelNames, start_ns: int) -> None:
        self._stack_of, self._labels, self._start_ns = stack_of, labels, start_ns
        self._known: dict[int, tuple[Site, tuple[str, ...]]] = {}

    def _about(self, number: int) -> tuple[Site, tuple[str, ...]]:
        if (about := self._known.get(number)) is None:
            stack = self._stack_of(number)
            about = self._known[number] = stack.site, path_of(stack) or (shorten(stack.site.label),)
        return about

    def renumber_cells(self) -> dict[str, Site]:
        """Gives the sites that have a new label, by their old one."""
        renamed = {}
        for number, (site, path) in self._known.copy().items():
            if site.label.startswith("Cell [") or any("Cell [" in name for name in path):
                del self._known[number]
                if (now := self.site_of(number)).label != site.label:
                    renamed[site.label] = now
        return renamed

    def site_of(self, number: int) -> Site:
        return self._about(number)[0]

    def latest(self, place: Place) -> Part:
        """With the figures of each site over the whole run."""
        (pool,) = read_pools([place], ["stacks"])
        whole_run = [
            site_entry(Site(UNATTRIBUTED if s.blocks is None else s.site, s.function, s.code))
            | {"at_peak": s.at_peak_bytes, "allocations": s.allocations}
            for s in summarize_sites(pool, self.site_of)
        ]
        return self._of(place, pool) | {"whole_run": whole_run}

    def earlier(self, place: Place, whole_run: PoolReading) -> Part:
        (pool,) = read_pools([place], ["stacks", "buckets"])
        return self._of(place, pool) | {"buckets": bucket_rows(pool, whole_run)}

    def peak(self, place: Place) -> Part:
        """What the ledger knows of it however long ago it was, which is all but its blocks."""
        (pool,) = read_pools([place], ["stacks"])
        held = {row.stack: (row.at_peak_bytes, None) for row in pool.stacks}
        part = self._holdings(held, pool.counters.peak_in_use_bytes)[0]
        return part | self._labels.moment(at_peak(pool).by_label())

    def _of(self, place: Place, pool: PoolReading) -> Part:
        held = {row.stack: (row.in_use_bytes, row.blocks) for row in pool.stacks}
        part, places = self._holdings(held, pool.counters.in_use_bytes)
        part |= self._labels.moment(at_end(pool).by_label())
        return part | {
            "time": seconds(max(pool.counters.changed_ns, self._start_ns), self._start_ns),
            "reserved": None if "reserved_bytes" in pool.unknown else pool.counters.reserved_bytes,
            "layout": self._layout(layout_of(place.ledger), places, pool),
        }

    def _holdings(
        self, held: Mapping[int, tuple[int, int | None]], in_use: int
    ) -> tuple[Part, dict[str, int]]:
        """Also gives each site's place in the list."""
        sites: dict[str, Site] = {}
        nbytes: Counter[str] = Counter()
        blocks: Counter[str] = Counter()
        for stack, (size, count) in held.items():
            if size > 0:
                site = self.site_of(stack)
                sites.setdefault(site.label, site)
                nbytes[site.label] += size
                blocks[site.label] += count or 0
        for label, _ in nbytes.most_common()[MAX_SITES:]:
            if label != OTHER_SITES.label:
                nbytes[OTHER_SITES.label] += nbytes.pop(label)
                blocks[OTHER_SITES.label] += blocks[label]
        if (unattributed := in_use - nbytes.total()) > 0:
            nbytes[UNATTRIBUTED] = unattributed
        ranked = [label for label, _ in nbytes.most_common()]
        places = {label: place for place, label in enumerate(ranked)}
        other = places.get(OTHER_SITES.label, NO_SITE)
        paths = [
            (path, size, places.get(site.label, other))
            for stack, (size, _) in held.items()
            if size > 0
            for site, path in [self._about(stack)]
        ]
        if unattributed > 0:
            paths.append(((UNATTRIBUTED,), unattributed, places[UNATTRIBUTED]))
        rows = [
            site_entry(sites.get(label, Site(label)))
            | {"bytes": nbytes[label], "blocks": blocks[label] or None}
            for label in ranked
        ]
        names = [shorten(label) for label in ranked]
        flames = sorted(_flames(paths, names, LEAST_SHARE_IN_FLAMES * in_use))
        if len(flames) > MAX_FLAMES:
            least = sorted(flame[2] for flame in flames)[-MAX_FLAMES - 1]
            flames = [flame for flame in flames if flame[2] > least]
        return {"in_use": in_use, "sites": rows, "flames": flames}, places

    def _layout(self, stretches: list[Stretch], places: dict[str, int], pool: PoolReading) -> Part:
        """Each piece has the `PIECE_FIELDS`. When it was made is negative if unknown."""
        other = places.get(OTHER_SITES.label, NO_SITE)
        streams: dict[int, int] = {}
        pieces = array("d")
        for stretch in stretches:
            for p in stretch.pieces:
                site = places.get(self.site_of(p.stack).label, other) if p.blocks else NO_SITE
                made = seconds(p.time_ns, self._start_ns) if p.time_ns > self._start_ns else -1
                stream = streams.setdefault(p.stream, len(streams))
                pieces.extend((p.size_bytes, p.state, stream, p.blocks, p.in_use_bytes))
                pieces.extend((p.requested_bytes, site, made))
        releasable = pool.releasable_bytes if pool.detail == "segments" else 0
        return {
            "stretches": [
                [hex(s.address), s.size_bytes, s.segments, len(s.pieces)] for s in stretches
            ],
            "pieces": pieces.tobytes(),
            "streams": list(map(_stream_name, streams)),
            "releasable": releasable,
        }


def _stream_name(stream: int) -> str:
    if stream == SHARED_STREAM:
        return "any stream"
    return f"stream {stream % 2**64:#x}" if stream else "default stream"


def _flames(
    paths: list[_Path],
    site_names: list[str],
    least: float,
    level: int = 0,
    depth: int = 0,
    x: int = 0,
) -> Iterator[tuple[int, int, int, str, int]]:
    """(depth, offset, bytes, name, site) of each frame, outermost first. Of a run of frames that
    all hold the same bytes, only a site's own line and the last are kept."""
    under: defaultdict[str, list[_Path]] = defaultdict(list)
    for path in paths:
        if level < len(path[0]):
            under[path[0][level]].append(path)
    groups = [(sum(path[1] for path in group), name, group) for name, group in under.items()]
    for nbytes, name, group in sorted(groups, key=lambda each: (-each[0], each[1])):
        if nbytes < least or depth >= MAX_DEPTH:
            return
        sites = {path[2] for path in group}
        site = sites.pop() if len(sites) == 1 else NO_SITE
        at, row, first = level, depth, group[0][0]
        while True:
            goes_on = all(len(p) > at + 1 and p[at + 1] == first[at + 1] for p, _, _ in group)
            is_site = site != NO_SITE and f"{name} ".startswith(f"{site_names[site]} ")
            if is_site or not goes_on:
                yield row, x, nbytes, name, site
                row += 1
            if not goes_on:
                break
            at += 1
            name = first[at]
        yield from _flames(group, site_names, least, at + 1, row, x)
        x += nbytes
