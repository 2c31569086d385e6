"""`memviz summary` of a folder, or of several files."""

import glob
import os
import re
from collections.abc import Collection
from typing import Any

import memviz
from memviz.analysis.ranks import Process, side_by_side
from memviz.api.opening import RECORDING, kind_of
from memviz.cli.files import print_and_judge
from memviz.formats.source import opened
from memviz.job.messages import say, sentence
from memviz.model.errors import FormatError
from memviz.model.names import text
from memviz.model.progress import Progress

# A job's folder also holds its logs and checkpoints, and its data may be pickles.
_NAMED_LIKE_OURS = re.compile(r"\.memviz(\.gz)?$")
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_.]?(\d{1,9})(?!\d)", re.IGNORECASE)


def summary(
    paths: list[str],
    as_json: bool,
    fail_on: Collection[str],
    max_peak_bytes: int | None,
    max_unpacked_bytes: int,
) -> int:
    """A file that can't be read is named, the rest are shown, and the status is 2."""
    files = {file: needed for path in paths for file, needed in _files_at(path).items()}
    folder = os.path.commonpath([os.path.dirname(file) for file in files])
    processes, problems = [], []
    with Progress() as progress:
        for file in progress.over(list(files), "reading the ranks"):
            try:
                processes.append(_read(file, os.path.relpath(file, folder), max_unpacked_bytes))
            except (MemoryError, OSError, ValueError) as error:
                if files[file]:
                    problems.append(sentence(error))
    for problem in problems:
        say(problem)
    if not processes:
        raise ValueError(f"There is no recording to read in {', '.join(paths)}.")
    result = side_by_side(processes, problems)
    summaries = {f"{result.labels[p.file]}: ": p.summary for p in result.processes}
    # Files that are named one by one are the ones to judge, but a folder stands for its whole job.
    missing = result.missing if any(os.path.isdir(os.path.expanduser(p)) for p in paths) else ()
    status = print_and_judge(result, as_json, summaries, fail_on, max_peak_bytes, missing)
    return 2 if problems else status


def _files_at(path: str) -> dict[str, bool]:
    """Each file to try, and whether it is an error if it can't be read."""
    path = os.path.abspath(os.path.expanduser(path))
    if not os.path.isdir(path):
        return {path: True}
    names = sorted(name for name in os.listdir(path) if not name.startswith("."))
    files = filter(os.path.isfile, (os.path.join(path, name) for name in names))
    kinds = {file: RECORDING if _NAMED_LIKE_OURS.search(file) else _kind(file) for file in files}
    if recordings := [file for file, kind in kinds.items() if kind == RECORDING]:
        return dict.fromkeys(recordings, True)
    if deeper := sorted(glob.glob(os.path.join(glob.escape(path), "*", "*.memviz"))):
        return dict.fromkeys(deeper, True)  # a folder for each machine
    if others := [file for file, kind in kinds.items() if kind]:
        return {file: bool(_RANK_IN_NAME.search(os.path.basename(file))) for file in others}
    raise ValueError(f"There is no recording, PyTorch snapshot or RMM log in {path}.")


def _kind(file: str) -> str | None:
    try:
        with opened(file, 1, Progress()) as source:
            return kind_of(source.start)
    except (FormatError, OSError):
        return None


def _read(file: str, name: str, max_unpacked_bytes: int) -> Process:
    recording = memviz.open(file, max_unpacked_bytes=max_unpacked_bytes)
    origin = recording.data.freeze().origin

    def told(key: str, kind: type) -> Any:
        return origin[key] if type(origin.get(key)) is kind else None

    rank, host = told("rank", int), told("host", str)
    if rank is None and (in_name := _RANK_IN_NAME.search(name)):
        rank = int(in_name[1])
    where = rank, told("ranks", int), host and text(host), told("pid", int)
    return Process(text(name), *where, recording.summary())
