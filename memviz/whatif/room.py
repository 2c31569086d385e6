"""How much the recorded pool could reserve, as far as its run shows."""

from typing import NamedTuple

from memviz.ledger.pytorch_settings import SMALL_BYTES
from memviz.model.events import Cause
from memviz.model.readings import Gpu, PoolReading
from memviz.model.units import MiB
from memviz.whatif._native import Steps
from memviz.whatif.models import Model
from memviz.whatif.requests import Requests


class Miss(NamedTuple):
    """A request that went to the device, with the releases just before it."""

    first: int
    last: int
    requested_bytes: int
    before_bytes: int
    after_bytes: int
    """What was reserved before and after those releases."""
    failed: bool
    device_free_bytes: int | None
    cause: int | None
    """The `Cause` of the flush before it, or None if there was none."""
    same_stack: bool
    largest_released_bytes: int


class PoolCapacity(NamedTuple):
    capacity_bytes: int | None = None
    """None if the run never hit a limit."""
    is_a_cap: bool = True
    """If not, the device itself was full."""
    below_bytes: int | None = None
    """If `capacity_bytes` is only a lower bound, the true capacity was less than this."""


class Pressure:
    """The times that a recorded pool was short of room."""

    def __init__(
        self, requests: Requests, pool: PoolReading, model: Model | None, is_fatal: bool
    ) -> None:
        self._pool, self._settings = pool, model.pytorch if model else None
        misses = list(map(Miss._make, requests.steps.misses(requests.start_reserved_bytes)))
        self.failures = [miss for miss in misses if miss.failed]
        self._full = [miss for miss in self.failures if self._was_full(miss)]
        self._granted = requests.peak_reserved_bytes or pool.counters.peak_in_use_bytes
        if self._settings and self._settings.expandable_segments and not self._full:
            granted = (self.needed_bytes(miss) for miss in misses if not miss.failed)
            # Its last page may have taken it past a cap, but by less than a page.
            least = self._granted - self._settings.page_bytes(self._granted) + 2 * MiB
            self._granted = max([least, *granted])
        flushed = [miss for miss in misses if miss.cause is not None and not miss.failed]
        self._forced = self._forced_among(flushed)
        # A probe that was far too large, and that did no harm, tells nothing of the room.
        self._tells_nothing = not (
            is_fatal or self._forced or self._full or pool.counters.limit_bytes
        ) and all(self.needed_bytes(miss) > 4 * self._granted for miss in self.failures)

    def _segment_bytes(self, miss: Miss) -> int:
        nbytes = miss.requested_bytes
        return self._settings.segment_bytes(nbytes) if self._settings else nbytes

    def needed_bytes(self, miss: Miss) -> int:
        """The capacity that meets it, after its flush."""
        return miss.after_bytes + self._segment_bytes(miss)

    def _needed_at_first(self, miss: Miss) -> int:
        return miss.before_bytes + self._segment_bytes(miss)

    def _was_full(self, miss: Miss) -> bool:
        free = miss.device_free_bytes
        return free is not None and free < self._segment_bytes(miss)

    def _forced_among(self, flushed: list[Miss]) -> list[Miss]:
        if self._pool.traits.replay_model != "pytorch":
            return [miss for miss in flushed if miss.cause in (Cause.HEADROOM, Cause.REFUSED)]
        # PyTorch does not say why it flushed. One capacity must explain all that look forced.
        suspects = list(filter(self._looks_forced, flushed))
        forced = [miss for miss in suspects if self._needed_at_first(miss) > self._granted]
        retried = self._pool.counters.retries > 0 if self._pool.polled else forced == suspects
        return forced if self.failures or retried else []

    def _looks_forced(self, miss: Miss) -> bool:
        """A flush that releases what would have held the request was not made for it."""
        would_have_hit = SMALL_BYTES < miss.requested_bytes <= miss.largest_released_bytes
        if would_have_hit and not (self._settings and self._settings.max_split_size_mb):
            return False
        return miss.cause == Cause.REFUSED or miss.same_stack

    def leave_flushes_to_the_pools(self, steps: Steps) -> None:
        """Removes the flushes that a lack of room forced, so that each candidate makes its own."""
        if self._tells_nothing:
            return
        megabytes = self._settings and self._settings.max_split_size_mb
        for miss in self._forced + [miss for miss in self.failures if miss.cause != Cause.ASKED]:
            steps.leave_flush_to_the_pool(miss.first, miss.last, (megabytes or 2**40) * MiB)

    def room(self, gpu: Gpu | None) -> PoolCapacity:
        limit = self._pool.counters.limit_bytes
        if self._full:
            had = self._full[-1].after_bytes + (self._full[-1].device_free_bytes or 0)
            if not limit or had < limit:
                return PoolCapacity(max(had, self._granted), is_a_cap=False)
        refused = [
            *map(self.needed_bytes, self.failures),
            *map(self._needed_at_first, self._forced),
        ]
        if limit or self._tells_nothing or not refused:
            return PoolCapacity(limit or None)
        # A BucketPool flushes short of the capacity.
        whole = self._pool.capacity_bytes or (
            gpu and gpu.free_bytes + self._pool.counters.reserved_bytes
        )
        below = min(refused)
        if whole and (
            self._granted <= whole < below
            or any(miss.cause == Cause.HEADROOM for miss in self._forced)
        ):
            return PoolCapacity(whole, is_a_cap=False)
        return PoolCapacity(self._granted, below_bytes=below if below > self._granted else None)
