"""What changed between two moments or two runs, by site, role and layer."""

import dataclasses
import itertools
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from memviz.analysis.breakdown import UNATTRIBUTED, Holdings
from memviz.analysis.layers import NO_LAYER, LayerNames
from memviz.model.labels import Role, role_in
from memviz.model.sites import Site, shorten
from memviz.model.tables import Table, Tabular, with_lists
from memviz.model.units import format_bytes, format_change

MAX_ROWS_PRINTED = 15


_Where = tuple[str, str]
"""A pool and its device."""


class Side(NamedTuple):
    sizes: Counter[tuple[_Where, Site]]
    doubts: list[str]
    roles: Counter[tuple[_Where, str]]
    layers: Counter[tuple[_Where, str]]
    """By pool and group of layers. Only pools that have labels are in `roles` and `layers`."""


@dataclass(frozen=True)
class SiteChange:
    pool: str
    device: str
    site: str | None
    """None for a pool's total. Where the two runs name a site differently, it is the second's."""
    before_bytes: int
    after_bytes: int
    change_bytes: int


@dataclass(frozen=True)
class ShareChange:
    """The change in one role, or in one group of layers."""

    pool: str
    device: str
    name: str
    before_bytes: int
    after_bytes: int
    change_bytes: int


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    """A pool's sites add up to its total. Each of its devices has rows of its own."""

    before: str
    after: str
    pools: tuple[SiteChange, ...]
    sites: tuple[SiteChange, ...]
    """The sites that changed, the largest change first."""
    notes: tuple[str, ...]
    roles: tuple[ShareChange, ...] = ()
    layers: tuple[ShareChange, ...] = ()
    """`roles` and `layers` have what changed, for the pools that know them on both sides."""

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        return dataclasses.asdict(self, dict_factory=with_lists)

    def _tables(self) -> list[Table]:
        def sizes(change: SiteChange | ShareChange) -> list[str]:
            signed = format_change(change.change_bytes)
            return [format_bytes(change.before_bytes), format_bytes(change.after_bytes), signed]

        def pool(change: SiteChange | ShareChange) -> str:
            is_alone = sum(each.pool == change.pool for each in self.pools) == 1
            return change.pool if is_alone else f"{change.pool} on {change.device}"

        columns, shown = [">before", ">after", ">change"], self.sites[:MAX_ROWS_PRINTED]
        notes = [] if shown else ["No site has changed."]
        if len(self.sites) > len(shown):
            notes.append(f"Showing {len(shown)} of {len(self.sites):,} sites.")
        title = f"In use, from {self.before} to {self.after}"
        sites = [[shorten(change.site or ""), pool(change), *sizes(change)] for change in shown]
        shares = [
            Table(
                f"{kind.title()}s that changed", [kind, "pool", *columns], rows[:MAX_ROWS_PRINTED]
            )
            for kind, changes in (("role", self.roles), ("layer", self.layers))
            if (rows := [[change.name, pool(change), *sizes(change)] for change in changes])
        ]
        return [
            Table(
                title,
                ["pool", *columns],
                [[pool(each), *sizes(each)] for each in self.pools],
                self.notes,
            ),
            *shares,
            Table("Sites that changed", ["site", "pool", *columns], sites, notes),
        ]


def side_of(
    pools: Iterable[tuple[_Where, Holdings]], site_of: Callable[[int], Site], names: LayerNames
) -> Side:
    side = Side(Counter(), [], Counter(), Counter())
    described: dict[str, Site] = {}
    for name, held in pools:
        for stack, nbytes in held.by_stack.items():
            site = site_of(stack)
            side.sizes[name, described.setdefault(site.label, site)] += nbytes
        side.sizes[name, Site(UNATTRIBUTED)] += held.in_use_bytes - sum(held.by_stack.values())
        for label, nbytes in held.by_label().items() if held.labelled else ():
            side.roles[name, role_in(label).key] += nbytes
            side.layers[name, names.group_of(label)] += nbytes
        side.doubts.extend(filter(None, [held.doubt]))
    return side


def compare(before: Side, after: Side, names: tuple[str, str]) -> Comparison:
    renamed = _matches({site for _, site in before.sizes}, {site for _, site in after.sizes})
    before = _on_the_devices_of(after, before)
    was: Counter[tuple[_Where, str | None]] = Counter()
    now: Counter[tuple[_Where, str | None]] = Counter()
    for side, totals, labels in ((before, was, renamed), (after, now, {})):
        for (pool, site), nbytes in side.sizes.items():
            totals[pool, labels.get(site, site.label)] += nbytes
            totals[pool, None] += nbytes
    changes = [SiteChange(*k[0], k[1], was[k], now[k], now[k] - was[k]) for k in {*was, *now}]
    changes.sort(key=lambda c: (-abs(c.change_bytes), c.pool, c.device, c.site or ""))
    pools = tuple(change for change in changes if change.site is None)
    sites = tuple(change for change in changes if change.site and change.change_bytes)
    sides = (("Before", before), ("After", after))
    notes = tuple(f"{which}: {doubt}" for which, side in sides for doubt in side.doubts)
    lacking = {(p.pool, p.device) for p in pools if p.before_bytes} - {p for p, _ in before.roles}
    lacking |= {(p.pool, p.device) for p in pools if p.after_bytes} - {p for p, _ in after.roles}
    roles = _changes(before.roles, after.roles, lacking)
    layers = _changes(before.layers, after.layers, lacking)
    if all(change.name == NO_LAYER for change in layers):
        layers = ()
    is_telling = any(change.name != Role.OTHER.key for change in roles)
    return Comparison(*names, pools, sites, notes, roles if is_telling else (), layers)


def _on_the_devices_of(after: Side, before: Side) -> Side:
    """Renames `before`'s devices, since a job may get cuda:0 once and cuda:3 the next time."""
    if {where for where, _ in before.sizes} == {where for where, _ in after.sizes}:
        return before  # as for two moments of one run

    def used(side: Side, pool: str) -> list[_Where]:
        return sorted({where for (where, _), n in side.sizes.items() if n and where[0] == pool})

    moved: dict[_Where, _Where] = {}
    for pool in {where[0] for where, _ in before.sizes}:
        if len(old := used(before, pool)) == len(new := used(after, pool)):
            moved |= zip(old, new, strict=True)

    def move(totals: Counter[Any]) -> Counter[Any]:
        found: Counter[Any] = Counter()
        for (where, key), nbytes in totals.items():
            found[moved.get(where, where), key] += nbytes
        return found

    return Side(move(before.sizes), before.doubts, move(before.roles), move(before.layers))


def _changes(
    was: Counter[tuple[_Where, str]], now: Counter[tuple[_Where, str]], lacking: set[_Where]
) -> tuple[ShareChange, ...]:
    keys = (key for key in {*was, *now} if key[0] not in lacking and was[key] != now[key])
    changes = (ShareChange(*k[0], k[1], was[k], now[k], now[k] - was[k]) for k in keys)
    return tuple(sorted(changes, key=lambda c: (-abs(c.change_bytes), c.pool, c.device, c.name)))


class _Line(NamedTuple):
    file: str
    number: str


def _line_of(site: Site) -> _Line | None:
    found = re.fullmatch(r"(.*):(\d+)", site.label, re.DOTALL)
    return _Line(found[1], found[2]) if found else None


def _matches(before: set[Site], after: set[Site]) -> dict[Site, str]:
    """Each earlier site's label in the later run, matched by its code, or else its line number."""
    lines = {site: line for site in before | after if (line := _line_of(site))}
    files = _same_files(*({lines[s].file for s in side if s in lines} for side in (before, after)))
    by_code: dict[object, list[Site]] = {}
    for site in after:
        if site in lines and site.code:
            by_code.setdefault((lines[site].file, site.function, site.code), []).append(site)
    by_label, matches = {site.label: site for site in after}, {}
    for site in before:
        if site in lines and (file := files.get(lines[site].file)) is not None:
            label = f"{file}:{lines[site].number}"
            alike = by_code.get((file, site.function, site.code), [])
            there = by_label.get(label)
            if len(alike) == 1 and not (there and there.code == site.code):
                label = alike[0].label
            elif site.code and there is None:
                continue  # it has moved and changed, or is gone
            matches[site] = label
    return matches


def _same_files(before: set[str], after: set[str]) -> dict[str, str]:
    """Pairs the files of two runs, preferring those whose paths share the longest ending."""

    def backwards(path: str) -> list[str]:
        return re.split(r"[/\\]", path)[::-1]

    def shared(a: str, b: str) -> int:
        return sum(itertools.takewhile(bool, map(operator.eq, backwards(a), backwards(b))))

    by_name: dict[str, list[str]] = {}
    for path in after:
        by_name.setdefault(backwards(path)[0], []).append(path)
    pairs = [
        (a != b, -shared(a, b), a, b) for a in before for b in by_name.get(backwards(a)[0], ())
    ]
    files: dict[str, str] = {}
    taken = set()
    for _, _, a, b in sorted(pairs):
        if a not in files and b not in taken:
            files[a] = b
            taken.add(b)
    return files
