"""Who held what in one pool at one moment: by site, by phase, by library frame, and as a tree."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from memviz.analysis.phases import OTHER, describe, library_frame, phase_of, stackless_is_backward
from memviz.analysis.pools import summarize_pool
from memviz.model.readings import PoolReading
from memviz.model.site_totals import ranked
from memviz.model.sites import UNATTRIBUTED_SITE, Frame, Stack, is_cell, shorten
from memviz.model.tables import Table, Tabular, with_lists
from memviz.model.units import format_bytes

MAX_ROWS_PRINTED = 10
MAX_TREE_ROWS = 40
LEAST_SHARE_PRINTED = 0.02
MAX_DEPTH = 200
UNATTRIBUTED = UNATTRIBUTED_SITE.label


@dataclass(frozen=True)
class Share:
    name: str
    bytes: int


@dataclass(frozen=True)
class CallNode:
    """A frame, with the bytes of all that was allocated under it."""

    name: str
    bytes: int
    calls: tuple["CallNode", ...]
    """Largest first. What they leave of `bytes` was allocated in this frame itself."""


@dataclass(frozen=True, repr=False)
class Breakdown(Tabular):
    """Each of `sites`, `phases`, `frames` and `tree` adds up to `in_use_bytes`."""

    pool: str
    device: str
    moment: str
    in_use_bytes: int
    sites: tuple[Share, ...]
    phases: tuple[Share, ...]
    frames: tuple[Share, ...]
    """By the innermost frame of a library that is above the array library."""
    tree: tuple[CallNode, ...]
    notes: tuple[str, ...]
    """Why the figures may not be exact."""

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        return dataclasses.asdict(self, dict_factory=with_lists)

    def _tables(self) -> list[Table]:
        title = f"{self.pool} on {self.device} {self.moment}: {format_bytes(self.in_use_bytes)}"
        by_site = self._table(f"{title}, by site", "site", self.sites)
        tables = [dataclasses.replace(by_site, notes=self.notes), *self._finer_tables()]
        rows = list(self._tree_rows(self.tree, ""))
        notes = [f"Showing {MAX_TREE_ROWS} of {len(rows):,} rows."] * (len(rows) > MAX_TREE_ROWS)
        return [*tables, Table("CallNode tree", [">bytes", "call"], rows[:MAX_TREE_ROWS], notes)]

    def _finer_tables(self, suffix: str = "", most: int = MAX_ROWS_PRINTED) -> list[Table]:
        tables = []
        if any(share.name not in (OTHER, UNATTRIBUTED) for share in self.phases):
            tables.append(self._table(f"By phase{suffix}", "phase", self.phases))
        if sum(not share.name.startswith("(") for share in self.frames) > 1:
            tables.append(self._table(f"By library frame{suffix}", "frame", self.frames, most))
        return tables

    def _table(
        self, title: str, column: str, shares: tuple[Share, ...], most: int = MAX_ROWS_PRINTED
    ) -> Table:
        shown = list(shares[:most])
        if rest := shares[most:]:
            shown.append(Share(f"({len(rest):,} more)", sum(share.bytes for share in rest)))
        rows = [
            [shorten(s.name), format_bytes(s.bytes), f"{s.bytes / (self.in_use_bytes or 1):.0%}"]
            for s in shown
        ]
        return Table(title, [column, ">bytes", ">share"], rows)

    def _tree_rows(self, calls: tuple[CallNode, ...], indent: str) -> Iterable[list[str]]:
        """A run of calls that all have the same bytes is shown by its last."""
        for call in calls:
            if call.bytes >= LEAST_SHARE_PRINTED * self.in_use_bytes:
                last = call
                while len(last.calls) == 1 and last.calls[0].bytes == last.bytes:
                    last = last.calls[0]
                name = call.name if last is call else f"{call.name} … {last.name}"
                yield [format_bytes(call.bytes), indent + name]
                yield from self._tree_rows(last.calls, indent + "· ")


class Holdings(NamedTuple):
    """A pool's bytes in use at a moment, and how many of them each stack had."""

    in_use_bytes: int
    by_stack: Mapping[int, int]
    doubt: str | None = None


def at_peak(pool: PoolReading) -> Holdings:
    rows = pool.stacks
    summary, doubt = summarize_pool(pool), None
    for fields, what in (
        (summary.estimates, "an estimate"),
        (summary.lower_bounds, "a lower bound"),
    ):
        if "peak_in_use_bytes" in fields:
            doubt = f"The peak of {pool.name} on {pool.device} is {what}; its summary says why."
    return Holdings(
        pool.counters.peak_in_use_bytes, {r.stack: r.at_peak_bytes for r in rows}, doubt
    )


def at_end(pool: PoolReading) -> Holdings:
    return Holdings(pool.counters.in_use_bytes, {r.stack: r.in_use_bytes for r in pool.stacks})


def break_down(
    pool: PoolReading,
    held: Holdings,
    moment: str,
    stack_of: Callable[[int], Stack],
    *,
    with_tree: bool = True,
) -> Breakdown:
    sites: Counter[str] = Counter()
    phases: Counter[str] = Counter()
    frames: Counter[str] = Counter()
    paths: list[tuple[tuple[str, ...], int]] = []
    is_backward = stackless_is_backward(pool, stack_of)
    for number, nbytes in held.by_stack.items():
        if nbytes:
            stack = stack_of(number)
            label, phase = stack.site.label, phase_of(stack, is_backward)
            frame = library_frame(stack)
            sites[label] += nbytes
            phases[phase] += nbytes
            frames[describe(frame) if frame else f"({phase}, in no library)"] += nbytes
            if with_tree:
                paths.append((path_of(stack) or (label,), nbytes))
    if unattributed := held.in_use_bytes - sum(sites.values()):
        for totals in (sites, phases, frames):
            totals[UNATTRIBUTED] += unattributed
        paths.append(((UNATTRIBUTED,), unattributed))
    shares = (tuple(Share(*pair) for pair in ranked(c.items())) for c in (sites, phases, frames))
    by_site, by_phase, by_frame = shares
    return Breakdown(
        pool.name,
        pool.device,
        moment,
        held.in_use_bytes,
        by_site,
        by_phase,
        by_frame,
        _tree(paths) if with_tree else (),
        (held.doubt,) if held.doubt else (),
    )


def path_of(stack: Stack) -> tuple[str, ...]:
    """Outermost first. In a notebook it starts at the cell's line, not in the kernel or a magic."""
    frames = list(filter(_is_worth_a_row, reversed(stack.frames)))
    cells = [index for index, frame in enumerate(frames) if is_cell(frame)]
    bodies = [index for index in cells if frames[index][2] == "<module>"]
    start = bodies[-1] if bodies else min(cells, default=0)
    return tuple(map(describe, frames[start : start + MAX_DEPTH]))


def _is_worth_a_row(frame: Frame) -> bool:
    if frame[2].endswith("_call_impl"):  # PyTorch has two of these between any two modules
        return False
    return frame[1] > 0 and (frame[0].endswith(".py") or frame[0].startswith("<") or is_cell(frame))


def _tree(paths: list[tuple[tuple[str, ...], int]], depth: int = 0) -> tuple[CallNode, ...]:
    under: defaultdict[str, list[tuple[tuple[str, ...], int]]] = defaultdict(list)
    for path, nbytes in paths:
        if depth < len(path):
            under[path[depth]].append((path, nbytes))
    totals = ranked((name, sum(nbytes for _, nbytes in rest)) for name, rest in under.items())
    return tuple(CallNode(name, nbytes, _tree(under[name], depth + 1)) for name, nbytes in totals)
