"""The commands that read a file: `memviz summary` and `memviz export`."""

import errno
import functools
import gzip
import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import memviz
from memviz.cli.messages import say
from memviz.formats.chunks import MAGIC
from memviz.formats.files import written_whole
from memviz.formats.progress import Progress


def summary(file: str, as_json: bool, max_unpacked_bytes: int) -> None:
    result = memviz.open(file, max_unpacked_bytes=max_unpacked_bytes).summary()
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)


def export(file: str, to: str, table: str | None, output: str, max_unpacked_bytes: int) -> None:
    from memviz.formats.perfetto import write_perfetto
    from memviz.formats.spreadsheet import write_csv

    if table is not None and to != "csv":
        raise ValueError("--table goes with --to csv.")
    if output != "-":
        _check_that_nothing_is_lost(file, output)
    playback = memviz.open(file, max_unpacked_bytes=max_unpacked_bytes)._freeze()
    write: Callable[[BinaryIO, Progress], None] = functools.partial(write_perfetto, playback)
    if to == "csv":
        write = functools.partial(write_csv, playback, table or "events")
    with Progress() as progress:
        if output == "-":
            write(sys.stdout.buffer, progress)
        else:
            with written_whole(output, overwrite=True) as out:
                write(out, progress)
    for note in playback.remarks.notes:
        say(note)
    if table in (None, "events") and (missing := playback.missing_events()):
        total = playback.cursor - playback.start_cursor
        say(f"The file keeps {total - missing:,} of the run's {total:,} events.")


def _check_that_nothing_is_lost(file: str, output: str) -> None:
    if not os.path.isfile(output):
        return
    if os.path.exists(file) and os.path.samefile(file, output):
        raise FileExistsError(errno.EEXIST, "That is the input. Give another name to -o", output)
    for opener in (open, gzip.open):
        with suppress(EOFError, gzip.BadGzipFile), opener(output, "rb") as existing:
            if existing.read(len(MAGIC)) == MAGIC:
                message = "That is a recording, which an export does not replace"
                raise FileExistsError(errno.EEXIST, message, output)
