"""The commands that read a file: `memviz summary` and `memviz export`."""

import errno
import functools
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import memviz
from memviz.cli.messages import say
from memviz.core.errors import FormatError
from memviz.formats.files import resolved, written_whole
from memviz.formats.opening import kind_of
from memviz.formats.progress import Progress
from memviz.formats.source import opened


def summary(file: str, as_json: bool, max_unpacked_bytes: int) -> None:
    result = memviz.open(file, max_unpacked_bytes=max_unpacked_bytes).summary()
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)


def export(file: str, to: str, table: str | None, output: str, max_unpacked_bytes: int) -> None:
    from memviz.formats.perfetto import write_perfetto
    from memviz.formats.spreadsheet import write_csv

    if table is not None and to != "csv":
        raise ValueError("--table goes with --to csv.")
    to_stdout = output in ("-", "/dev/stdout")
    if not to_stdout:
        _check_that_nothing_is_lost(output, Progress())
    playback = memviz.open(file, max_unpacked_bytes=max_unpacked_bytes)._freeze()
    write: Callable[[BinaryIO, Progress], None] = functools.partial(write_perfetto, playback)
    if to == "csv":
        write = functools.partial(write_csv, playback, table or "events")
    with Progress() as progress:
        if to_stdout:
            write(sys.stdout.buffer, progress)
        else:
            with written_whole(output, overwrite=True) as out:
                write(out, progress)
    for note in playback.remarks.notes:
        say(note)
    if table in (None, "events") and (shortfall := playback.shortfall()):
        say(shortfall)


def _check_that_nothing_is_lost(output: str, progress: Progress) -> None:
    target = resolved(output)
    with suppress(FileNotFoundError, FormatError), opened(str(target), 1, progress) as existing:
        if kind := kind_of(existing.start):
            message = f"That is {kind}, which an export does not replace"
            raise FileExistsError(errno.EEXIST, message, output)
