"""`open()`, and what a recording and a watch have in common."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from memviz.analysis.breakdown import Breakdown, break_down
from memviz.analysis.choices import choose_pool, matching_pools
from memviz.analysis.comparison import Comparison, compare
from memviz.analysis.summary import Summary
from memviz.capture.own_arrays import own_arrays
from memviz.findings.answers import summary_of, what_if
from memviz.history.run_data import FileData, RunData
from memviz.ledger.playback import Playback
from memviz.model.sites import ipython_shell
from memviz.model.units import capacity_in, whole_number

if TYPE_CHECKING:
    import ipywidgets
    import pandas
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from memviz.allocators.allocator import Allocator
    from memviz.api.what_if import WhatIf
    from memviz.views.notebook.live import LiveView
    from memviz.views.state.dashboard import DashboardState

MAX_UNPACKED_BYTES = 4 * 2**30


class Run:
    """The views and answers, which are the same whether a run is live or from a file."""

    data: RunData
    _view: "LiveView | None" = None

    def summary(self) -> Summary:
        """Pools, top sites, synced buffers and findings. It prints well, and has `to_dict()`."""
        return summary_of(self.data)

    def what_if(
        self,
        *allocators: "str | Callable[..., Allocator] | Sequence[str | Callable[..., Allocator]]",
        capacity_bytes: int | str | None = None,
        pool: str | None = None,
        device: str | None = None,
        checkpoint: str | Sequence[str] | bool | None = None,
    ) -> "WhatIf":
        """Predicts what other allocators and settings would reserve, by replaying the requests.

        Each allocator is a SPEC such as "pytorch:expandable_segments:True", or a subclass of
        `Allocator`. With none, it searches the settings that you can apply, and advises one.
        `capacity_bytes` is what the pool may reserve, by default what the run was seen to have.
        Left out, the pool is the one with the highest peak, on each of its devices.

        With `checkpoint`, it predicts the peak if those layers were checkpointed. That is a glob
        such as "model.layers.*", a class's name, or True for the fewest layers that fit.

        >>> import memviz
        >>> with memviz.watch("numpy") as watch:
        ...     frames = memviz.BucketPool(name="frames")
        ...     for size in (3000, 4000):
        ...         frames.free(frames.allocate(size))
        >>> watch.what_if("bucket:round", pool="frames").candidates[0].peak_reserved_bytes
        4096
        """
        from memviz.api.what_if import WhatIf
        from memviz.whatif.models import models_of

        capacity, models = capacity_in(capacity_bytes), models_of(allocators)
        if checkpoint is None or checkpoint is False:
            return WhatIf(**vars(what_if(self.data, pool, device, Recording, models, capacity)))
        with own_arrays():
            from memviz.findings.checkpoints import what_if_checkpointed

            asked = pool, device, Recording, models, capacity, checkpoint
            return WhatIf(**vars(what_if_checkpointed(self.data, *asked)))

    def breakdown(
        self, at: str | float = "peak", *, pool: str | None = None, device: str | None = None
    ) -> Breakdown:
        """Who held what in a pool, by role, layer, site, phase and library frame, and as a tree.

        `at` is "peak", the last "failure", "end", seconds from the start, or a mark's name. Left
        out, the pool is the one with the highest peak, or at a failure the one that failed.
        """
        from memviz.analysis.holdings import holdings

        playback = self.data.freeze()
        reading = playback.read("stacks")
        chosen = choose_pool(reading.pools, pool, device)
        if at == "failure":
            pools = matching_pools(reading.pools, pool, device)
            chosen = max(chosen, *pools, key=lambda each: each.counters.failure_ns)
        (held,), words = holdings(playback, reading, [chosen], at)
        return break_down(
            chosen, held, words, functools.cache(playback.names.stack), reading.layers
        )

    def diff(self, before: "Run | str | float", after: str | float | None = None) -> Comparison:
        """What each site holds `after`, against `before`. Each is a moment, as in `breakdown()`.

        If `before` is another run, the two are compared at the moment `after`, by default their
        peaks, and sites match also if the code is in another folder. That result also has
        `report()` and `show()`. Otherwise `after` is by default the end.
        """
        from memviz.analysis.holdings import side_at

        if after is None:
            after = "peak" if isinstance(before, Run) else "end"
        if isinstance(before, Run):
            from memviz.api.pages import RunsCompared

            old, new = (FileData(run.data.freeze(), run._name) for run in (before, self))
            (was, words), (now, _) = side_at(old.freeze(), after), side_at(new.freeze(), after)
            first, second = before._name, self._name
            if first == second:
                first, second = f"the first {first}", "the second"
            return RunsCompared.of(compare(was, now, (first, f"{second}, {words}")), old, new)
        playback = self.data.freeze()
        (was, start), (now, end) = side_at(playback, before, first=True), side_at(playback, after)
        return compare(was, now, (start.removeprefix("at "), end.removeprefix("at ")))

    @property
    def _name(self) -> str:
        return "watch"

    def show(self, *, live: bool = True) -> None:
        """Displays the dashboard, and a picture of it that is saved with the notebook.

        Unless `live`, it displays only the picture and the findings, and needs no widget. Outside a
        notebook it prints the summary.
        """
        shell, marimo = ipython_shell(), sys.modules.get("marimo")
        if marimo is not None and marimo.running_in_notebook():
            marimo.output.append(self.widget() if live else self.plot())
            return
        if not hasattr(shell, "kernel"):
            print(self.summary())
            return
        from memviz.views.notebook import display as notebook

        if live:
            notebook.show_live(self._live_view(), shell)
        else:
            notebook.show_still(self._frozen_dashboard(), self.summary())

    def widget(self, panel: str = "dashboard") -> "ipywidgets.DOMWidget":
        """The dashboard or one panel of it, to put in an ipywidgets layout.

        The panels are "devices", "findings", "timeline", "layers", "sites", "segments", "buckets",
        "heads", "whatif" and "inspector". Those of one run share their moment and selection.
        """
        from memviz.views.notebook import display as notebook
        from memviz.views.notebook.widget import PANELS

        if panel not in PANELS:
            raise ValueError(f"panel must be one of {', '.join(PANELS)}, not {panel!r}.")
        shell, view = ipython_shell(), self._live_view()
        widget = view.new_widget(panel, shell)
        if shell is not None and not view.dashboard.is_final:
            notebook.after_each_cell(view, widget, shell)
        return widget

    def _live_view(self) -> "LiveView":
        from memviz.views.notebook.live import LiveView

        if self._view is None:
            self._view = LiveView(self.data)
        return self._view

    def plot(
        self,
        panel: str | None = None,
        ax: "Axes | None" = None,
        *,
        pool: str | None = None,
        device: str | None = None,
        at: str | float = "peak",
        by: Literal["role", "layer", "line"] | None = None,
    ) -> "Figure":
        """A matplotlib figure of "timeline", "buckets", "segments" or "heads", or else of them all.

        Buckets and segments are as they were `at` the "peak", the last "failure", the "end", a
        mark, or seconds from the start. Left out, the pool is the one with the highest peak.
        The timeline is stacked `by` role where roles are known, and otherwise by line.
        """
        with own_arrays():
            from memviz.views.figures.overview import plot

            return plot(self._frozen_dashboard(pool, device), panel, ax, at, by)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        capacity_bytes: int | str | None = None,
    ) -> None:
        """Writes the dashboard as one HTML file, which opens with no network and no Python.

        `capacity_bytes` is for its what-if.
        Raises `FileExistsError` if the path is taken, unless told to `overwrite`.
        """
        from memviz.formats.files import written_whole
        from memviz.model.progress import Progress
        from memviz.views.report import report_of

        capacity = capacity_in(capacity_bytes)
        with written_whole(path, overwrite=overwrite) as file, Progress() as progress:
            file.write(report_of(self._frozen_dashboard(), progress, capacity))

    def _frozen_dashboard(
        self, pool: str | None = None, device: str | None = None
    ) -> "DashboardState":
        from memviz.views.state.dashboard import DashboardState

        run = FileData(self.data.freeze(), self._name)
        asked = matching_pools(run.peek().pools, pool, device) if pool or device else ()
        dashboard = DashboardState(
            run, {each.number for each in asked}, self._view.dashboard if self._view else None
        )
        dashboard.update()
        return dashboard

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a recording, for `memviz.open()`. It appears whole or not at all.

        Raises `FileExistsError` if the path is taken, unless told to `overwrite`.
        """
        from memviz.formats.recording.writer import save

        save(self.data.freeze(), path, overwrite=overwrite)

    def to_pandas(
        self, table: Literal["events", "blocks", "sites"] = "events"
    ) -> "pandas.DataFrame":
        """The events that are kept, the live blocks, or every site, as a DataFrame."""
        from memviz.formats.export.dataframes import to_dataframe

        playback = self.data.freeze()
        if table == "events" and (shortfall := playback.shortfall()):
            warnings.warn(shortfall, stacklevel=2)
        return to_dataframe(playback, table)

    def _ipython_display_(self) -> None:
        self.show()

    def _display_(self) -> "ipywidgets.DOMWidget":
        """marimo calls this to display the run."""
        return self.widget()


class Recording(Run):
    """A run that `open()` has read. It does not need its file any more."""

    def __init__(self, playback: Playback, label: str) -> None:
        self.data = FileData(playback, label)

    @property
    def _name(self) -> str:
        return self.data.label

    def __repr__(self) -> str:
        return f"<memviz recording of {self._name}>"


def open(
    source: str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any],
    *,
    max_unpacked_bytes: int = MAX_UNPACKED_BYTES,
) -> "Recording | Any":
    """Reads a memviz recording, a PyTorch snapshot or an RMM log, gzipped or not.

    `source` is a path, or a snapshot in memory. A folder or a list of paths gives the ranks of a
    job, with `summary()`, `show()`, `report()` and `[rank]`. Nothing in a file is ever run. Raises
    `FormatError` for what it can't read, or what unpacks to more than `max_unpacked_bytes`.

    >>> block = {"size": 512, "requested_size": 100, "state": "active_allocated"}
    >>> segment = {"device": 0, "address": 2**21, "total_size": 2**21, "blocks": [block]}
    >>> open({"segments": [segment]}).summary().pools[0].requested_bytes
    100
    """
    limit = whole_number("max_unpacked_bytes", max_unpacked_bytes, 1)
    given: Any = source if isinstance(source, list | tuple) else [source]
    if given and all(isinstance(each, str | os.PathLike) for each in given):
        paths = list(map(os.fsdecode, given))
        if given is source or is_folder(paths[0]):
            from memviz.api.ranks import Recordings

            return Recordings(paths, limit)
    return open_file(source, limit)


def is_folder(path: str) -> bool:
    return os.path.isdir(os.path.expanduser(path))


def open_file(source: object, max_unpacked_bytes: int = MAX_UNPACKED_BYTES) -> Recording:
    from memviz.api.opening import read_source

    return Recording(*read_source(source, max_unpacked_bytes))
