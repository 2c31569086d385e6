"""Gives each process a file of its own, with no lock, since network file systems may have none."""

import errno
import itertools
import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from memviz.capture import origin
from memviz.capture.origin import is_running
from memviz.formats.recording import chunks

# A recording that is being written changes more often than this, even when its process is idle.
SILENCE_SECONDS = 60


def tagged(path: Path, tag: str) -> Path:
    """
    >>> tagged(Path("run.memviz"), "rank3").name
    'run.rank3.memviz'
    """
    return path.with_name(f"{path.stem}.{tag}{path.suffix}")


def for_this_rank(path: Path) -> Path:
    return path if (rank := origin.rank()) is None else tagged(path, f"rank{rank}")


def create(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)


def claim(path: Path, *, overwrite: bool) -> tuple[Path, int]:
    """A new file: this one, or one beside it if this one is a living process's.

    Raises FileExistsError for any other file in the way, unless told to `overwrite`.
    """
    with suppress(FileExistsError):
        return path, create(path)
    if origin.is_restart() or _is_anothers(path):
        return claim_beside(path)
    if not overwrite:
        message = "The file exists. Pass --overwrite to replace it"
        raise FileExistsError(errno.EEXIST, message, str(path))
    path.unlink(missing_ok=True)
    return claim_here_or_beside(path)


def claim_here_or_beside(path: Path) -> tuple[Path, int]:
    with suppress(FileExistsError):
        return path, create(path)
    return claim_beside(path)


def claim_beside(path: Path) -> tuple[Path, int]:
    names = _names_beside(path)
    while True:
        with suppress(FileExistsError):
            return (name := next(names)), create(name)


def _names_beside(path: Path) -> Iterator[Path]:
    # Processes on other machines may have the same number.
    yield tagged(path, f"pid{os.getpid()}")
    yield from (tagged(path, f"pid{os.getpid()}-{number}") for number in itertools.count(2))


def _is_anothers(path: Path) -> bool:
    """Whether it is the recording of a process that is running, or was when this one started."""
    try:
        age = time.time() - path.stat().st_mtime
        if age > SILENCE_SECONDS:
            return False
        if not path.stat().st_size:
            time.sleep(0.5)  # it may have been claimed this instant
        with open(path, "rb") as file:
            chunks.read_header(file)
            writer = chunks.decode(chunks.read_chunk(file, 2**16).unpack())
            file.seek(-chunks.CHUNK_HEADER_BYTES, os.SEEK_END)
            if file.read() == chunks.chunk(chunks.END):
                return 0 <= age < time.process_time()  # we are at least as old as that
        return bool(writer["host"] != platform.node() or is_running(writer["pid"]))
    except (OSError, LookupError, TypeError, ValueError, chunks.Cut, chunks.Damage):
        return False
