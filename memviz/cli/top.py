"""`memviz top`: finds what there is to show, and reads again what has changed."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from memviz.api.attached import HOW_TO_START, RemoteData
from memviz.api.ranks import files_at
from memviz.api.recording import open_file
from memviz.capture import sockets
from memviz.capture.processes import is_running
from memviz.ledger.playback import Playback
from memviz.model.errors import sentence
from memviz.views.terminal.rows import Row, rows_of

PATIENCE_SECONDS = 3.0

K = TypeVar("K")
T = TypeVar("T")


def add_top_options(parser: argparse.ArgumentParser) -> None:
    everything = "(default: all your watched processes on this machine)"
    parser.add_argument("what", metavar="PID|FILE|FOLDER", nargs="*", help=everything)


def top(options: argparse.Namespace) -> int:
    sources = _Sources(options.what)
    for name in options.what:
        if not (os.path.exists(os.path.expanduser(name)) or name.isdecimal()):
            raise ValueError(f"{name} is not a process's number, a file or a folder.")
    if sys.stdout.isatty() and sys.stdin.isatty():
        from memviz.views.terminal.app import Top

        (app := Top(sources.look)).run()
        return app.return_code or 0
    from memviz.views.terminal.screen import printed_once

    rows, notes = sources.look()
    if not rows and sources.has_problems:
        raise ValueError(" ".join(notes))
    lines = printed_once(rows, max(shutil.get_terminal_size().columns, 80)) if rows else []
    print(*(line.plain.rstrip() for line in lines), *notes, sep="\n")
    return 2 * sources.has_problems


class _Sources:
    def __init__(self, given: list[str]) -> None:
        self._given, self.has_problems, self._folder = given, False, ""
        self._remotes: dict[int, RemoteData] = {}
        self._known: dict[str, tuple[object, list[Row]]] = {}

    def look(self) -> tuple[list[Row], list[str]]:
        """Gives the rows, and what went wrong or why there are none."""
        paths = [n for n in self._given if not n.isdecimal() or os.path.exists(n)]
        pids = [int(n) for n in self._given if n not in paths] if self._given else _live_pids()
        self._remotes = {pid: data for pid, data in self._remotes.items() if pid in pids}
        notes: list[str] = []
        files = [f for path in paths for f in _trying(files_at, path, notes) or ()]
        with ThreadPoolExecutor(16) as threads:
            found = list(threads.map(lambda pid: _trying(self._of_process, pid, notes), pids))
        self._folder = os.path.commonpath([os.path.dirname(file) for file in files] or [os.sep])
        found += [_trying(self._of_file, file, notes) for file in files]
        self._known = {k: v for k, v in self._known.items() if k in {*map(str, pids), *files}}
        self.has_problems = bool(notes and self._given)
        if not (rows := [row for each in found for row in each or ()]) and not notes:
            idle = f"No pool has been used yet in {', '.join(map(str, [*pids, *paths]))}."
            notes = [idle] if found else ["No watched process is running here.", HOW_TO_START]
        return sorted(rows, key=lambda row: (row.rank is None, row.rank)), notes

    def _of_process(self, pid: int) -> list[Row]:
        if (data := self._remotes.pop(pid, None)) is None or not data.is_live:
            data = RemoteData(pid, with_events=False, patience=PATIENCE_SECONDS)
        self._remotes[pid], revision = data, (id(data), data.revision())
        if not data.is_live:
            raise ConnectionError(data.label.partition(". ")[0])
        return self._rows(str(pid), revision, data.latest)

    def _of_file(self, file: str) -> list[Row]:
        found = os.stat(file)
        revision = found.st_mtime_ns, found.st_size
        return self._rows(file, revision, lambda: open_file(file).data.freeze())

    def _rows(self, source: str, revision: object, read: Callable[[], Playback]) -> list[Row]:
        if self._known.get(source, (None,))[0] != revision:
            name = source.removeprefix(self._folder).lstrip(os.sep).removesuffix(".memviz")
            self._known[source] = revision, rows_of(name, read())
        return self._known[source][1]


def _trying(work: Callable[[K], T], subject: K, notes: list[str]) -> T | None:
    try:
        return work(subject)
    except (MemoryError, OSError, ValueError) as error:
        notes.append(sentence(error))
        return None


def _live_pids() -> list[int]:
    return [pid for pid in sockets.pids() if is_running(pid) or not sockets.is_deaf(pid)]
