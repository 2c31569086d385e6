"""What `predict` and `fit` found, as data and as tables."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from memviz.model.tables import Prose, Table, Tabular
from memviz.model.units import Scale
from memviz.whatif.scaling.figures import MeasuredRun, SizePrediction
from memviz.whatif.scaling.job import ScaledJob


@dataclass(frozen=True, repr=False)
class SizeForecast(Tabular):
    pool: str | None
    device: str | None
    """Both are None if no run fitted."""
    runs: tuple[MeasuredRun, ...]
    predictions: tuple[SizePrediction, ...]
    capacity_bytes: int | None
    largest_size: int | None
    """None without a capacity, and 0 if no size fits."""
    is_confirmed: bool
    """A real run of the largest size fitted."""
    notes: tuple[str, ...]
    _job: ScaledJob | None = field(compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The same, as data that `json.dumps` takes."""
        data = {key: value for key, value in vars(self).items() if key != "_job"}
        rows = {key: list(map(dataclasses.asdict, data[key])) for key in ("runs", "predictions")}
        return data | rows | {"notes": list(self.notes)}

    def _tables(self) -> list[Table]:
        peaks = [each.peak_reserved_bytes or 0 for each in self.runs if each.fits]
        scale = Scale.of(min(peaks, default=self.capacity_bytes or 0))
        rows = [(run.size, 1, "measured", _cells(run, "", scale)) for run in self.runs]
        for each in self.predictions:
            span = f"{scale.number(each.low_bytes)} to {scale.number(each.high_bytes)}"
            rows.append((each.size, 0, "predicted", _cells(each, span, scale)))
        columns = [">size", "figures", ">peak requested", ">peak reserved", ">range", "fits"]
        title = f"{self.pool} on {self.device}" if self.pool else "The job"
        title += f" at each size, in {scale.unit}"
        if self.capacity_bytes is None:
            columns.pop()
        else:
            title += f", with a capacity of {scale.format(self.capacity_bytes)}"
        grid = [[f"{n:,}", kind, *cells][: len(columns)] for n, _, kind, cells in sorted(rows)]
        words = [*filter(None, [self._verdict()]), *self.notes]
        return [Table(title, columns, grid), *[Prose("", (), (), words)] * bool(words)]

    def _verdict(self) -> str | None:
        if self.largest_size is None:
            return None
        if self.is_confirmed:
            size = self.largest_size
            return f"Size {size} fits, as a real run confirmed. A slightly larger one may fit too."
        if not self.largest_size:
            return "No size fits, not even 1."
        return f"The largest size that is predicted to fit is {self.largest_size}."


def _cells(row: MeasuredRun | SizePrediction, span: str, scale: Scale) -> list[str]:
    peaks = map(scale.number, (row.peak_requested_bytes, row.peak_reserved_bytes))
    return [*peaks, span, "yes" if row.fits else "no"]


def forecast(job: ScaledJob, sizes: Sequence[int], capacity: int | None) -> SizeForecast:
    """With no sizes it predicts the largest that fits and the next, or else a few multiples."""
    largest = None if capacity is None else job.largest_size(capacity, job.fits)
    if not sizes and largest is None:
        sizes = [job.sizes[-1] * times for times in (2, 4, 8)]
    elif not sizes and largest is not None:
        sizes = [size for size in (largest, largest + 1) if size]
    predictions = tuple(job.predict(size, capacity) for size in dict.fromkeys(sizes))
    runs = [
        dataclasses.replace(run, fits=largest is None or run.size <= largest)
        for run in job.measured()
    ]
    notes = list(job.notes())
    if any(not each.fits and each.peak_reserved_bytes <= (capacity or 0) for each in predictions):
        notes.insert(0, "A size counts as fitting only if the top of its range does.")
    pool = job.workload.pool
    return SizeForecast(
        pool.name, pool.device, tuple(runs), predictions, capacity, largest, False, (*notes,), job
    )
