"""Finds the largest size that fits: it runs a few small ones, predicts, and confirms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from memviz.analysis.devices import ceiling_of
from memviz.ledger.playback import Playback
from memviz.model.units import format_bytes
from memviz.whatif.scaling.figures import MeasuredRun
from memviz.whatif.scaling.forecast import SizeForecast
from memviz.whatif.scaling.job import LOW, ScaledJob, workload_in
from memviz.whatif.workload import PoolWorkload

SIZES = (2, 3, 4)
# The answer is within this share of the smallest size that fails.
CLOSE_ENOUGH = 0.1

RunAt = Callable[[int], Playback | None]
"""Runs the job at a size, and gives None if it runs out of memory."""


class Search:
    """`tell` is called with each run as it ends."""

    def __init__(
        self, run_at: RunAt, capacity: int | None, tell: Callable[[MeasuredRun], None]
    ) -> None:
        self._run_at, self._given, self._tell = run_at, capacity, tell
        self._runs: list[MeasuredRun] = []
        self._fitted: dict[int, PoolWorkload] = {}

    @property
    def _best(self) -> int:
        return max(self._fitted, default=0)

    @property
    def _least_failed(self) -> int | None:
        return min((run.size for run in self._runs if not run.fits), default=None)

    def _try(self, size: int) -> bool:
        run = MeasuredRun(size, False)
        if (playback := self._run_at(size)) is not None:
            workload = workload_in(size, playback, None, None)
            run = MeasuredRun.of(size, workload.pool)
            # A pool that can't be capped does not fail, however much it takes.
            is_capped = 0 < workload.pool.counters.limit_bytes <= (self._given or 0)
            if is_capped or (run.peak_reserved_bytes or 0) <= (self._given or math.inf):
                self._fitted[size] = workload
            else:
                run = replace(run, fits=False)
        self._runs.append(run)
        self._tell(run)
        return run.fits

    def _capacity(self) -> int | None:
        if not self._fitted:
            return self._given
        workload = self._fitted[self._best]
        ceiling = ceiling_of(workload.pool, workload.case.reading)
        return min(filter(None, (self._given, ceiling)), default=None)

    def find(self, sizes: Sequence[int]) -> SizeForecast:
        job, has_failed = None, not all(map(self._try, sorted(sizes)))
        capacity = self._capacity()
        if not has_failed:
            if capacity is None:
                raise ValueError("The capacity of the job's device is unknown, so give one.")
            job = ScaledJob(self._fitted)
            self._confirm(job, capacity)
        while (failed := self._least_failed) and failed > _a_little_above(self._best):
            self._try(_in_step((self._best + failed) // 2, sizes, self._best))
        return self._forecast(job, self._capacity() if job is None else capacity)

    def _confirm(self, job: ScaledJob, capacity: int) -> None:
        def has_room_at_best(size: int, capacity: int) -> bool:
            return job.likely_fits(size, capacity, LOW)

        size = _in_step(job.largest_size(capacity, job.likely_fits), job.sizes, self._best)
        if size <= self._best or self._try(size):
            # A library may make do with smaller workspaces than it would like.
            most = _in_step(job.largest_size(capacity, has_room_at_best), job.sizes, self._best)
            if most >= _a_little_above(self._best):
                self._try(most)
            return
        size, cut = min(job.largest_size(capacity, job.fits), size - 1), CLOSE_ENOUGH
        while size > self._best and not self._try(_in_step(size, job.sizes, self._best)):
            size, cut = int(size * (1 - cut)), min(2 * cut, 0.5)

    def _forecast(self, job: ScaledJob | None, capacity: int | None) -> SizeForecast:
        best, workload = self._best, self._fitted.get(self._best)
        predictions, notes = [], list(job.notes()) if job else []
        if job and best not in job.sizes:
            predictions.append(predicted := job.predict(best, capacity, has_fitted=True))
            measured = self._fitted[best].pool.counters.peak_requested_bytes
            if measured < (1 - CLOSE_ENOUGH) * job.requested_bytes(best, LOW):
                notes.append(
                    f"That run requested {format_bytes(measured)}, far less than the predicted "
                    f"{format_bytes(predicted.peak_requested_bytes)}. Check that the job has "
                    "enough data for this size."
                )
        pool, device = (workload.pool.name, workload.pool.device) if workload else (None, None)
        runs = tuple(self._runs)
        return SizeForecast(
            pool, device, runs, (*predictions,), capacity, best, best > 0, (*notes,), job
        )


def _a_little_above(size: int) -> int:
    return max(size + 1, math.ceil(size * (1 + CLOSE_ENOUGH)))


def _in_step(size: int, given: Sequence[int], least: int) -> int:
    """Rounds down, since a job whose given sizes are all multiples of 32 may accept no others."""
    step = math.gcd(*given, 1 << max((size // 20).bit_length() - 1, 0))
    return rounded if (rounded := size - size % step) > least else size
