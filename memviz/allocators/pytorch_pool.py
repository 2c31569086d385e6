"""The policy of PyTorch's caching allocator."""

from collections.abc import Callable

from memviz.allocators._native import PyTorchCache, Shard
from memviz.allocators.allocator import Allocator, Source
from memviz.devices._native import RANGE_BYTES
from memviz.devices.simulated import SimulatedDevice
from memviz.ledger.pytorch_settings import PyTorchSettings
from memviz.model.errors import OutOfMemoryError
from memviz.model.events import Cause


class PyTorchPool(Allocator):
    """Places blocks as PyTorch's allocator does, and needs no PyTorch.

    `settings` is as in `PYTORCH_CUDA_ALLOC_CONF`, and one that is not modelled is refused.
    `expandable_segments` needs a `SimulatedDevice`. At `max_bytes`, or when the device refuses, it
    releases what is wholly free and tries again.

    >>> pool = PyTorchPool(settings="roundup_power2_divisions:4")
    >>> pool.allocate(5000).size_bytes, pool.stats().reserved_bytes
    (5120, 2097152)
    """

    _wait_for_streams: Callable[[], None] | None = None
    """A replay's way to free the blocks that wait for other streams, as a flush does first."""

    def __init__(
        self,
        device: "Source | None" = None,
        *,
        settings: str = "",
        max_bytes: int | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(settings, str):
            raise TypeError(f'settings must be like "max_split_size_mb:128", not {settings!r}.')
        self._rules = PyTorchSettings.parse(settings)
        if self._rules.expandable_segments and not isinstance(device, SimulatedDevice):
            raise ValueError("expandable_segments is only simulated: pass a SimulatedDevice.")
        super().__init__(device, name="pytorch_policy" if name is None else name)
        self._set_max_bytes(max_bytes)

    def _new_cache(self) -> PyTorchCache:
        self._lists = PyTorchCache(self._rules)
        return self._lists

    def _obey(self, call: str | None, no_split_pools: tuple[int, ...]) -> None:
        """Has a replay take the settings that the program gave in a call, and its own pools'."""
        self._rules = self._rules if call is None else self._rules.after(call)
        self._lists.obey(self._rules, no_split_pools)

    def _replay_spec(self) -> str:
        return f"pytorch:{self._rules}".removesuffix(":")

    def _miss(self, size: int, stream: int, shard: Shard) -> None:
        try:
            return self._make_room(size, stream, shard)
        except MemoryError:
            if shard.is_capturing():  # releasing memory would end the capture
                raise
        if self._rules.max_split_size_mb and self._release_oversize(size, stream, shard):
            try:
                return self._make_room(size, stream, shard)
            except MemoryError:
                pass
        if not self._lists.private_pool:
            if self._wait_for_streams is not None:
                self._wait_for_streams()
                self._take_back_waiting()
            self._flush(Cause.REFUSED)
        return self._make_room(size, stream, shard)

    def _release_oversize(self, size: int, stream: int, shard: Shard) -> bool:
        before = shard.reserved_bytes
        is_enough = self._lists.release_oversize(shard, size, stream)
        if shard.reserved_bytes < before:
            self._count_flush(shard, before - shard.reserved_bytes, Cause.REFUSED)
        return is_enough

    def _make_room(self, size: int, stream: int, shard: Shard) -> None:
        segment_bytes, device = self._rules.segment_bytes(size), shard.device
        if not (self._rules.expandable_segments and isinstance(device, SimulatedDevice)):
            self._grow(shard, segment_bytes, stream)
        else:
            # PyTorch checks a cap against the segment that it would otherwise have reserved.
            if shard.reserved_bytes + segment_bytes > shard.limit_bytes:
                raise OutOfMemoryError(f"the pool may reserve no more than {shard.limit_bytes:,} B")
            if device._is_a_cap:
                device._claim(segment_bytes)
            self._lists.expand(self, shard, size, stream)
        self._lists.give_next(size, stream)

    def _adopt_pages(
        self,
        shard: Shard,
        address: int,
        nbytes: int,
        block_bytes: int | None,
        stream: int,
        firsts: dict[int, int],
    ) -> int:
        """For a replay that starts in mid-run, in order of address. Gives how far they have moved.

        `block_bytes` is of any block in them. `firsts` has the first address adopted in each range.
        """
        if block_bytes is None:
            block_bytes = 1 if nbytes % self._rules.page_bytes(2**21) else 2**21
        base = self._lists.range_for(shard, block_bytes, stream)
        offset = address - firsts.setdefault(base, address)
        if offset + nbytes > RANGE_BYTES:
            raise OutOfMemoryError("its expandable segment has run out of addresses")
        self._lists.map(self, shard, base + offset, nbytes, block_bytes, stream)
        return base + offset - address

    def drop_cache(self) -> None:
        super().drop_cache()
        self._lists.unmap_free_pages(self._shards[0])
