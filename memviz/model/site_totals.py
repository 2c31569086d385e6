"""Which lines hold a pool's memory, now and at its peak."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from memviz.model.readings import PoolReading, StackRow
from memviz.model.sites import BEFORE_THE_WATCH, OTHER_SITES, UNATTRIBUTED_SITE, Site

MAX_SITES = 100


@dataclass(frozen=True)
class SiteSummary:
    """A pool's sites add up to its bytes in use, and to its peak. None means unknown."""

    pool: str
    device: str
    site: str
    function: str | None
    code: str | None
    in_use_bytes: int
    at_peak_bytes: int
    blocks: int | None
    allocations: int | None
    allocated_bytes: int | None


def weight(site: SiteSummary) -> tuple[int, int, int]:
    return max(site.at_peak_bytes, site.in_use_bytes), site.in_use_bytes, site.allocated_bytes or 0


def summarize_sites(
    pool: PoolReading, site_of: Callable[[int], Site], most: int = MAX_SITES
) -> list[SiteSummary]:
    """The top sites, then one entry for the others, and one for what we did not see."""

    def total(site: Site, rows: list[StackRow]) -> SiteSummary:
        sums = StackRow._make(map(sum, zip(*rows, strict=True)))
        counted = "allocations" not in pool.unknown and pool.detail != "counters"
        return SiteSummary(
            pool.name,
            pool.device,
            *site,
            sums.in_use_bytes,
            sums.at_peak_bytes,
            sums.blocks,
            sums.allocations if counted else None,
            sums.allocated_bytes if counted else None,
        )

    # By label, since a comprehension or a lambda is another function on the same line.
    by_line: defaultdict[str, list[StackRow]] = defaultdict(list)
    described: dict[str, Site] = {}
    for row in pool.stacks:
        site = site_of(row.stack)
        described.setdefault(site.label, site)
        by_line[site.label].append(row)
    others = by_line.pop(OTHER_SITES.label, [])
    sites = sorted((total(described[label], by_line[label]) for label in by_line), key=weight)[::-1]
    others += [row for site in sites[most:] for row in by_line[site.site]]
    del sites[most:]
    if others:
        sites.append(total(OTHER_SITES, others))

    counters = pool.counters
    unseen = max(counters.unattributed_bytes, 0), max(counters.unattributed_at_peak_bytes, 0)
    if any(unseen) and "in_use_bytes" not in pool.unknown:
        site = UNATTRIBUTED_SITE if counters.unseen_bytes or pool.polled else BEFORE_THE_WATCH
        sites.append(SiteSummary(pool.name, pool.device, *site, *unseen, None, None, None))
    return sites


def ranked(pairs: Iterable[tuple[str, int]]) -> list[tuple[str, int]]:
    return sorted(pairs, key=lambda pair: (-pair[1], pair[0]))
