"""The commands that read a file: `memviz summary`, `diff`, `whatif`, `report` and `export`."""

import argparse
import errno
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext, redirect_stdout, suppress
from typing import Any, BinaryIO

from memviz.analysis.gates import blind_spots, broken_gates, has_seen_work, nothing_was_seen
from memviz.analysis.summary import Summary
from memviz.api.opening import kind_of
from memviz.api.pages import RunsCompared
from memviz.api.recording import Run, open_file
from memviz.formats.files import resolved, written_whole
from memviz.formats.source import opened
from memviz.job.messages import say
from memviz.model.errors import FormatError
from memviz.model.progress import Progress
from memviz.model.tables import printable
from memviz.model.units import parse_size

_WATCH_MORE = "Name the job's library when you record it, as in `memviz run --watch numpy`."


def size(text: str) -> int:
    try:
        return max(parse_size(text), 1)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def summary(
    recording: Run,
    *,
    at: str | None,
    as_json: bool,
    fail_on: Collection[str],
    max_peak_bytes: int | None,
) -> int:
    """Gives the exit status: 1 if a gate fails, and 2 if one can't tell."""
    result = recording.summary()
    shown = result if at is None else recording.breakdown(_moment(at, recording))
    return print_and_judge(shown, as_json, {"": result}, fail_on, max_peak_bytes)


def print_and_judge(
    shown: Any,
    as_json: bool,
    summaries: Mapping[str, Summary],
    fail_on: Collection[str],
    max_peak_bytes: int | None,
    missing: Sequence[str] = (),
) -> int:
    """Each summary is under the words that say whose it is. `missing` names the ranks that have
    none. A job's helper processes may use no pool, so long as some process does."""
    # First, so that the status is right also if the reader of our output goes away.
    broken = [
        (whose, gate)
        for whose, result in summaries.items()
        for gate in broken_gates(result, fail_on, max_peak_bytes)
    ]
    blind = [
        f"{whose}{spot}"
        for whose, result in summaries.items()
        for spot in blind_spots(result, fail_on, max_peak_bytes)
    ]
    if fail_on or max_peak_bytes is not None:
        if not any(map(has_seen_work, summaries.values())):
            blind.append(nothing_was_seen(next(iter(summaries.values())), _WATCH_MORE))
        cure = "Give every rank's, or name the files that are to be judged."
        blind += [f"there is no recording of {rank}. {cure}" for rank in missing[:1]]
    with suppress(BrokenPipeError) if broken or blind else nullcontext():
        print_result(shown, as_json)
        sys.stdout.flush()
    for whose, gate in broken:
        first, *rest = map(printable, gate.split("\n"))
        say(f"{whose}failed on {first}", *(rest if gate.startswith("peak") else ()))
    for spot in () if broken else blind:
        say(printable(f"the gate can't tell: {spot}"))
    return 1 if broken else 2 if blind else 0


def diff(
    files: list[str],
    marks: list[str] | None,
    at: str,
    as_json: bool,
    page: str | None,
    max_unpacked_bytes: int,
) -> None:
    if len(files) != (1 if marks else 2):
        raise ValueError("diff takes two files, or one file and --marks FIRST SECOND.")
    if page is not None:
        if marks:
            raise ValueError("-o goes with two files, and not with --marks.")
        check_that_only_a_page_is_lost(page)
    *before, after = (open_file(file, max_unpacked_bytes) for file in files)
    if marks:
        print_result(after.diff(_moment(marks[0], after), _moment(marks[1], after)), as_json)
    else:
        compared = after.diff(before[0], _moment(at, after))
        if page is not None and isinstance(compared, RunsCompared):
            compared.report(page, overwrite=True)
        print_result(compared, as_json)


def what_if(
    file: str,
    specs: list[str],
    *,
    capacity_bytes: int | None,
    checkpoint: str | bool | None,
    where: tuple[str | None, str | None],
    as_json: bool,
    image: str | None,
    output: str | None,
    max_unpacked_bytes: int,
) -> None:
    draw = drawing_to(image)
    if output is not None and os.path.lexists(resolved(output)):
        raise FileExistsError(errno.EEXIST, "That exists, and a replay does not replace it", output)
    recording = open_file(file, max_unpacked_bytes)
    with redirect_stdout(sys.stderr):  # a user's allocator may print
        result = recording.what_if(
            *specs,
            capacity_bytes=capacity_bytes,
            pool=where[0],
            device=where[1],
            checkpoint=checkpoint,
        )
        if output is not None:
            if not result.candidates:
                raise ValueError("A run that failed has no whole step to replay, so -o has none.")
            result.candidates[0].open().save(output)
    draw(result)
    print_result(result, as_json)


def drawing_to(image: str | None) -> Callable[[Any], None]:
    """Checks `--plot` before the work, and gives what writes a result's plot after it."""
    if image is None:
        return lambda result: None
    if (kind := os.path.splitext(image)[1].lower()[1:]) not in ("png", "svg", "pdf"):
        raise ValueError(f"--plot takes a .png, .svg or .pdf file, not {image!r}.")
    check_that_nothing_is_lost(image)

    def draw(result: Any) -> None:
        with written_whole(image, overwrite=True) as out:
            result.plot().savefig(out, format=kind, dpi=150)

    return draw


def _moment(text: str, recording: Run) -> str | float:
    """Seconds, unless a mark has that name."""
    is_seconds = re.fullmatch(r"\d+\.?\d*s?|\.\d+s?", text)
    if is_seconds and all(mark.name != text for mark in recording.data.read().marks):
        return float(text.removesuffix("s"))
    return text


def print_result(result: Any, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2) if as_json else result)


def check_that_only_a_page_is_lost(output: str) -> None:
    check_that_nothing_is_lost(output)
    if (target := resolved(output)).suffix.lower() not in (".html", ".htm") and target.exists():
        with target.open("rb") as existing:
            if existing.read(15).lower() not in (b"", b"<!doctype html>"):
                raise FileExistsError(errno.EEXIST, "That exists, and is not HTML", output)


def export(file: str, to: str, table: str | None, output: str, max_unpacked_bytes: int) -> None:
    from memviz.formats.export.perfetto import write_perfetto
    from memviz.formats.export.spreadsheet import write_csv

    if table is not None and to != "csv":
        raise ValueError("--table goes with --to csv.")
    to_stdout = output in ("-", "/dev/stdout")
    if not to_stdout:
        check_that_nothing_is_lost(output)
    playback = open_file(file, max_unpacked_bytes).data.freeze()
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


def check_that_nothing_is_lost(output: str) -> None:
    target = resolved(output)
    with suppress(FileNotFoundError, FormatError), opened(str(target), 1, Progress()) as existing:
        if kind := kind_of(existing.start):
            message = f"That is {kind}, which an export does not replace"
            raise FileExistsError(errno.EEXIST, message, output)
