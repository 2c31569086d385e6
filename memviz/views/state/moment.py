"""One pool at one moment: who held what, as a table and a flame graph, and its address map."""

from collections import Counter
from collections.abc import Callable, Mapping

from memviz.analysis.breakdown import UNATTRIBUTED, at_end, at_peak, path_of
from memviz.ledger.ledger_set import Place, read_pools
from memviz.model.readings import PoolReading
from memviz.model.site_totals import MAX_SITES, summarize_sites
from memviz.model.sites import OTHER_SITES, Site, Stack, shorten
from memviz.views.state.address_map import NO_SITE, map_of, stacks_on
from memviz.views.state.buckets import bucket_rows
from memviz.views.state.flames import CallPath, flames_part
from memviz.views.state.layers import LabelNames
from memviz.views.state.part import Part, seconds
from memviz.views.state.pool import site_entry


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
        """With the figures of each site over the whole run, and without the address map."""
        (pool,) = read_pools([place], ["stacks"])
        whole_run = [
            site_entry(Site(UNATTRIBUTED if s.blocks is None else s.site, s.function, s.code))
            | {"at_peak": s.at_peak_bytes, "allocations": s.allocations}
            for s in summarize_sites(pool, self.site_of)
        ]
        return self._of(pool) | {"whole_run": whole_run}

    def earlier(self, place: Place, whole_run: PoolReading) -> Part:
        (pool,) = read_pools([place], ["stacks", "buckets"])
        layout = self.address_map(place, pool)
        return self._of(pool) | {"buckets": bucket_rows(pool, whole_run), "layout": layout}

    def peak(self, place: Place) -> Part:
        """What the ledger knows of it however long ago it was, which is all but its blocks."""
        (pool,) = read_pools([place], ["stacks"])
        held = {row.stack: (row.at_peak_bytes, None) for row in pool.stacks}
        part = self._holdings(held, pool.counters.peak_in_use_bytes)
        return part | self._labels.moment(at_peak(pool).by_label())

    def _of(self, pool: PoolReading) -> Part:
        held = {row.stack: (row.in_use_bytes, row.blocks) for row in pool.stacks}
        part = self._holdings(held, pool.counters.in_use_bytes)
        part |= self._labels.moment(at_end(pool).by_label())
        return part | {
            "time": seconds(max(pool.counters.changed_ns, self._start_ns), self._start_ns),
            "reserved": None if "reserved_bytes" in pool.unknown else pool.counters.reserved_bytes,
        }

    def _holdings(self, held: Mapping[int, tuple[int, int | None]], in_use: int) -> Part:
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
            CallPath(path, size, places.get(site.label, other), stack)
            for stack, (size, _) in held.items()
            if size > 0
            for site, path in [self._about(stack)]
        ]
        if unattributed > 0:
            paths.append(CallPath((UNATTRIBUTED,), unattributed, places[UNATTRIBUTED], NO_SITE))
        largest = {path.site: path.stack for path in sorted(paths, key=lambda path: path.bytes)}
        stacks = Counter(path.site for path in paths)
        rows = [
            site_entry(sites.get(label, Site(label)))
            | {"bytes": nbytes[label], "blocks": blocks[label] or None}
            | {"stack": largest.get(place, NO_SITE), "stacks": stacks[place]}
            for place, label in enumerate(ranked)
        ]
        names = [shorten(label) for label in ranked]
        return {"in_use": in_use, "sites": rows, **flames_part(paths, names, in_use)}

    def address_map(self, place: Place, pool: PoolReading | None = None) -> Part:
        pool = pool or read_pools([place], [])[0]
        return map_of(place, pool, self.site_of, self._labels, self._start_ns)


def stacks_in(moment: Part) -> set[int]:
    """Those that the inspector may show."""
    found = {site["stack"] for site in moment.get("sites", ())}
    found |= {flame[-1] for flame in moment.get("flames", ())}
    return (found | (stacks_on(moment["layout"]) if "layout" in moment else set())) - {NO_SITE}
