"""The policy of CuPy's memory pool."""

from memviz.allocators._native import Shard, SpanCache
from memviz.allocators.allocator import Allocator, Source
from memviz.model.events import Cause


class CuPyPool(Allocator):
    """Places blocks as `cupy.cuda.MemoryPool` does, and needs no CuPy.

    It is an `ArenaPool` with no first segment. At `max_bytes`, or when the device refuses, it
    releases its wholly free segments and tries again.

    >>> pool = CuPyPool()
    >>> pool.free(pool.allocate(4000))
    >>> blocks = pool.allocate(1000), pool.allocate(3000)
    >>> pool.stats().reserved_bytes
    4096
    """

    def __init__(
        self,
        device: "Source | None" = None,
        *,
        max_bytes: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(device, name="cupy_policy" if name is None else name)
        self._set_max_bytes(max_bytes)

    def _new_cache(self) -> SpanCache:
        return SpanCache()

    def _replay_spec(self) -> str:
        return "cupy"

    def _miss(self, size: int, stream: int, shard: Shard) -> None:
        try:
            return self._grow(shard, size, stream)
        except MemoryError:
            if shard.is_capturing():  # releasing memory would end the capture
                raise
        self._flush(Cause.REFUSED)
        return self._grow(shard, size, stream)
