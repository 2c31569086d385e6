"""Gives each process a file of its own, with no lock, since network file systems may have none."""

import errno
import itertools
import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from memviz.capture import origin
from memviz.capture.processes import is_running
from memviz.formats.recording import chunks

# A recording that is being written changes more often than this, even when its process is idle.
SILENCE_SECONDS = 60

_UNREADABLE = (OSError, LookupError, TypeError, ValueError, chunks.Cut, chunks.Damage)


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
    """Creates the file, or one beside it if a running process is recording to this one.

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


def join_the_run_of(path: Path) -> None:
    """Makes a restarted process, and its workers, part of the run that began this recording."""
    with suppress(*_UNREADABLE):
        os.environ[origin.RUN_ID] = _writer_of(path)["run"]


def remove_earlier_run(output: Path) -> None:
    """Removes the files of the run whose recording this process is about to replace.

    Those are its workers' files, and for the first rank those of ranks that this job lacks. A file
    goes only if it says that it is of that run, and its name is the one that its writer gave it.
    """
    shape = re.escape(output.stem) + r"(?:\.rank(\d+))?(?:\.pid(\d+)(?:-\d+)?)?"
    rank, count = origin.rank(), origin.rank_count()
    replaced, workers = set(), {}
    for path in output.parent.iterdir():
        with suppress(*_UNREADABLE):
            named = re.fullmatch(shape + re.escape(output.suffix), path.name)
            if named is None or not path.is_file() or _is_anothers(path):
                continue
            writer = _writer_of(path)
            its_rank, pid = (None if n is None else int(n) for n in named.groups())
            is_unclaimed = rank is None or its_rank is None or its_rank >= (count or its_rank + 1)
            if pid is not None:
                workers[path] = writer.get("run"), writer["pid"] == pid
            elif its_rank == rank or (not rank and is_unclaimed and writer["rank"] == its_rank):
                replaced.add(writer.get("run"))
                if its_rank != rank:
                    path.unlink()
    for path, (run, is_its_own_name) in workers.items():
        if run in replaced and is_its_own_name:
            path.unlink(missing_ok=True)


def _writer_of(path: Path) -> Any:
    with open(path, "rb") as file:
        chunks.read_header(file)
        return dict(chunks.decode(chunks.read_chunk(file, 2**16).unpack()))


def _is_anothers(path: Path) -> bool:
    """Whether it is the recording of a process that is running, or was when this one started."""
    try:
        age = time.time() - path.stat().st_mtime
        if age > SILENCE_SECONDS:
            return False
        if not path.stat().st_size:
            time.sleep(0.5)  # it may have been claimed this instant
        writer = _writer_of(path)
        with open(path, "rb") as file:
            file.seek(-chunks.CHUNK_HEADER_BYTES, os.SEEK_END)
            if file.read() == chunks.chunk(chunks.END):
                return 0 <= age < time.process_time()  # it ended after we started
        return bool(writer["host"] != platform.node() or is_running(writer["pid"]))
    except _UNREADABLE:
        return False
