"""A best-fit pool. After Apache SINGA's CnMemPool, over NVIDIA's cnmem."""

from collections.abc import Sequence
from typing import cast

from memviz.allocators._native import ArenaCache, Shard
from memviz.allocators.allocator import Allocator, Source, Which
from memviz.devices.cuda import CudaDevice, load_cupy
from memviz.model.errors import OutOfMemoryError
from memviz.model.events import SHARED_STREAM
from memviz.model.units import MOST_BYTES, format_exact, whole_number

_STEP = 512
_DEFAULT_INIT_BYTES = 2**28


class ArenaPool(Allocator):
    """Cuts blocks out of large segments, and merges them again when they are freed.

    The first request reserves `init_bytes` on each device: by default 256 MiB, or `max_bytes` if
    that is less. A request that fits nowhere reserves a segment of its own size, if `can_grow`.
    `max_bytes` caps what is reserved on each device. A request goes to the current GPU.

    >>> pool = ArenaPool(init_bytes=4096)
    >>> block = pool.allocate(1000)
    >>> pool.mem_usage()
    (3072, 4096)
    """

    _takes_several_devices = True

    def __init__(
        self,
        device: "Source | Sequence[Source] | None" = None,
        *,
        init_bytes: int | None = None,
        max_bytes: int | None = None,
        can_grow: bool = True,
        name: str | None = None,
    ) -> None:
        limit = (
            MOST_BYTES
            if max_bytes is None
            else whole_number("max_bytes", max_bytes, _STEP, MOST_BYTES)
        )
        if init_bytes is None:
            init_bytes = min(_DEFAULT_INIT_BYTES, limit)
        init_bytes = whole_number("init_bytes", init_bytes, 1, MOST_BYTES)
        if init_bytes > limit:
            raise ValueError(f"init_bytes ({init_bytes:,}) is above max_bytes ({limit:,}).")
        if can_grow not in (True, False):
            raise TypeError(f"can_grow must be True or False, not {can_grow!r}.")
        self._init_bytes = min(init_bytes + -init_bytes % _STEP, limit - limit % _STEP)
        self._can_grow = can_grow
        super().__init__(cast(Source, device), name=name)
        self._is_first_request = True
        self._started: set[Shard] = set()
        self._set_max_bytes(max_bytes if can_grow else self._init_bytes)
        if isinstance(self.device, CudaDevice):
            self._current_device = load_cupy().cuda.device.get_device_id

    def mem_usage(self, device: Which = None) -> tuple[int, int]:
        """(free, total) of the pool on one device, by default the current one."""
        stats = self.stats(self._shard(device).device)
        return stats.cached_bytes, stats.reserved_bytes

    def _new_cache(self) -> ArenaCache:
        return ArenaCache()

    def _replay_spec(self) -> str:
        return arena_spec(self._init_bytes, self._can_grow)

    def _adopt_segment(self, shard: Shard, size: int, stream: int) -> None:
        self._is_first_request = False
        self._started.add(shard)
        self._grow(shard, size, stream)

    def _miss(self, size: int, stream: int, shard: Shard) -> None:
        if self._is_first_request:
            self._is_first_request = False
            for each in self._shards:
                self._reserve_initial_size(each)
        # A refusal at the first request is made good later, and so is release_cached() having
        # taken the only segment that a pool may have.
        elif not shard.segments and (shard not in self._started or not self._can_grow):
            self._reserve_initial_size(shard)
        elif self._can_grow:
            self._grow(shard, size, stream)
        else:
            raise OutOfMemoryError("no free block on this stream fits, and can_grow is False")

    def _reserve_initial_size(self, shard: Shard) -> None:
        try:
            self._grow(shard, self._init_bytes, SHARED_STREAM)
        except MemoryError as error:
            raise OutOfMemoryError(
                f"init_bytes is {self._init_bytes:,}, too much for {shard.device.name} ({error})"
            ) from None
        self._started.add(shard)


def arena_spec(init_bytes: int = _DEFAULT_INIT_BYTES, can_grow: bool = True) -> str:
    size = format_exact(init_bytes).replace(",", "").replace(" ", "")
    options = [f"init_bytes:{size}"] * (init_bytes != _DEFAULT_INIT_BYTES)
    return f"arena:{','.join(options + ['can_grow:False'] * (not can_grow))}".removesuffix(":")
