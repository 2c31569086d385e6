"""The tables that are exported, a column at a time."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.formats.export.levels import EVENT, EventsWithLevels, events_in, first_levels, stretches
from memviz.ledger.playback import Playback
from memviz.model.events import (
    BUFFER_KINDS,
    SHARED_STREAM,
    Call,
    Cause,
    Edge,
    Head,
    Kind,
    Outcome,
    Tally,
)
from memviz.model.labels import has_role, layer_in, role_in
from memviz.model.progress import Progress
from memviz.model.readings import BlockRow
from memviz.model.site_totals import SiteSummary, summarize_sites, weight

TABLES = ("events", "blocks", "sites")

_BLOCK_KINDS = (Kind.ALLOCATE, Kind.PENDING, Kind.FREE, Kind.LOST, Kind.FOUND, Kind.RELABEL)
_SEGMENT_KINDS = (Kind.RESERVE, Kind.RELEASE, Kind.FOUND_SEGMENT)
_WITHOUT_SITE = (Kind.RELEASE, Kind.SAMPLE, Kind.GAP, Kind.OPEN, Kind.CLOSE)
_WITHOUT_SIZE = (Kind.FAILURE, Kind.SAMPLE, Kind.MARK)


class ExportColumn(NamedTuple):
    """Integers or booleans, or else strings and None."""

    values: NDArray[Any]
    known: NDArray[np.bool_] | bool = True


Batch = dict[str, ExportColumn]
LaterLabels = dict[tuple[int, int], int]
"""By the time and the address of a block."""


def batches(playback: Playback, table: str, progress: Progress) -> Iterator[Batch]:
    """Gives at least one, so that a table with no rows still has its columns."""
    if table not in TABLES:
        raise ValueError(f'table must be "events", "blocks" or "sites", not {table!r}.')
    if table == "sites":
        yield _sites(playback)
    elif table == "blocks":
        yield _blocks(playback)
    elif playback.pieces:
        found_later = _labels_found_later(playback)
        for stretch in stretches(playback, first_levels(playback), progress):
            yield _events(playback, stretch, found_later)
    else:
        yield _events(playback, EventsWithLevels.unmeasured(np.zeros(0, EVENT)), {})


def _labels(keys: NDArray[Any], label: Callable[[int], str | None]) -> ExportColumn:
    distinct, positions = np.unique(keys, return_inverse=True)
    return ExportColumn(np.array([label(key) for key in distinct.tolist()], object)[positions])


def _events(playback: Playback, stretch: EventsWithLevels, found_later: LaterLabels) -> Batch:
    events, names = stretch.events, playback.names
    kinds = events["kind"].astype(np.int64)

    def among(*wanted: Kind) -> NDArray[np.bool_]:
        return np.isin(kinds, wanted)

    @functools.cache
    def subject(key: int) -> tuple[str | None, str | None, str | None]:
        kind, number = divmod(key, 2**32)
        if kind == Kind.MARK:
            return None, None, names.mark(number)
        if kind in BUFFER_KINDS:
            name, device = names.buffer(number)
            return None, device, name
        return *names.pool(number), None

    subjects = kinds << 32 | events["subject"]
    codes = ((kinds << 8 | events["code"]) << 8 | events["before"]) << 8 | events["after"]
    stacks = np.where(among(*_WITHOUT_SITE), 0, events["stack"])
    on_stream = among(*_BLOCK_KINDS, *_SEGMENT_KINDS, Kind.FAILURE, Kind.COPY)
    on_stream &= ~among(Kind.RELABEL)
    counted = among(Kind.TALLY) & (events["code"] < Tally.REQUESTED)
    return {
        "time_ns": ExportColumn(events["time_ns"] - playback.start_ns, playback.remarks.timed),
        "kind": _labels(kinds, lambda kind: Kind(kind).name.lower()),
        "pool": _labels(subjects, lambda key: subject(key)[0]),
        "device": _labels(subjects, lambda key: subject(key)[1]),
        "name": _labels(subjects, lambda key: subject(key)[2]),
        "detail": _labels(codes, _detail),
        "address": ExportColumn(events["address"], among(*_BLOCK_KINDS, *_SEGMENT_KINDS)),
        "size_bytes": ExportColumn(events["size"], ~(among(*_WITHOUT_SIZE) | counted)),
        "requested_bytes": ExportColumn(events["amount"], among(*_BLOCK_KINDS, Kind.FAILURE)),
        "duration_ns": ExportColumn(events["amount"], among(Kind.COPY) & (events["amount"] > 0)),
        "stream": ExportColumn(events["stream"], on_stream & (events["stream"] != SHARED_STREAM)),
        "thread": ExportColumn(events["thread"].astype(np.int64), events["thread"] > 0),
        "site": _sites_of(playback, stacks),
        "pool_in_use_bytes": ExportColumn(stretch.in_use, stretch.knows_in_use),
        "pool_reserved_bytes": ExportColumn(stretch.reserved, stretch.knows_reserved),
        "count": ExportColumn(events["size"], counted),
        **_layers_and_roles(playback, _lasting_labels(events, found_later)),
    }


def _labels_found_later(playback: Playback) -> LaterLabels:
    found: LaterLabels = {}
    for piece in playback.pieces if any(p.ledger.has_labels for p in playback.places) else ():
        events = events_in(piece)
        rows = events[(events["kind"] == Kind.RELABEL) & (events["code"] == 0)]
        for made_ns, address, label in rows[["stream", "address", "label"]].tolist():
            found[made_ns, address] = label
    return found


def _lasting_labels(events: NDArray[Any], found_later: LaterLabels) -> NDArray[Any]:
    """Each event's label, with allocations corrected by any later `RELABEL` of their block."""
    labels, times = events["label"].copy(), [made_ns for made_ns, _ in found_later]
    rows = np.flatnonzero((events["kind"] == Kind.ALLOCATE) & np.isin(events["time_ns"], times))
    for row, block in zip(rows, events[rows][["time_ns", "address"]].tolist(), strict=True):
        labels[row] = found_later.get(block, labels[row])
    return labels


def _layers_and_roles(playback: Playback, labels: NDArray[Any]) -> Batch:
    def layer(label: int) -> str | None:
        found = playback.names.layers.get(layer_in(label))
        return found and found.title

    roles = _labels(labels, lambda label: role_in(label).key if has_role(label) else None)
    return {"layer": _labels(labels, layer), "role": roles}


def _sites_of(playback: Playback, stacks: NDArray[Any]) -> ExportColumn:
    return _labels(stacks, lambda stack: playback.site_of(stack).label if stack else None)


def _detail(key: int) -> str | None:
    kind, code, before, after = key.to_bytes(4, "big")
    if kind == Kind.TRANSITION:
        return f"{Call(code).name.lower()}: {Head(before).name} to {Head(after).name}"
    if kind == Kind.COPY:
        side = "device" if after == Head.HEAD_AT_GPU.value else "host"
        return f"{Call(code).name.lower()}: to {side}"
    meanings = {Kind.ALLOCATE: Outcome, Kind.FLUSH: Cause, Kind.MARK: Edge, Kind.TALLY: Tally}
    if code and kind in meanings:
        return str(meanings[Kind(kind)](code).name.lower())
    if code and kind in _SEGMENT_KINDS:
        return "expandable"
    if kind == Kind.FAILURE:
        return "rounded up" if before else None
    if code and kind in (Kind.FOUND, Kind.LOST):
        return "pending"
    return "was pending" if code and kind == Kind.FREE else None


def _blocks(playback: Playback) -> Batch:
    pools = playback.read("layout").pools
    rows = np.array([block for pool in pools for block in pool.blocks], np.int64)
    found = dict(zip(BlockRow._fields, rows.reshape(-1, len(BlockRow._fields)).T, strict=True))
    owners = np.repeat(np.arange(len(pools)), [len(pool.blocks) for pool in pools] or 0)
    age = found["time_ns"] - playback.start_ns
    # What was there before a file's first event is dated at its start.
    return {
        "pool": _labels(owners, lambda owner: pools[owner].name),
        "device": _labels(owners, lambda owner: pools[owner].device),
        "address": ExportColumn(found["address"]),
        "size_bytes": ExportColumn(found["size_bytes"]),
        "requested_bytes": ExportColumn(found["requested_bytes"]),
        "stream": ExportColumn(found["stream"]),
        "time_ns": ExportColumn(age, (age != 0) & playback.remarks.timed),
        "pending": ExportColumn(found["pending"].astype(bool)),
        "site": _sites_of(playback, found["stack"]),
        **_layers_and_roles(playback, found["label"]),
    }


def _sites(playback: Playback) -> Batch:
    pools = playback.read("stacks").pools
    sites = [
        site for pool in pools for site in summarize_sites(pool, playback.site_of, sys.maxsize)
    ]
    sites.sort(key=weight, reverse=True)
    return {
        field.name: _column([getattr(site, field.name) for site in sites], "str" in str(field.type))
        for field in dataclasses.fields(SiteSummary)
    }


def _column(values: Sequence[Any], is_text: bool) -> ExportColumn:
    if is_text:
        return ExportColumn(np.array(values, object))
    known = np.array([value is not None for value in values], bool)
    return ExportColumn(np.array([value or 0 for value in values], np.int64), known)
