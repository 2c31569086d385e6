"""Reads a recording: its latest checkpoint, and the events that came after it."""

import dataclasses
import datetime
import functools
import operator
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from memviz.formats.recording import chunks, migration
from memviz.formats.recording.chunks import Chunk
from memviz.formats.recording.polls import apply_polls
from memviz.formats.source import InputFile
from memviz.ledger import _native
from memviz.ledger.ledger_set import Names
from memviz.ledger.playback import PIECE_EVENTS, EventBatch, Playback
from memviz.model.errors import FormatError
from memviz.model.events import RECORD
from memviz.model.labels import Layer
from memviz.model.names import text
from memviz.model.sites import NO_STACK, Frame, Site, Stack
from memviz.model.units import format_bytes

_OF_NONSENSE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    struct.error,
)


@dataclasses.dataclass
class _Contents:
    """A recording's undamaged chunks, still packed. Only the last checkpoint is kept."""

    version: int
    origin: Chunk | None = None
    checkpoint: Chunk | None = None
    polls: Chunk | None = None
    names: list[Chunk] = dataclasses.field(default_factory=list)
    events: list[Chunk] = dataclasses.field(default_factory=list)
    alive_ns: int = 0
    good_bytes: int = chunks.HEADER_BYTES
    ending: type[Exception] | None = None


def read_recording(source: InputFile) -> Playback:
    contents = _scan(source)
    if contents.checkpoint is None:
        what = "damaged" if contents.ending is chunks.Damage else "cut short"
        raise FormatError(
            f"this recording is {what} at byte {contents.good_bytes:,}, before its first figures"
        )
    with _making_sense():
        checkpoint = _decode(contents.checkpoint, source)
        if contents.version < 3:
            migration.upgrade_checkpoint(checkpoint)
        playback = Playback.restore(checkpoint, _names(contents, source))
        playback.origin = dict(_decode(contents.origin, source)) if contents.origin else {}
        playback.pieces = [batch_in(chunk, contents.version) for chunk in contents.events]
        later = [piece for piece in playback.pieces if piece.first + piece.events > playback.cursor]
        source.spend(sum(piece.events for piece in later) * RECORD.size)
        for piece in source.progress.over(later, "replaying"):
            if piece.first > playback.cursor:
                raise ValueError("some of its events are missing")
            playback.replay(piece)
        if contents.version < 3:
            migration.rebuild_floors(playback)
        playback.end_ns = max(playback.end_ns, contents.alive_ns)
        if contents.polls:
            apply_polls(playback, _decode(contents.polls, source))
        _add_remarks(playback, contents, source)
    return playback


@contextmanager
def _making_sense() -> Iterator[None]:
    """With good checksums, only a file that memviz did not write can fail in these ways."""
    try:
        yield
    except FormatError:
        raise
    except _OF_NONSENSE as error:
        raise FormatError(f"this recording is malformed: {error!r:.200}") from None


def _scan(source: InputFile) -> _Contents:
    contents = _Contents(chunks.read_header(source.file))
    try:
        while (chunk := chunks.read_chunk(source.file, source.most_bytes)).kind != chunks.END:
            contents.good_bytes += chunks.CHUNK_HEADER_BYTES + len(chunk.packed)
            if chunk.kind == chunks.EVENTS:
                contents.events.append(chunk)
            elif chunk.kind == chunks.ALIVE:
                contents.alive_ns = chunk.time_ns
            elif chunk.kind == chunks.NAMES:
                contents.names.append(chunk)
            elif chunk.kind == chunks.CHECKPOINT:
                contents.checkpoint, contents.polls = chunk, None
            elif chunk.kind == chunks.POLLS:
                contents.polls = chunk
            elif chunk.kind == chunks.ORIGIN:
                contents.origin = chunk
    except (chunks.Cut, chunks.Damage) as ending:
        contents.ending = type(ending)
    return contents


def _decode(chunk: Chunk, source: InputFile) -> Any:
    source.spend(chunk.unpacked_bytes)
    return chunks.decode(chunk.unpack())


class NameTables:
    """What a recording's `NAME` chunks have told so far."""

    def __init__(self) -> None:
        self._stacks: dict[int, Stack] = {}
        self._pools: dict[int, tuple[str, str]] = {}
        self._buffers: dict[int, tuple[str, str]] = {}
        self._marks: dict[int, str] = {}
        self._layers: dict[int, Layer] = {}
        self._source: dict[Frame, str] = {}

    def add(self, table: dict[str, Any]) -> None:
        frames = [(text(f), operator.index(line), text(name)) for f, line, name in table["frames"]]
        for number, label, *more, indices in table["stacks"]:
            if number not in self._stacks:
                site = Site(text(label), *(None if part is None else text(part) for part in more))
                self._stacks[number] = Stack(site, tuple(map(frames.__getitem__, indices)))
        for found, group in ((self._pools, "pools"), (self._buffers, "buffers")):
            found.update((n, (text(name), text(device))) for n, name, device in table[group])
        self._marks.update((number, text(name)) for number, name in table["marks"])
        self._layers.update((n, Layer(text(a), text(b))) for n, a, b in table.get("layers", ()))
        self._source.update((frames[index], text(code)) for index, code in table.get("lines", ()))

    def names(self) -> Names:
        return Names(
            lambda number: self._stacks.get(number, NO_STACK),
            self._pools,
            self._buffers,
            self._marks,
            self._layers,
            lambda number: self._source,
        )


def _names(contents: _Contents, source: InputFile) -> Names:
    tables = NameTables()
    for chunk in contents.names:
        tables.add(_decode(chunk, source))
    return tables.names()


def batch_in(chunk: Chunk, version: int) -> EventBatch:
    record_bytes = migration.OLD_RECORD_BYTES if version < 4 else RECORD.size
    events, rest = divmod(chunk.unpacked_bytes, record_bytes)
    if rest or not 0 < events <= PIECE_EVENTS or not 0 <= chunk.cursor < 2**62:
        raise ValueError("a chunk of events is out of range")
    return EventBatch(chunk.cursor, events, functools.partial(_unpack, chunk, events))


def _unpack(chunk: Chunk, events: int) -> bytes:
    """The bytes that an older version's records lack come last, and are 0."""
    with _making_sense():
        records = _native.unpack(chunk.unpack().ljust(events * RECORD.size, b"\0"))
        _native.check(records)
    return records


def _add_remarks(playback: Playback, contents: _Contents, source: InputFile) -> None:
    when = ""
    if epoch_ns := playback.origin.get("epoch_ns"):
        seconds = (epoch_ns + playback.end_ns) // 10**9
        when = (
            f", at {datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"
        )
    if contents.ending is chunks.Cut:
        note = (
            "This recording was cut short: its process was killed or is still running, its disk "
            f"was full, or the copy is incomplete. The figures are from where it ends{when}."
        )
    elif contents.ending is chunks.Damage:
        note = (
            f"This recording is damaged {format_bytes(contents.good_bytes)} in, so it was cut "
            f"short there. The figures are from before the damage{when}."
        )
    elif source.file.read(1):
        note = "The file goes on after this recording's end. The rest is left out."
    else:
        return
    remarks = playback.remarks
    playback.remarks = dataclasses.replace(
        remarks,
        notes=(*remarks.notes, note),
        cut_short=remarks.cut_short or contents.ending is not None,
    )
