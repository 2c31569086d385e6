"""Keeps a recording up to date with a watch's window."""

import functools
import time
from collections.abc import Callable

from memviz.capture.heap import trim_heap
from memviz.capture.origin import rank, this_process
from memviz.capture.window import Window
from memviz.formats.recording import chunks
from memviz.formats.recording.capped import SECTIONS, CappedFile
from memviz.formats.recording.polls import latest_polls
from memviz.formats.recording.writer import Section, origin_chunk
from memviz.ledger.ledger_set import Names, Place
from memviz.ledger.playback import batches_of
from memviz.model.events import RECORD

# A reader replays at most about so many events, or 16 for each live block if that is more.
CHECKPOINT_EVENTS = 500_000
# Each chunk takes the GIL from the job about ten times, and 64 bytes of memory for each event.
CHUNK_EVENTS = 2**16
STACKS_OF_A_LARGE_PROGRAM = 8192

_SECOND_NS = 10**9


def _contexts_of(places: list[Place]) -> list[object]:
    return [(s["time_ns"], len(s)) for place in places for s in place.ledger.contexts]


class LiveRecording:
    """One thread at a time may call it. It can't be used after a method has raised."""

    def __init__(self, file: CappedFile, window: Window, notes: Callable[[], list[str]]) -> None:
        self.file, self._window, self._notes = file, window, notes
        self._section = Section()
        self._rank = self._first_rank = rank()
        self._noted: list[str] = []
        self._places: list[Place] = []
        self._polls: object = None
        self._keepers: object = ()
        self._contexts: list[object] = []
        self._cursor = window.start_cursor
        self._checkpointed = self._next_checkpoint = self._active_ns = self._alive_ns = 0

    def update(self, *, checkpoint: bool = False) -> None:
        history = self._window.history
        until = history.cursor
        # The ledgers' state always goes before the events that lead up to it, so that wherever
        # the file ends, the events after its last checkpoint have no hole and no unknown pool.
        if checkpoint or until >= self._next_checkpoint or self._is_outdated():
            until = self._write_checkpoint()
        active, names = self._cursor < until, functools.cache(self._window.names)
        most = min(max(self.file.cap_bytes // SECTIONS // RECORD.size, 1), CHUNK_EVENTS)
        while self._cursor < until:
            start = min(max(self._cursor, history.oldest), until)
            end = min(start + most, until)
            pieces = batches_of(history, start, end)
            # A checkpoint that is past a hole covers it.
            has_hole = sum(piece.events for piece in pieces) < end - self._cursor
            if (has_hole and self._checkpointed < end) or self.file.wants_new_section:
                self._write_checkpoint(names())
            if pieces:
                self.file.append(self._section.events(pieces, names()))
            self._cursor = end
        self._show_life(active)
        self._write_polls()
        self.file.tend()

    def _is_outdated(self) -> bool:
        """Whether something that has no event has changed since the last checkpoint."""
        places = self._window.places()
        now = places, self._all_notes(), _contexts_of(places), rank(), self._window.remarks.keepers
        return now != (self._places, self._noted, self._contexts, self._rank, self._keepers)

    def _all_notes(self) -> list[str]:
        return [*self._window.remarks.notes, *self._notes()]

    def _write_polls(self) -> None:
        if (polls := latest_polls(self._window)) != self._polls:
            if self.file.wants_new_section:
                self._write_checkpoint()
            self._polls, data = polls, chunks.encode(polls)
            self.file.append(chunks.chunk(chunks.POLLS, time.monotonic_ns(), data=data))

    def _write_checkpoint(self, names: Names | None = None) -> int:
        self._places = self._window.places()
        self._contexts, self._keepers = _contexts_of(self._places), self._window.remarks.keepers
        checkpoint = self._window.checkpoint(self._places)
        checkpoint["remarks"]["notes"] = self._noted = self._all_notes()
        self._polls = {"gpus": checkpoint["gpus"]}
        write = self.file.append
        if self.file.wants_new_section:
            self._section, write = Section(), self.file.begin_section
        write(self._section.checkpoint(checkpoint, names or self._window.names()))
        self._rank = rank()
        if self._rank != self._first_rank:  # in each section, since the earlier ones may be dropped
            self.file.append(origin_chunk(this_process()))
        blocks = sum(pool["counters"]["live_blocks"] for pool in checkpoint["pools"])
        cursor: int = checkpoint["cursor"]
        self._checkpointed = cursor
        self._next_checkpoint = cursor + max(CHECKPOINT_EVENTS, 16 * blocks)
        self._active_ns = self._alive_ns = checkpoint["time_ns"]
        if self._section.stacks_named > STACKS_OF_A_LARGE_PROGRAM:
            del checkpoint
            trim_heap()
        return cursor

    def _show_life(self, active: bool) -> None:
        """Writes a heartbeat, so that the recording shows when even an idle process died."""
        now = time.monotonic_ns()
        if active:
            self._active_ns = now
        elif now - self._alive_ns > _SECOND_NS * (0.5 if now - self._active_ns < 60e9 else 10):
            if self.file.wants_new_section:
                self._write_checkpoint()
            self._alive_ns = now
            self.file.append(chunks.chunk(chunks.ALIVE, now))

    def finish(self) -> None:
        self.file.append(chunks.chunk(chunks.END))
        self.file.finish()
