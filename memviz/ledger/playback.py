"""Ledgers that a file or a checkpoint fills, and that are read as the recorder's are."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self, get_args

from memviz.ledger import _native
from memviz.ledger._native import BufferLedger, History, PoolLedger
from memviz.ledger.ledger_set import Buffer, Checkpoint, LedgerSet, Names, Place
from memviz.model.events import RECORD, Edge
from memviz.model.keepers import Keeper
from memviz.model.labels import Layer
from memviz.model.names import text
from memviz.model.readings import Detail, Gpu, Mark, Part, PoolFacts, Reading, Remarks
from memviz.model.sites import Site
from memviz.model.units import whole_number

PIECE_EVENTS = 2**17

Records = bytes | memoryview


class EventBatch(NamedTuple):
    """Events that follow each other, from the one numbered `first`."""

    first: int
    events: int
    unpack: Callable[[], Records]

    def since(self, cursor: int) -> "EventBatch":
        skipped = max(cursor - self.first, 0)
        rest = memoryview(self.unpack())[skipped * RECORD.size :]
        return EventBatch(self.first + skipped, self.events - skipped, lambda: rest)


def batches_of(history: History, cursor: int, until: int = 2**63 - 1) -> list[EventBatch]:
    """Gives the events that a history still has between two cursors, sharing its pages."""
    return [EventBatch(page.first, len(page), page) for page in history.since(cursor, until)]


class Playback(LedgerSet):
    """Its ledgers hold the state after `cursor` events, and `pieces` what is kept of those."""

    def __init__(self, names: Names, start_ns: int) -> None:
        super().__init__(History(0, live=False), start_ns)
        self.names, self.end_ns = names, start_ns
        self.places: list[Place] = []
        self.pieces: list[EventBatch] = []
        self.cursor = 0
        self.origin: dict[str, Any] = {}
        self._restored_marks: set[Mark] = set()

    @classmethod
    def restore(cls, checkpoint: Checkpoint, names: Names) -> Self:
        """Raises one of the built-in errors if a file's checkpoint makes no sense."""
        self = cls(names, _natural(checkpoint["start_ns"]))
        self.end_ns, self.cursor = _natural(checkpoint["time_ns"]), _natural(checkpoint["cursor"])
        self.start_cursor = _natural(checkpoint["start_cursor"])
        remarks = checkpoint["remarks"]
        self.remarks = Remarks(
            tuple(map(text, remarks["notes"])),
            bool(remarks["cut_short"]),
            bool(remarks["timed"]),
            bool(remarks.get("ends_at_exit")),
            tuple(map(Keeper.from_saved, remarks.get("keepers", ()))),
        )
        if len({pool["number"] for pool in checkpoint["pools"]}) < len(checkpoint["pools"]):
            raise ValueError("two pools have one number")
        for pool in checkpoint["pools"]:
            ledger = self.add_pool(_facts(pool["facts"]), pool["number"], pool["keys"] is not None)
            _native.restore(ledger, pool)
        # A dead pool gives up its name to a new one, so the checkpoint's names are the latest.
        latest = {p.ledger.number: (p.facts.name, p.facts.device) for p in self.places}
        self.names = dataclasses.replace(names, pools={**names.pools, **latest})
        self._totals.restore(checkpoint["all_buffers"])
        for state in checkpoint["buffers"]:
            number = state["number"]
            account = BufferLedger(self.history, self._totals, number)
            account.restore(state)
            self._buffers[number] = Buffer(text(state["name"]), text(state["device"]), account)
            if account.closed_ns:
                self._retire(self._buffers[number])
        for at, name in checkpoint["marks"]:
            self.keep_mark(Mark(_natural(at), text(name)))
        self._restored_marks = set(self._kept_marks())
        self.gpus = gpus_from(checkpoint.get("gpus", ()))
        return self

    def add_pool(self, facts: PoolFacts, number: int, keyed: bool = False) -> PoolLedger:
        has_segments = facts.detail != "blocks"
        ledger = PoolLedger(self.history, has_segments=has_segments, keyed=keyed, number=number)
        self.places.append(Place(facts, ledger))
        return ledger

    def amend(self, ledger: PoolLedger, **facts: Any) -> None:
        """Adds what has been learnt about a pool from its events."""
        self.places = [
            Place(dataclasses.replace(place.facts, **facts), ledger)
            if place.ledger is ledger
            else place
            for place in self.places
        ]

    def begin_events(self, most: int) -> None:
        """What the ledgers hold now was there at the start. Keeps the events from here on."""
        for place in self.places:
            place.ledger.begin_window(self.start_ns)
        self.history.resize(most)
        self.start_cursor = self.history.cursor

    def end_events(self) -> None:
        self.pieces, self.cursor = batches_of(self.history, 0), self.history.cursor
        self.history.resize(0)

    def replay(self, piece: EventBatch) -> None:
        """Moves on to the end of a piece that starts at or before the cursor."""
        records = memoryview(piece.unpack())[(self.cursor - piece.first) * RECORD.size :]
        ledgers = {place.ledger.number: place.ledger for place in self.places}
        self.end_ns = max(self.end_ns, _native.replay(records, ledgers, self))
        self.cursor = piece.first + piece.events

    def replay_mark(self, time_ns: int, number: int, edge: int) -> None:
        mark = Mark(time_ns, self.names.mark(number))
        if edge != Edge.END and mark not in self._restored_marks:
            self.keep_mark(mark)

    def add_buffer(self, number: int) -> BufferLedger:
        ledger = BufferLedger(self.history, self._totals, number)
        self._buffers[number] = Buffer(*self.names.buffer(number), ledger)
        return ledger

    def buffer_ledger(self, number: int) -> BufferLedger | None:
        buffer = self._buffers.get(number)
        return buffer.ledger if buffer else None

    def close_buffer(self, number: int, time_ns: int) -> None:
        if buffer := self._buffers.get(number):
            buffer.ledger.close(time_ns)
            self._retire(buffer)

    def now_ns(self) -> int:
        return self.end_ns

    def layers(self) -> Mapping[int, Layer]:
        return self.names.layers

    def read(self, *parts: Part) -> Reading:
        return self.read_places(self.places, parts)

    def site_of(self, stack: int) -> Site:
        return self.names.stack(stack).site

    def last_checkpoint(self) -> Checkpoint:
        return self.checkpoint(self.places) | {"cursor": self.cursor}

    def shortfall(self) -> str | None:
        """Says so, if some of the window's events are not kept."""
        start, total = self.start_cursor, self.cursor - self.start_cursor
        kept = sum(max(min(p.events, p.first + p.events - start), 0) for p in self.pieces)
        return f"Only {kept:,} of the run's {total:,} events are kept." if kept < total else None

    def latest_pieces(self) -> list[EventBatch]:
        """The pieces that lead up to the ledgers' state with no event missing."""
        start, cursor = len(self.pieces), self.cursor
        while start and self.pieces[start - 1].first + self.pieces[start - 1].events == cursor:
            start -= 1
            cursor = self.pieces[start].first
        return self.pieces[start:]


def _natural(number: object) -> int:
    return whole_number("a time or a cursor", number, 0, 2**63 - 1)


def gpus_from(saved: Iterable[dict[str, Any]]) -> tuple[Gpu, ...]:
    def size(value: object) -> int:
        return whole_number("a device's figure", value, 0, 2**63 - 1)

    return tuple(
        Gpu(
            text(gpu["device"]),
            text(gpu["uuid"]),
            size(gpu["capacity_bytes"]),
            size(gpu["free_bytes"]),
            None if gpu["process_bytes"] is None else size(gpu["process_bytes"]),
            None if gpu["outside_bytes"] is None else size(gpu["outside_bytes"]),
        )
        for gpu in saved
    )


def _facts(saved: dict[str, Any]) -> PoolFacts:
    def texts(key: str) -> tuple[str, ...]:
        return tuple(map(text, saved[key]))

    capacity = saved.get("capacity_bytes")
    if saved["detail"] not in get_args(Detail):
        raise ValueError("a pool's detail is unknown")
    return PoolFacts(
        name=text(saved["name"]),
        device=text(saved["device"]),
        detail=saved["detail"],
        on_upstream=bool(saved["on_upstream"]),
        shown_when_idle=bool(saved["shown_when_idle"]),
        notes=texts("notes"),
        unknown=texts("unknown"),
        estimates=texts("estimates"),
        lower_bounds=texts("lower_bounds"),
        settings=None if saved["settings"] is None else text(saved["settings"]),
        polled=bool(saved.get("polled")),
        resident=bool(saved.get("resident", True)),
        host_number=_natural(saved.get("host_number", 0)),
        is_replaced=bool(saved.get("is_replaced")),
        capacity_bytes=None if capacity is None else _natural(capacity),
    )
