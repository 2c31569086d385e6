"""A job whose blocks are known as functions of its size, and so can be replayed at any."""

import bisect
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from memviz.ledger.playback import Playback
from memviz.model.labels import Role
from memviz.model.units import MOST_BYTES
from memviz.whatif.blocks import Blocks
from memviz.whatif.predict import pick_pool
from memviz.whatif.room import PoolCapacity
from memviz.whatif.scaling import refusals
from memviz.whatif.scaling.curves import Curves
from memviz.whatif.scaling.figures import MeasuredRun, SizePrediction
from memviz.whatif.scaling.matching import match
from memviz.whatif.workload import PoolWorkload, workloads_of

MOST_SIZE = 2**40
# The margins added to the replays' range: a share of the peak; a workspace that no small run had,
# as a multiple of the pool's slack; and where workspaces are irregular, a share of the cache.
SPARE, UNSEEN_WORKSPACE, SHIFTING_CACHE = 0.015, 2.5, 0.25
LOW, LIKELY, HIGH = range(3)


def workload_in(size: int, run: Playback, pool: str | None, device: str | None) -> PoolWorkload:
    """Picks the pool and the device with the highest peak."""
    try:
        found, _ = pick_pool(run, pool, device, functools.partial(workloads_of, run))
    except ValueError as error:
        raise ValueError(f"The run at size {size} can't be used. {error}") from None
    return max(found, key=lambda workload: workload.floor_bytes)


class ScaledJob:
    """Takes a workload for each size. Raises ValueError unless they are runs of one job."""

    def __init__(self, workloads: Mapping[int, PoolWorkload]) -> None:
        refusals.check_each(workloads)
        runs = {size: Blocks.of(workloads[size]) for size in sorted(workloads)}
        for size, run in runs.items():
            refusals.check_steps_are_alike(size, run)
        matched = match(runs)
        refusals.check_match(runs, matched)
        self.sizes, self._runs = list(runs), runs
        self._blocks = matched.runs[self.sizes[-1]]
        self.workload = self._blocks.workload
        self._curves = Curves(self.sizes, matched.sizes, self._blocks.is_brief)
        self._at = functools.lru_cache(1)(self._curves.at)
        refusals.check_fits(matched, self._curves.is_regular, self._at(8 * self.sizes[-1])[LIKELY])
        earlier = np.array([[run.earlier_bytes for run in runs.values()]])
        self._earlier = Curves(self.sizes, earlier, np.array([False]))

    def _more_at_the_start(self, size: int) -> int:
        """How much more is live at the start than in the largest run, such as early inputs."""
        if size <= self.sizes[-1] or not self._earlier.is_regular[0]:
            return 0
        return max(int(self._earlier.at(size)[LIKELY, 0]) - max(self._blocks.earlier_bytes, 1), 0)

    def requested_bytes(self, size: int, bound: int = LIKELY) -> int:
        levels = self._blocks.levels(self._at(size)[bound])
        return int(levels.max()) + self._more_at_the_start(size)

    def roles(self, size: int) -> dict[str, int]:
        """The bytes requested at the peak."""
        blocks, sizes = self._blocks, self._at(size)[LIKELY]
        live = blocks.live_at(int(blocks.levels(sizes).argmax()))
        totals = {role: int(sizes[live & (blocks.roles == role)].sum()) for role in Role}
        totals[Role.OTHER] += self.requested_bytes(size) - sum(totals.values())
        return {role.key: nbytes for role, nbytes in totals.items() if nbytes > 0}

    def _peaks(self, size: int, capacity: int | None, *bounds: int) -> Iterator[int | None]:
        """The peak reserved of each replay, in the order of `bounds`. None for one that fails."""
        more, sizes = self._more_at_the_start(size), self._at(size)
        room = PoolCapacity(None if capacity is None else max(capacity - more, 1))
        for bound in bounds:
            if bound == bounds[0] or (sizes[bound] != sizes[bounds[0]]).any():
                for outcome in self._blocks.as_workload(sizes[bound]).in_either_order(room):
                    yield outcome.peak_bytes + more if outcome.fits else None

    def _allowance(self, size: int, reserved_bytes: int) -> int:
        sizes = self._at(size)[LIKELY]
        growing = sizes[sizes > self._blocks.sizes].max(initial=0)
        unseen = min(4 * growing, UNSEEN_WORKSPACE * self.workload.pool.traits.slack_bytes)
        irregular = sizes[~self._curves.is_regular].max(initial=0)
        cached = max(reserved_bytes - self.requested_bytes(size), 0)
        shifting = min(SHIFTING_CACHE * cached, 2 * irregular)
        return round(SPARE * reserved_bytes + unseen + shifting)

    def fits(self, size: int, capacity: int) -> bool:
        """A pool that is short of room releases its cache, so it may fit below its usual peak."""
        for run in self.measured():
            if size <= run.size and (run.peak_reserved_bytes or 0) <= capacity:
                return True  # a measurement needs no margin
        rooms = (capacity - self._allowance(size, capacity), capacity)
        return all(all(self._peaks(size, room, HIGH, LIKELY)) for room in rooms)

    def likely_fits(self, size: int, capacity: int, bound: int = LIKELY) -> bool:
        return next(self._peaks(size, capacity, bound)) is not None

    def largest_size(self, capacity: int, fits: Callable[[int, int], bool]) -> int:
        """0 if none fits. That a size fails does not mean that all larger ones do."""
        top = self.sizes[-1]
        while top < MOST_SIZE and self.requested_bytes(top) <= capacity:
            top *= 2
        size = bisect.bisect(range(1, top + 1), capacity, key=self.requested_bytes)
        failed = size + 1
        while size and not fits(size, capacity):
            failed, size = size, size - max(size // 50, 1)
        between = range(size + 1, failed)
        return size + bisect.bisect(between, False, key=lambda n: not fits(n, capacity))

    def predict(
        self, size: int, capacity: int | None, *, has_fitted: bool = False
    ) -> SizePrediction:
        """If a real run `has_fitted`, the capacity bounds the range."""
        requested = self.requested_bytes(size)
        if requested > MOST_BYTES >> 12:
            raise ValueError(f"At size {size:,} the job needs more than any device has.")
        peaks = [peak or requested for peak in self._peaks(size, None, LIKELY, LOW, HIGH)]
        likely, allowance = peaks[0], self._allowance(size, peaks[0])
        least = self.requested_bytes(size, LOW)
        low, high = min(peaks) - allowance // 2, max(peaks) + allowance
        fits = None if capacity is None else has_fitted or self.fits(size, capacity)
        if capacity is not None and fits and high > capacity:
            likely, high = next(self._peaks(size, capacity, LIKELY)) or capacity, capacity
            low = low if likely == peaks[0] else least
        elif capacity is not None and not fits:
            high = max(high, capacity + 1)
        low = min(max(low, least), likely)
        return SizePrediction(size, requested, min(likely, high), low, high, fits, self.roles(size))

    def measured(self) -> list[MeasuredRun]:
        return [MeasuredRun.of(size, run.workload.pool) for size, run in self._runs.items()]

    def notes(self) -> Iterator[str]:
        if len(self.sizes) == 2:
            yield (
                "With only two runs, each block is assumed to grow in a straight line. A third "
                "run would show any that grow with the square."
            )
        if irregular := int((~self._curves.is_regular).sum()):
            yield (
                f"The range is wider because {irregular:,} of the {len(self._blocks):,} "
                "allocations could not be predicted. Such blocks, like cuDNN's workspaces, may "
                "shrink when memory is short."
            )
        if len(self._blocks) < len(self._runs[self.sizes[-1]]):
            yield f"The runs differ in length, so only {len(self._blocks):,} allocations count."
        if self.workload.requests.is_partial:
            yield "The runs start with memory in use, so each replay starts as the largest did."

    @property
    def roles_are_estimates(self) -> bool:
        return self.workload.pool.traits.has_autograd and not self._blocks.has_roles
