"""Writes or shows a page of several runs."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from memviz.analysis.comparison import Comparison
from memviz.formats.files import written_whole
from memviz.history.run_data import RunData
from memviz.model.progress import Progress
from memviz.model.sites import ipython_shell
from memviz.model.tables import Tabular

if TYPE_CHECKING:
    from memviz.views.state.part import Part


def write(page: "Callable[[], Part]", path: str | os.PathLike[str], *, overwrite: bool) -> None:
    from memviz.views.report import html_of

    with written_whole(path, overwrite=overwrite) as file:
        contents = page()
        file.write(html_of(contents["title"], contents))


def show(page: "Callable[[], Part]", tables: Tabular) -> None:
    if not hasattr(ipython_shell(), "kernel"):
        print(tables)
        return
    from memviz.views.notebook.display import show_runs

    show_runs(page(), tables)


class RunsCompared(Comparison):
    """It prints well, and has `to_dict()`. Its page also has both runs' dashboards."""

    _runs: tuple[RunData, RunData]

    @classmethod
    def of(cls, comparison: Comparison, before: RunData, after: RunData) -> "RunsCompared":
        self = cls(**vars(comparison))
        object.__setattr__(self, "_runs", (before, after))
        return self

    def __reduce__(self) -> tuple[type[Comparison], tuple[object, ...]]:
        """A pickle or a copy keeps the figures, but not the two runs."""
        return Comparison, tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    def _page(self) -> "Part":
        from memviz.views.runs import page_of_two

        with Progress() as progress:
            return page_of_two(self, *self._runs, progress)

    def report(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes its page as one HTML file."""
        write(self._page, path, overwrite=overwrite)

    def show(self) -> None:
        """Displays its page. Outside a notebook it prints its tables."""
        show(self._page, self)

    _ipython_display_ = show
