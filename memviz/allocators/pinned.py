"""Page-locked host memory. After Apache MXNet's PinnedMemoryStorage."""

from contextlib import AbstractContextManager

from memviz.allocators.allocator import Allocator
from memviz.devices._native import PinnedMemory
from memviz.devices.cuda import load_cupy
from memviz.devices.default import checked_host, cuda_is_usable
from memviz.devices.host import HostDevice


class PinnedAllocator(Allocator):
    """One `cudaHostAlloc` for each request. To cache, put a pool on it.

    `lock` is held around each driver call. A free that finds it taken does not wait: the driver
    gets that block at the next request, free or `release_cached()`. Without CUDA the memory is
    ordinary, and `is_pinned` is false.

    >>> import memviz
    >>> staging = memviz.BucketPool(memviz.PinnedAllocator(), name="staging")
    """

    def __init__(
        self,
        device: HostDevice | None = None,
        *,
        lock: AbstractContextManager[object] | None = None,
        name: str | None = None,
    ) -> None:
        if lock is not None and not isinstance(lock, AbstractContextManager):
            raise TypeError(f"lock must work in a `with` statement, and {lock!r} does not.")
        host = checked_host(device)
        super().__init__(host, name=name)
        self._is_pinned = cuda_is_usable()
        cuda = load_cupy().cuda if self._is_pinned else None
        self._shards[0].upstream = self._memory = PinnedMemory(host, cuda, lock)
        if not self.is_pinned:
            self._pool.note = "not pinned, since CUDA is not usable; this is ordinary host memory"

    @property
    def is_pinned(self) -> bool:
        return self._is_pinned

    def _replay_spec(self) -> str:
        return "direct"

    def drop_cache(self) -> None:
        self._memory.catch_up()

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.is_pinned else " (not pinned)")
