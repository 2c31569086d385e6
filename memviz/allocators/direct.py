"""The baseline for the pools. After Apache SINGA's CudaMemPool."""

from memviz.allocators.allocator import Allocator


class DirectAllocator(Allocator):
    """One device allocation for each request, and one device free for each free.

    >>> direct = DirectAllocator()
    >>> direct.free(direct.allocate(1000))
    >>> direct.stats().reserved_bytes
    0
    """

    def _replay_spec(self) -> str:
        return "direct"
