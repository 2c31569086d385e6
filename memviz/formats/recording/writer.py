"""Turns checkpoints and events into a recording's chunks."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memviz.formats.files import written_whole
from memviz.formats.recording import chunks
from memviz.ledger import _native
from memviz.ledger._native import stacks_in
from memviz.ledger.ledger_set import Checkpoint, Names
from memviz.ledger.playback import EventBatch, Playback
from memviz.model.sites import Frame
from memviz.model.version import __version__

# All of a large program's at once would take tens of megabytes to write.
STACKS_IN_A_CHUNK = 1024


def opening(origin: Mapping[str, Any]) -> bytes:
    return chunks.header() + origin_chunk(origin)


def origin_chunk(origin: Mapping[str, Any]) -> bytes:
    return chunks.chunk(chunks.ORIGIN, data=chunks.encode({**origin, "memviz": __version__}))


class Section:
    """A run of chunks that can be read alone: each number is named before its first use."""

    def __init__(self) -> None:
        # As sets, these would take three times the memory.
        self._named: defaultdict[str, dict[int, None]] = defaultdict(dict)

    @property
    def stacks_named(self) -> int:
        return len(self._named["stacks"])

    def checkpoint(self, checkpoint: Checkpoint, names: Names) -> bytes:
        time_ns, cursor = checkpoint["time_ns"], checkpoint["cursor"]
        return self._names({"stacks": stacks_in(checkpoint)}, names) + chunks.chunk(
            chunks.CHECKPOINT, time_ns, cursor, chunks.encode(checkpoint)
        )

    def events(self, pieces: Sequence[EventBatch], names: Names) -> bytes:
        """The pieces follow each other, and become one chunk."""
        packed, numbers = _native.pack(piece.unpack for piece in pieces)
        return self._names(numbers, names) + chunks.chunk(chunks.EVENTS, 0, pieces[0].first, packed)

    def _names(self, used: Mapping[str, Iterable[int]], names: Names) -> bytes:
        if len(names.layers) > len(self._named["layers"]):  # all, since they make up one tree
            used = {**used, "layers": list(names.layers)}
        new = {
            group: sorted(set(numbers).difference(self._named[group]))
            for group, numbers in used.items()
        }
        if not any(new.values()):
            return b""
        for group, numbers in new.items():
            self._named[group].update(dict.fromkeys(numbers))
        others = {
            "pools": [[number, *names.pool(number)] for number in new.get("pools", ())],
            "buffers": [[number, *names.buffer(number)] for number in new.get("buffers", ())],
            "marks": [[number, names.mark(number)] for number in new.get("marks", ())],
            "layers": [[number, *names.layers[number]] for number in new.get("layers", ())],
        }
        stacks, written = new["stacks"], []
        for start in range(0, max(len(stacks), 1), STACKS_IN_A_CHUNK):
            table = _table_of(stacks[start : start + STACKS_IN_A_CHUNK], names) | others
            written.append(chunks.chunk(chunks.NAMES, data=chunks.encode(table)))
            others = {group: [] for group in others}
        return b"".join(written)


def _table_of(numbers: Sequence[int], names: Names) -> dict[str, Any]:
    frames: dict[Frame, int] = {}
    source: dict[Frame, str] = {}
    for number in numbers:
        source.update(names.source(number))
    stacks = [
        [number, *site, [frames.setdefault(frame, len(frames)) for frame in stack]]
        for number in numbers
        for site, stack in [names.stack(number)]
    ]
    lines = [[index, source[frame]] for frame, index in frames.items() if frame in source]
    return {"frames": list(frames), "stacks": stacks, "lines": lines}


def save(playback: Playback, path: str | os.PathLike[str], *, overwrite: bool) -> None:
    """The checkpoint goes first, so that a copy that is cut short still has all the figures."""
    section = Section()
    with written_whole(path, overwrite=overwrite) as file:
        file.write(opening(playback.origin))
        file.write(section.checkpoint(playback.last_checkpoint(), playback.names))
        for piece in playback.pieces:
            file.write(section.events([piece], playback.names))
        file.write(chunks.chunk(chunks.END))
