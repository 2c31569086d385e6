"""Tells a file's format from its content, and hands it to the right reader."""

import dataclasses
import errno
import gc
import os
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from memviz.analysis.phases import stackless_is_backward
from memviz.formats.recording import chunks
from memviz.formats.source import InputFile, opened
from memviz.ledger.playback import Playback
from memviz.libraries.pytorch import _native
from memviz.libraries.pytorch.snapshot import read_snapshot
from memviz.model.errors import FormatError
from memviz.model.names import text
from memviz.model.progress import Progress
from memviz.model.sites import BACKWARD_PASS, NO_SITE, Stack

# Newer pickles start with their protocol's number, and older ones with a list, a dict or a global.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]p|[}\]]q|c[\w.]+\n[\w.]+\n[(pq]")

_ZIP = b"PK\x03\x04"
# The first member of what torch.save() writes.
_SAVED_BY_PYTORCH = re.compile(re.escape(_ZIP) + rb".{26}[^/]{0,255}/data\.pkl", re.DOTALL)

RECORDING, _SNAPSHOT, _SAVED, _LOG = "a recording", "a pickle", "from torch.save()", "an RMM log"

_SNAPSHOT_INSTEAD = (
    "Save a snapshot with torch.cuda.memory._dump_snapshot(), or use `memviz run -o`"
)
# Files that users mistake for one that memviz reads, and what to tell them.
_NEIGHBOURS = {
    rb"RMM LOG BEGIN|\[A\]\[Stream 0x": (
        "it is RMM's debug log, which does not list the allocations. To get a log that does, call "
        "rmm.enable_logging(log_file_name=...) before the work"
    ),
    rb"MemoryViz\.js": f"it is a page that PyTorch drew from a snapshot. {_SNAPSHOT_INSTEAD}",
    rb'"traceEvents"|"schemaVersion"': (
        f"it is a profiler's trace, which lacks the allocator's state. {_SNAPSHOT_INSTEAD}"
    ),
}

_OTHERS = {
    _ZIP: "a zip archive, as spreadsheets write",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"BZh": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\x1f\x8b": "gzipped twice",
    b"version https://git-lfs": "a Git LFS pointer, in place of the real file",
}


def read_source(source: object, limit: int) -> tuple[Playback, str]:
    """Reads a path or a snapshot, and gives the run and a name for it."""
    playback, name = _read_any(source, limit)
    _name_the_backward_pass(playback)
    return playback, name


def _name_the_backward_pass(playback: Playback) -> None:
    """Gives a snapshot's blocks with no stack the site that they would have had under a watch."""
    if not any(place.facts.traits.has_autograd for place in playback.places):
        return
    as_written = playback.names.stack
    if any(stackless_is_backward(pool, as_written) for pool in playback.read("stacks").pools):

        def stack_of(number: int) -> Stack:
            stack = as_written(number)
            return stack._replace(site=BACKWARD_PASS) if stack.site == NO_SITE else stack

        playback.names = dataclasses.replace(playback.names, stack=stack_of)


def _read_any(source: object, limit: int) -> tuple[Playback, str]:
    with Progress() as progress, _no_collections():
        if isinstance(source, Mapping | list | tuple):
            with _about("Can't read this snapshot"):
                return read_snapshot(source, progress), "a PyTorch snapshot"
        if not isinstance(source, str | os.PathLike):
            raise TypeError(
                f"source must be a path or a PyTorch snapshot, not a {type(source).__name__}."
            )
        path = os.path.expanduser(os.fsdecode(source))
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, "Is a directory. Give one of its files", path)
        with _about(f"Can't open {path}"), opened(path, limit, progress) as file:
            name = text(os.path.basename(path))
            return _read(file, name), name


def kind_of(start: bytes) -> str | None:
    """What a file that begins with these bytes is, if it is anything that memviz reads."""
    if start and chunks.MAGIC[:7].startswith(start[:7]):
        return RECORDING
    if _PICKLE.match(start):
        return _SNAPSHOT
    if _SAVED_BY_PYTORCH.match(start):
        return _SAVED
    from memviz.libraries.rmm.log_rows import layout_of

    return _LOG if layout_of(start) else None


def _read(source: InputFile, name: str) -> Playback:
    if not source.start:
        raise FormatError("it is empty")
    if (kind := kind_of(source.start)) is None:
        for pattern, what in _NEIGHBOURS.items():
            if re.search(pattern, source.start):
                raise FormatError(what)
        hints = [f". It is {what}" for key, what in _OTHERS.items() if source.start.startswith(key)]
        raise FormatError(
            f"it is not a memviz recording, a PyTorch memory snapshot or an RMM log{''.join(hints)}"
        )
    source.check_size()
    if kind in (_SNAPSHOT, _SAVED):
        data = source.read_all() if kind == _SNAPSHOT else _pickle_saved_in(source)
        snapshot = _native.loads(data, source.progress)
        return read_snapshot(snapshot, source.progress, source.spend)
    if kind == RECORDING:
        from memviz.formats.recording.reader import read_recording

        return read_recording(source)
    from memviz.libraries.rmm.log import read_log

    return read_log(source, name)


def _pickle_saved_in(source: InputFile) -> bytes:
    """A model's checkpoint is refused by its list of members, before any is read."""
    import zipfile

    try:
        with zipfile.ZipFile(source.seekable()) as archive:
            members = archive.infolist()
            if any("/data/" in member.filename for member in members):
                raise FormatError(f"it holds tensors, as a checkpoint does. {_SNAPSHOT_INSTEAD}")
            source.spend(members[0].file_size)
            return archive.read(members[0])
    except (zipfile.BadZipFile, zlib.error, IndexError, RuntimeError, struct.error) as error:
        raise FormatError(f"this file from torch.save() is damaged ({error})") from None


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{subject}: {error}.") from None


@contextmanager
def _no_collections() -> Iterator[None]:
    """A snapshot is millions of containers, which each collection would walk for nothing."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
