"""How much the recorded pool could reserve, as far as its run shows."""

from typing import NamedTuple

from memviz.allocators.pytorch_settings import SMALL_BYTES
from memviz.core.events import Cause
from memviz.core.readings import Gpu, PoolReading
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
    """Of the flush, if there was one."""
    same_stack: bool
    largest_released_bytes: int


class Room(NamedTuple):
    capacity_bytes: int | None = None
    """None if the run never came up against one."""
    is_a_cap: bool = True
    """If not, the device itself was full."""
    below_bytes: int | None = None
    """Where the capacity is only the least that it can have been, it was less than this."""


def settle_flushes(
    requests: Requests, pool: PoolReading, model: Model | None, gpu: Gpu | None
) -> tuple[Room, dict[int, int]]:
    """Leaves the flushes that a lack of room forced for each candidate to make or not. The rest
    are the program's own. Also gives, by step, the capacity that each failed request needed."""
    settings = model.pytorch if model else None

    def segment(miss: Miss) -> int:
        return settings.segment_bytes(miss.requested_bytes) if settings else miss.requested_bytes

    misses = list(map(Miss._make, requests.steps.misses(requests.start_reserved_bytes)))
    failures = [miss for miss in misses if miss.failed]
    told = [m for m in failures if m.device_free_bytes is not None]
    full = [m for m in told if (m.device_free_bytes or 0) < segment(m)]
    granted = requests.peak_reserved_bytes or 0
    if settings and settings.expandable_segments and not full:
        granted = max((m.after_bytes + segment(m) for m in misses if not m.failed), default=granted)

    flushed = [miss for miss in misses if miss.cause is not None and not miss.failed]
    if pool.name == "pytorch":
        suspects = [miss for miss in flushed if _looks_forced(miss, model)]
        forced = [miss for miss in suspects if miss.before_bytes + segment(miss) > granted]
        # PyTorch does not say why it flushed. One capacity must explain all that look forced.
        retried = pool.counters.retries > 0 if pool.polled else len(forced) == len(suspects)
        forced = forced if failures or retried else []
    else:
        forced = [miss for miss in flushed if miss.cause in (Cause.HEADROOM, Cause.REFUSED)]
    for miss in forced + [miss for miss in failures if miss.cause != Cause.ASKED]:
        requests.steps.leave_flush_to_the_pool(miss.first, miss.last)

    needs = {miss.last: miss.after_bytes + segment(miss) for miss in failures}
    refused = [*needs.values(), *(miss.before_bytes + segment(miss) for miss in forced)]
    limit = pool.counters.limit_bytes
    if full and (room := full[-1].after_bytes + (full[-1].device_free_bytes or 0)) < (limit or 2**63):
        return Room(max(room, granted), is_a_cap=False), needs
    if limit or not refused:
        return Room(limit or None), needs
    if any(miss.cause == Cause.HEADROOM for miss in forced) or "peak_reserved_bytes" in pool.unknown:
        whole = gpu.free_bytes + pool.counters.reserved_bytes if gpu else pool.capacity_bytes
        if whole is not None:
            return Room(whole, is_a_cap=False), needs
    if "peak_reserved_bytes" in pool.unknown:
        granted = pool.counters.peak_in_use_bytes
    return Room(granted, below_bytes=min(refused) if min(refused) > granted else None), needs


def _looks_forced(miss: Miss, model: Model | None) -> bool:
    """A flush that releases what would have held the request was not made for it."""
    settings = model.pytorch if model else None
    would_have_hit = SMALL_BYTES < miss.requested_bytes <= miss.largest_released_bytes
    if would_have_hit and not (settings and settings.max_split_size_mb):
        return False
    return miss.cause == Cause.REFUSED or miss.same_stack
