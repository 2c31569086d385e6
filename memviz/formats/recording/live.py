"""Keeps a recording up to date with the process's recorder."""

import functools
import time
from collections.abc import Callable, Collection

from memviz.capture.heap import trim_heap
from memviz.capture.recorder import RECORDER
from memviz.formats.recording import chunks
from memviz.formats.recording.capped import SECTIONS, CappedFile
from memviz.formats.recording.polls import latest_polls
from memviz.formats.recording.writer import Section
from memviz.ledger.ledger_set import Names, Place
from memviz.ledger.playback import pieces_of
from memviz.model.events import RECORD

# A reader replays at most about so many events, or 16 for each live block if that is more.
CHECKPOINT_EVENTS = 500_000
# Larger copies would leave the writer's thread holding many megabytes of the C heap.
EVENTS_IN_A_CHUNK = 2**15
STACKS_OF_A_LARGE_PROGRAM = 8192

_SECOND_NS = 10**9


def _contexts_of(places: list[Place]) -> list[object]:
    return [(s["time_ns"], len(s)) for place in places for s in place.ledger.contexts]


class LiveRecording:
    """One thread at a time may call it. Once a method has raised, it is of no more use."""

    def __init__(self, file: CappedFile, notes: Callable[[], list[str]] = list) -> None:
        self.file, self._notes = file, notes
        self._section = Section()
        self._libraries: Collection[str] = ()
        self._noted: list[str] = []
        self._places: list[Place] = []
        self._polls: object = None
        self._contexts: list[object] = []
        self._cursor = RECORDER.start_cursor
        self._checkpointed = self._next_checkpoint = self._active_ns = self._alive_ns = 0

    def follow(self, libraries: Collection[str]) -> None:
        """Call it at the start of each watch."""
        self._libraries = libraries
        self.update(checkpoint=True)

    def update(self, *, checkpoint: bool = False) -> None:
        history = RECORDER.history
        until = history.cursor
        # The ledgers' state always goes before the events that lead up to it, so that wherever
        # the file ends, the events after its last checkpoint have no hole and no unknown pool.
        if checkpoint or until >= self._next_checkpoint or self._is_outdated():
            until = self._write_checkpoint()
        active, names = self._cursor < until, functools.cache(RECORDER.names)
        most = min(max(self.file.cap_bytes // SECTIONS // RECORD.size, 1), EVENTS_IN_A_CHUNK)
        while self._cursor < until:
            start = min(max(self._cursor, history.oldest), until)
            records, lost, end = history.since(self._cursor, min(start + most, until))
            # A checkpoint that is past a hole covers it.
            if (lost and self._checkpointed < end) or self.file.wants_new_section:
                self._write_checkpoint(names())
            for piece in pieces_of(records, self._cursor + lost):
                self.file.append(self._section.events(piece, names()))
            self._cursor = end
        self._show_life(active)
        self._write_polls()
        self.file.tend()

    def _is_outdated(self) -> bool:
        """Whether the last checkpoint lacks something that no event tells."""
        places = RECORDER.places(self._libraries)
        now = places, self._all_notes(), _contexts_of(places)
        return now != (self._places, self._noted, self._contexts)

    def _all_notes(self) -> list[str]:
        return [*RECORDER.remarks.notes, *self._notes()]

    def _write_polls(self) -> None:
        if (polls := latest_polls()) != self._polls:
            if self.file.wants_new_section:
                self._write_checkpoint()
            self._polls, data = polls, chunks.encode(polls)
            self.file.append(chunks.chunk(chunks.POLLS, time.monotonic_ns(), data=data))

    def _write_checkpoint(self, names: Names | None = None) -> int:
        self._places = RECORDER.places(self._libraries)
        self._contexts = _contexts_of(self._places)
        checkpoint = RECORDER.checkpoint(self._places)
        checkpoint["remarks"]["notes"] = self._noted = self._all_notes()
        self._polls = {"gpus": checkpoint["gpus"], "pools": []}
        write = self.file.append
        if self.file.wants_new_section:
            self._section, write = Section(), self.file.begin_section
        write(self._section.checkpoint(checkpoint, names or RECORDER.names()))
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
        """So that a recording tells when its process died, also if that was idle."""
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
