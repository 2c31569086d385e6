"""Tells a file's format from its content, and hands it to the right reader."""

import gc
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from memviz.core.errors import FormatError
from memviz.core.names import text
from memviz.core.playback import Playback
from memviz.formats import _plain_pickle, chunks
from memviz.formats.progress import Progress
from memviz.formats.pytorch import read_snapshot
from memviz.formats.source import Source, opened

# Protocols 2 and later say so. Earlier ones start with a list, a dict or a global.
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\([dl]p|[}\]]q|c[\w.]+\n[\w.]+\n[(pq]")

_OTHERS = {
    b"PK\x03\x04": "a zip archive, as torch.save() and spreadsheets write",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"BZh": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with zstd",
    b"\x1f\x8b": "gzipped twice",
    b"version https://git-lfs": "a Git LFS pointer, in place of the real file",
}


def read_source(source: object, limit: int) -> tuple[Playback, str]:
    """The run, and a name for it."""
    with Progress() as progress, _no_collections():
        if isinstance(source, Mapping | list | tuple):
            with _about("Can't read this snapshot"):
                return read_snapshot(source, progress), "a PyTorch snapshot"
        if not isinstance(source, str | os.PathLike):
            raise TypeError(
                f"source must be a path or a PyTorch snapshot, not a {type(source).__name__}."
            )
        path = os.path.expanduser(os.fsdecode(source))
        with _about(f"Can't open {path}"), opened(path, limit, progress) as file:
            name = text(os.path.basename(path))
            return _read(file, name), name


def _read(source: Source, name: str) -> Playback:
    start = source.start
    if not start:
        raise FormatError("it is empty")
    if chunks.MAGIC.startswith(start) or start.startswith(chunks.MAGIC[:7]):
        from memviz.formats.reader import read_recording

        source.check_size()
        return read_recording(source)
    if _PICKLE.match(start):
        source.check_size()
        return read_snapshot(
            _plain_pickle.loads(source.read_all(), source.progress), source.progress
        )
    from memviz.formats.rmm import read_log
    from memviz.formats.rmm_rows import layout_of

    if layout := layout_of(start):
        source.check_size()
        return read_log(source, layout, name)
    found = "".join(f"It is {what}. " for magic, what in _OTHERS.items() if start.startswith(magic))
    raise FormatError(
        f"it is not a memviz recording, a PyTorch memory snapshot or an RMM log. {found}".strip(
            ". "
        )
    )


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
