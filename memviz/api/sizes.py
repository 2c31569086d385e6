"""`predict()` and `fit()`: how large a job can be."""

import gc
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, cast

from memviz.analysis.devices import ceiling_of
from memviz.api import recording
from memviz.api.failure_context import out_of_memory_in
from memviz.api.watch import Watch
from memviz.capture.own_arrays import own_arrays, watched_arrays
from memviz.ledger.playback import Playback
from memviz.libraries.choice import choose
from memviz.libraries.controls import all_controls
from memviz.model.errors import OutOfMemoryError
from memviz.model.progress import Progress
from memviz.model.tables import untypeset
from memviz.model.units import capacity_in, whole_number

with own_arrays():
    from memviz.whatif.scaling.forecast import SizeForecast, forecast
    from memviz.whatif.scaling.job import MOST_SIZE, ScaledJob, workload_in
    from memviz.whatif.scaling.search import SIZES, Search

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from memviz.views.figures.style import NotebookFigure

CALLS_IN_A_TRIAL = 2


class Forecast(SizeForecast):
    """Measured and predicted peaks by size. It prints well, and has `to_dict()` and `plot()`."""

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """The peak against the size, stacked by role, with its range and the capacity."""
        if self._job is None:
            raise ValueError("There is nothing to draw, since too few runs fitted to predict from.")
        with own_arrays():
            from memviz.views.figures.scaling import plot

            return plot(self, self._job, ax)

    def _repr_html_(self) -> str:
        if self._job is None:
            return super()._repr_html_()
        figure = cast("NotebookFigure", self.plot())
        return super()._repr_html_() + untypeset(figure.as_html("a graph"))


class LargestSize(int):
    """The largest size that fits. It has its `forecast`'s attributes, and displays like it."""

    forecast: Forecast

    @classmethod
    def of(cls, found: Forecast) -> Self:
        self = cls(found.largest_size or 0)
        self.forecast = found
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "forecast":
            raise AttributeError(name)
        return getattr(self.forecast, name)

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self.forecast))

    def _repr_html_(self) -> str:
        return self.forecast._repr_html_()


def predict(
    runs: Mapping[int, "recording.Run | str | os.PathLike[str] | Mapping[str, Any]"],
    at: int | Iterable[int] | None = None,
    capacity_bytes: int | str | None = None,
    *,
    pool: str | None = None,
    device: str | None = None,
) -> Forecast:
    """Predicts a job's peak `at` other sizes, and the largest size that fits a capacity.

    `runs` has three or more small runs of it, by their sizes: watches, recordings, or what `open()`
    takes. With neither `at` nor a capacity, the capacity is what the largest run could have had.
    Raises `ValueError` if the runs are not of one job, or if its sizes depend on its data.

    >>> import memviz, numpy as np
    >>> def run(rows):
    ...     with memviz.watch("numpy") as watch:
    ...         x = np.zeros((rows, 1000), "uint8")
    ...         x @ x.T
    ...     return watch
    >>> predict({n: run(n) for n in (20, 30, 40)}, at=500).predictions[0].peak_requested_bytes
    750000
    """
    if not isinstance(runs, Mapping):
        raise TypeError("runs must be a dict of each size and its run, such as {2: a, 3: b, 4: c}.")
    sizes, capacity = checked_sizes(runs), capacity_in(capacity_bytes)
    asked = list(at) if isinstance(at, Iterable) else [] if at is None else [at]
    asked = [whole_number("at", size, 1, MOST_SIZE) for size in asked]
    opened = (
        run if isinstance(run, recording.Run) else recording.open_file(run) for run in runs.values()
    )
    playbacks = {size: run.data.freeze() for size, run in zip(sizes, opened, strict=True)}
    with own_arrays():
        job = ScaledJob({n: workload_in(n, run, pool, device) for n, run in playbacks.items()})
        if capacity is None and not asked:
            capacity = ceiling_of(job.workload.pool, job.workload.case.reading)
        return Forecast(**vars(forecast(job, asked, capacity)))


def checked_sizes(given: Iterable[object]) -> list[int]:
    sizes = [whole_number("a size", size, 1, MOST_SIZE) for size in given]
    if len(set(sizes)) < len(sizes):
        raise ValueError(f"The size {max(sizes, key=sizes.count)} is given twice.")
    if len(sizes) < 2:
        raise ValueError("A prediction needs runs at two sizes or more, and is best with three.")
    return sizes


def fit(
    step: Callable[[int], object],
    sizes: Iterable[int] = SIZES,
    capacity_bytes: int | str | None = None,
) -> LargestSize:
    """Gives the largest `n` for which `step(n)` fits, and gives back the memory that it took.

    It calls `step` a few times with each of the small `sizes`, predicts, and confirms that with
    real calls. So a step that trains does change the model. Left out, the capacity is what the GPU
    has room for. Raises `OutOfMemoryError` if not even `step(1)` fits.
    """
    if not callable(step):
        raise TypeError(f"step must be a function of the size, not {step!r:.80}.")
    sizes, capacity = checked_sizes(sizes), capacity_in(capacity_bytes)
    controls = [each for library, each in all_controls() if library.module in sys.modules]

    def succeeds(size: int, calls: int) -> bool:
        try:
            with watched_arrays():
                for _ in range(calls):
                    step(size)
        except Exception as error:
            if not out_of_memory_in(error):
                raise
            return False
        return True

    def release() -> None:
        gc.collect()
        for each in controls:
            each.release_cache()

    def run_at(size: int) -> Playback | None:
        progress.update(f"trying size {size:,}", sum(n < size for n in sizes), len(sizes) + 1)
        release()
        with watched_arrays(), Watch(choose(()), "full") as watch:
            has_fitted = succeeds(size, CALLS_IN_A_TRIAL)
        if not has_fitted:  # a whole step clears what the failed one left, such as gradients
            succeeds(min(sizes), 1)
        return watch.data.freeze() if has_fitted else None

    with ExitStack() as endings, Progress() as progress:
        endings.callback(release)
        for each in controls if capacity else ():
            endings.enter_context(each.capped(capacity or 0))
        succeeds(min(sizes), 1)  # a warm-up, so that no trial includes one-time allocations
        with own_arrays():
            found = Forecast(**vars(Search(run_at, capacity, lambda run: None).find(sizes)))
    if not found.largest_size:
        raise OutOfMemoryError(
            "Not even step(1) fits. To see what fills the pool, watch that call."
        )
    return LargestSize.of(found)
