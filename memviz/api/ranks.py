"""The recordings of a job's processes: a folder, or a list of files."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from memviz.analysis.ranks import Process, Ranks, side_by_side
from memviz.api import pages
from memviz.api.opening import RECORDING, kind_of
from memviz.api.recording import Recording, open_file
from memviz.formats.source import opened
from memviz.model.errors import FormatError, sentence
from memviz.model.names import text
from memviz.model.progress import Progress
from memviz.model.units import capacity_in

if TYPE_CHECKING:
    from memviz.views.state.part import Part

# A job's folder also holds its logs and checkpoints, and its data may be pickles.
_NAMED_LIKE_OURS = re.compile(r"\.memviz(\.gz)?$")
_RANK_IN_NAME = re.compile(r"(?<![a-z])rank[-_.]?(\d{1,9})(?!\d)", re.IGNORECASE)


class Recordings:
    """A job's recordings. Only their summaries stay in memory, and a file is read again on use.

    `recordings[3]` is rank 3, or with no ranks the fourth file. A file that can't be read is named
    in the summary's notes.
    """

    def __init__(self, paths: Sequence[str], max_unpacked_bytes: int) -> None:
        files = {file: needed for path in paths for file, needed in files_at(path).items()}
        self._folder = os.path.commonpath([os.path.dirname(file) for file in files])
        self._limit, self._paths, processes = max_unpacked_bytes, dict[str, str](), []
        self.problems: list[str] = []
        with Progress() as progress:
            for file in progress.over(list(files), "reading the ranks"):
                try:
                    processes.append(self._read(file))
                except (MemoryError, OSError, ValueError) as error:
                    self.problems += [sentence(error)] * files[file]
        if not processes:
            why = "".join(f" {problem}" for problem in self.problems[:3])
            raise FormatError(f"There is no recording to read in {', '.join(paths)}.{why}")
        self._ranks = side_by_side(processes, self.problems)

    def _read(self, file: str) -> Process:
        recording = open_file(file, self._limit)
        name, origin = text(os.path.relpath(file, self._folder)), recording.data.freeze().origin

        def told(key: str, kind: type) -> Any:
            return origin[key] if type(origin.get(key)) is kind else None

        rank, host = told("rank", int), told("host", str)
        if rank is None and (in_name := _RANK_IN_NAME.search(name)):
            rank = int(in_name[1])
        where = rank, told("ranks", int), host and text(host), told("pid", int)
        self._paths[name] = file
        return Process(name, *where, recording.summary())

    def _open(self, name: str) -> Recording:
        return open_file(self._paths[name], self._limit)

    def __len__(self) -> int:
        return len(self._ranks.processes)

    def __getitem__(self, rank: int) -> Recording:
        processes = self._ranks.processes
        if all(process.rank is None for process in processes):
            return self._open(processes[rank].file)
        if (found := next((p for p in processes if p.rank == rank), None)) is None:
            raise IndexError(f"There is no recording of rank {rank!r}.")
        return self._open(found.file)

    def __iter__(self) -> Iterator[Recording]:
        return (self._open(process.file) for process in self._ranks.processes)

    def summary(self) -> Ranks:
        """The ranks side by side. It prints well, and has `to_dict()`."""
        return self._ranks

    def _page(self, capacity: int | None = None) -> "Part":
        from memviz.views.runs import page_of_ranks

        with Progress() as progress:
            return page_of_ranks(self._ranks, lambda n: self._open(n).data, capacity, progress)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        capacity_bytes: int | str | None = None,
    ) -> None:
        """Writes the ranks side by side, and each one's dashboard, as one HTML file."""
        capacity = capacity_in(capacity_bytes)
        pages.write(lambda: self._page(capacity), path, overwrite=overwrite)

    def show(self) -> None:
        """Displays that page. Outside a notebook it prints the summary."""
        pages.show(self._page, self._ranks)

    _ipython_display_ = show

    def __repr__(self) -> str:
        return f"<memviz recordings of {len(self):,} processes in {self._folder}>"


def files_at(path: str) -> dict[str, bool]:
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
