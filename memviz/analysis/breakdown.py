"""Who held what in one pool at one moment: by role, layer, site, phase and library frame."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memviz.analysis.layers import LayerNames, LayerNode, LayerShare, RoleShare, role_shares
from memviz.analysis.phases import (
    LIKELY_ROLES,
    OTHER,
    describe,
    library_frame,
    phase_of,
    stackless_is_backward,
)
from memviz.analysis.pools import summarize_pool
from memviz.model.evidence import FailureContext
from memviz.model.labels import Layer, Role, has_role
from memviz.model.readings import PoolReading
from memviz.model.site_totals import ranked
from memviz.model.sites import BACKWARD_FRAME, UNATTRIBUTED_SITE, Frame, Stack, is_cell, shorten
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
    """Largest first. The rest of `bytes` was allocated in this frame itself."""


@dataclass(frozen=True, repr=False)
class Breakdown(Tabular):
    """Its `roles`, `layers`, `sites`, `phases`, `frames` and `tree` each add up to the total."""

    pool: str
    device: str
    moment: str
    in_use_bytes: int
    sites: tuple[Share, ...]
    phases: tuple[Share, ...]
    frames: tuple[Share, ...]
    """By the innermost frame in a library such as Transformers, or else in the array library."""
    tree: tuple[CallNode, ...]
    notes: tuple[str, ...]
    """Why the figures may not be exact."""
    roles: tuple[RoleShare, ...]
    roles_are_estimates: bool
    """True if the roles are guessed from the phases, as they are for a PyTorch snapshot."""
    layers: tuple[LayerShare, ...]
    _groups: tuple[LayerNode, ...] = dataclasses.field(default=(), compare=False)
    """Empty unless a block has a layer."""

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        data = dataclasses.asdict(dataclasses.replace(self, _groups=()), dict_factory=with_lists)
        del data["_groups"]
        data["layers"] = [
            {"name": layer.name, "class": layer.class_name, "bytes": layer.bytes}
            for layer in self.layers
        ]
        return data

    def _tables(self) -> list[Table]:
        title = f"{self.pool} on {self.device} {self.moment}: {format_bytes(self.in_use_bytes)}"
        by_site = self._table(f"{title}, by site", "site", self.sites)
        by_layer = f"{title}, by layer" if self.roles_are_estimates else "By layer"
        tables = [*self._model_tables(f"{title}, by role", by_layer), by_site]
        if self._groups:
            tables[-1] = dataclasses.replace(by_site, title="By site")
        tables = [
            dataclasses.replace(tables[0], notes=self.notes),
            *tables[1:],
            *self._finer_tables(),
        ]
        rows = list(self._tree_rows(self.tree, ""))
        notes = [f"Showing {MAX_TREE_ROWS} of {len(rows):,} rows."] * (len(rows) > MAX_TREE_ROWS)
        return [*tables, Table("Call tree", [">bytes", "call"], rows[:MAX_TREE_ROWS], notes)]

    def _model_tables(self, roles: str, layers: str, most: int = MAX_ROWS_PRINTED) -> list[Table]:
        """The tables by role and by layer. `roles` and `layers` are their titles."""
        if not self._groups:
            return []
        named = tuple(Share(Role[role.name.upper()].plural, role.bytes) for role in self.roles)
        groups = tuple(Share(node.name, node.bytes) for node in self._groups)
        by_layer = self._table(layers, "layer", groups, most)
        notes = [*(node.about for node in self._groups[:most]), ""]
        rows = [[*row, note] for row, note in zip(by_layer.rows, notes, strict=False)]
        by_role = [] if self.roles_are_estimates else [self._table(roles, "role", named)]
        return [*by_role, Table(layers, [*by_layer.columns, "what"], rows)]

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
    labelled: Sequence[tuple[int, int, int]] = ()
    """(label, bytes in use, bytes requested). A label may occur more than once."""

    def by_label(self) -> Counter[int]:
        """What has no label is under 0."""
        totals: Counter[int] = Counter()
        for label, nbytes, _ in self.labelled:
            totals[label] += nbytes
        totals[0] = self.in_use_bytes - totals.total()
        return +totals


def at_peak(pool: PoolReading) -> Holdings:
    summary, doubt = summarize_pool(pool), None
    for fields, what in (
        (summary.estimates, "an estimate"),
        (summary.lower_bounds, "a lower bound"),
    ):
        if "peak_in_use_bytes" in fields:
            doubt = f"The peak of {pool.name} on {pool.device} is {what}; its summary says why."
    labelled = [(r.label, r.at_peak_bytes, r.requested_at_peak_bytes) for r in pool.labels]
    by_stack = {r.stack: r.at_peak_bytes for r in pool.stacks}
    return Holdings(pool.counters.peak_in_use_bytes, by_stack, doubt, labelled)


def at_end(pool: PoolReading) -> Holdings:
    labelled = [(r.label, r.in_use_bytes, r.requested_bytes) for r in pool.labels]
    by_stack = {r.stack: r.in_use_bytes for r in pool.stacks}
    return Holdings(pool.counters.in_use_bytes, by_stack, None, labelled)


def at_failure(context: FailureContext) -> Holdings:
    by_stack: Counter[int] = Counter()
    for row in context.survey.holdings if context.survey else ():
        by_stack[row.stack] += row.in_use_bytes
    rows = context.survey.labelled if context.survey else ()
    labelled = [(row.label, row.in_use_bytes, row.requested_bytes) for row in rows]
    return Holdings(context.in_use_bytes, by_stack, None, labelled)


def break_down(
    pool: PoolReading,
    held: Holdings,
    moment: str,
    stack_of: Callable[[int], Stack],
    layers: Mapping[int, Layer],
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
    names, by_label = LayerNames(layers if held.labelled else {}), held.by_label()
    requested: Counter[int] = Counter()
    for label_number, _, nbytes in held.labelled:
        requested[label_number] += nbytes
    is_guess = (
        not any(map(has_role, by_label))
        and pool.traits.has_autograd
        and bool(phases.keys() & LIKELY_ROLES)
    )
    has_layers = any(map(names.layer, by_label))
    return Breakdown(
        pool.name,
        pool.device,
        moment,
        held.in_use_bytes,
        _shares(sites),
        _shares(phases),
        _shares(frames),
        _tree(paths) if with_tree else (),
        (held.doubt,) if held.doubt else (),
        _guessed_roles(phases) if is_guess else tuple(role_shares(by_label, requested)),
        is_guess,
        names.shares(by_label),
        tuple(names.groups(by_label)) if has_layers else (),
    )


def _shares(totals: Counter[str]) -> tuple[Share, ...]:
    return tuple(Share(*pair) for pair in ranked(totals.items()))


def _guessed_roles(phases: Counter[str]) -> tuple[RoleShare, ...]:
    totals: Counter[str] = Counter()
    for phase, nbytes in phases.items():
        totals[LIKELY_ROLES.get(phase, Role.OTHER).key] += nbytes
    return tuple(RoleShare(name, nbytes, None) for name, nbytes in ranked(totals.items()))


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
    if frame == BACKWARD_FRAME:
        return True
    return frame[1] > 0 and (frame[0].endswith(".py") or frame[0].startswith("<") or is_cell(frame))


def _tree(paths: list[tuple[tuple[str, ...], int]], depth: int = 0) -> tuple[CallNode, ...]:
    under: defaultdict[str, list[tuple[tuple[str, ...], int]]] = defaultdict(list)
    for path, nbytes in paths:
        if depth < len(path):
            under[path[depth]].append((path, nbytes))
    totals = ranked((name, sum(nbytes for _, nbytes in rest)) for name, rest in under.items())
    return tuple(CallNode(name, nbytes, _tree(under[name], depth + 1)) for name, nbytes in totals)
