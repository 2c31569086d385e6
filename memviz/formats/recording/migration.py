"""Brings a recording of version 1 or 2 up to date.

Those versions have one series of epochs for the whole run, where each stack now has its own. They
also record PyTorch's cap only once a request has failed.
"""

import struct
from typing import Any

from memviz.ledger import _native
from memviz.ledger.ledger_set import Checkpoint, Names
from memviz.ledger.playback import Playback
from memviz.model.events import RECORD
from memviz.model.evidence import ACTIVITY_ROW, EPOCHS, SERIES_ROW, Epoch
from memviz.model.readings import StackRow

# A longer run would take seconds to open, and is judged by its old floors.
MOST_EVENTS_REPLAYED = 2_000_000
# Up to version 3, an event has no labels.
OLD_RECORD_BYTES = 56

_STACK_ROW, _OLD_ACTIVITY_ROW = struct.Struct("<6q"), struct.Struct("<5q")
_OLD_FLOOR_ROW = struct.Struct(f"<{1 + EPOCHS}q")


def upgrade_checkpoint(checkpoint: Checkpoint) -> None:
    for pool in checkpoint["pools"]:
        pool["floors"] = _floors_by_stack(pool, checkpoint["start_ns"])
        facts = pool["facts"]
        is_live_pytorch = facts["name"] == "pytorch" and facts.get("polled")
        if is_live_pytorch and not pool["counters"].get("failures"):
            facts["unknown"] = [*facts["unknown"], "limit_bytes"]
    for buffer in checkpoint["buffers"]:
        buffer["lending_stack"] = buffer.get("host_stack", 0)
        # Its time was that of all the uploads, and not only of those that were checked.
        uploads = max(buffer.get("after_lending", 0), 1)
        buffer["wasted_ns"] = buffer.get("wasted_ns", 0) * buffer.get("unchanged", 0) // uploads


def _floors_by_stack(pool: dict[str, Any], start_ns: int) -> dict[str, bytes]:
    """What the old floors lack is filled in as if all allocations were of the mean size."""
    if (old := pool.get("floors")) is None:
        return {"series": b"", "activity": b""}
    rows = {row[0]: StackRow._make(row) for row in _STACK_ROW.iter_unpack(pool["stacks"])}
    allocated = min(sum(row.allocated_bytes for row in rows.values()), 2**62)
    mean = allocated // max(pool["counters"]["allocations"], 1)
    floors = {row[0] - 1: row[1:] for row in _OLD_FLOOR_ROW.iter_unpack(old["rows"])}
    starts = [start_ns, *old["ends_ns"]][:-1]
    series, activity = [], []
    for stack, low, first_ns, last_ns, last_count in _OLD_ACTIVITY_ROW.iter_unpack(old["lows"]):
        if (row := rows.get(stack)) is None:
            continue
        size = max(row.allocated_bytes // max(row.allocations, 1), 1)
        if row.blocks:
            size = max(row.in_use_bytes // row.blocks, 1)
        # To grow by keeping blocks, it must have gained one for each rise.
        is_replaced = 0 < row.blocks < len(set(floors.get(stack, ()))) // 2
        epochs = [
            Epoch(at, count, count * mean, row.blocks if is_replaced else floor // size, floor)
            for index, (at, floor) in enumerate(zip(starts, floors.get(stack, ()), strict=False))
            if first_ns <= at <= last_ns
            for count in [index * old["width"]]
        ]
        if epochs:
            low = epochs[-1].low_bytes
            cells = [cell for epoch in epochs for cell in epoch]
            cells += [0] * (len(Epoch._fields) * (EPOCHS + 1) - len(cells))
            width = max(row.allocations // len(epochs), 1)
            series.append(_packed(SERIES_ROW, stack, width, len(epochs) - 1, *cells))
        last = last_ns, last_count, last_count * mean, max(row.in_use_bytes, low)
        activity.append(_packed(ACTIVITY_ROW, stack, low, 0, first_ns, *last))
    return {"series": b"".join(series), "activity": b"".join(activity)}


def _packed(layout: struct.Struct, *cells: int) -> bytes:
    return layout.pack(*(min(max(cell, 0), 2**62) for cell in cells))


def rebuild_floors(playback: Playback) -> None:
    """Where all of the run's events are kept, they give the floors exactly."""
    pieces, start = playback.latest_pieces(), playback.start_cursor
    if not pieces or pieces[0].first > start or playback.cursor - start > MOST_EVENTS_REPLAYED:
        return
    again = Playback(Names(playback.names.stack, {}, {}, {}), playback.start_ns)
    ledgers = {p.ledger.number: p.ledger.empty_like(again.history) for p in playback.places}
    for piece in pieces:
        skipped_bytes = max(start - piece.first, 0) * RECORD.size
        _native.replay(memoryview(piece.unpack())[skipped_bytes:], ledgers, again)
    for place in playback.places:
        place.ledger.take_floors(ledgers[place.ledger.number])
