"""A pool with a free list for each size. After Apache MXNet's GPUPooledStorageManager."""

import os
from typing import Literal

from memviz.allocators._native import BucketCache, Shard
from memviz.allocators.allocator import Allocator, Source
from memviz.model.events import Cause
from memviz.model.units import whole_number

_CUTOFF, _RESERVE_PERCENT = 24, 5
_RESERVE_VARIABLE = "MXNET_GPU_MEM_POOL_RESERVE"


class BucketPool(Allocator):
    """Reuses a freed block only for a request that rounds to the same size.

    `rounding` is "exact" (the request plus 32 B), "page" (multiples of 4 KiB, and of 2 MiB above
    2 MiB) or "round" (powers of two from 4 KiB to `2**cutoff`, then multiples of that).

    A miss that would leave the device with less than `reserve_percent` free first releases the
    whole cache. The default is `MXNET_GPU_MEM_POOL_RESERVE`, or 5.

    >>> pool = BucketPool()
    >>> pool.free(pool.allocate(1000))
    >>> block = pool.allocate(1000)
    >>> pool.stats().hits, block.size_bytes
    (1, 1032)
    """

    _has_keyed_buckets = True

    def __init__(
        self,
        device: "Source | None" = None,
        *,
        name: str | None = None,
        reserve_percent: int | None = None,
        rounding: Literal["exact", "page", "round"] = "exact",
        cutoff: int = _CUTOFF,
    ) -> None:
        if rounding not in ("exact", "page", "round"):
            raise ValueError(f'rounding must be "exact", "page" or "round", not {rounding!r}.')
        self._rounding = rounding
        self._cutoff = whole_number("cutoff", cutoff, 20, 34)
        self._reserve_percent = _reserve_percent(reserve_percent)
        self._frees_directly = True
        super().__init__(device, name=name)

    def _new_cache(self) -> BucketCache:
        return BucketCache(str(self._rounding), self._cutoff)

    def _replay_spec(self) -> str:
        cutoff, percent = self._cutoff, self._reserve_percent
        options: list[str] = [self._rounding] * (self._rounding != "exact")
        options += [f"cutoff:{cutoff}"] * (cutoff != _CUTOFF)
        options += [f"reserve_percent:{percent}"] * (percent != _RESERVE_PERCENT)
        return f"bucket:{','.join(options)}".removesuffix(":")

    def _miss(self, size: int, stream: int, shard: Shard) -> None:
        if shard.is_capturing():  # releasing memory would end the capture
            return self._grow(shard, size, stream)
        free, total = shard.device.mem_info()
        headroom = total * self._reserve_percent // 100
        if free <= headroom or size > free - headroom:
            self._flush(Cause.HEADROOM)
        try:
            return self._grow(shard, size, stream)
        except MemoryError:
            self._flush(Cause.REFUSED)
        return self._grow(shard, size, stream)


def _reserve_percent(given: int | None) -> int:
    if given is not None:
        return whole_number("reserve_percent", given, 0, 100)
    text = os.environ.get(_RESERVE_VARIABLE, "").strip() or str(_RESERVE_PERCENT)
    try:
        percent = int(text)
    except ValueError:
        raise ValueError(f"{_RESERVE_VARIABLE} must be an integer, not {text!r}.") from None
    return whole_number(_RESERVE_VARIABLE, percent, 0, 100)
