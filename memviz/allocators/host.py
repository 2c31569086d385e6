"""Aligned host blocks with shared ownership. After MindSpore GraphEngine's HostMemAllocator."""

from typing import Any

from memviz.allocators._native import Block, HostEngine
from memviz.allocators.allocator import Allocator
from memviz.allocators.buffers import borrow_bytes
from memviz.devices.default import checked_host
from memviz.devices.host import HostDevice
from memviz.model.units import whole_number


class HostAllocator(HostEngine, Allocator):
    """Host memory with no cache, which can also `adopt` memory that exists already.

    >>> host = HostAllocator()
    >>> block = host.adopt(bytearray(100))
    >>> host.stats().in_use_bytes
    100
    """

    _detail = "blocks"  # adopted buffers may overlap, and segments may not

    def __init__(
        self, device: HostDevice | None = None, *, alignment: int = 16, name: str | None = None
    ) -> None:
        alignment = whole_number("alignment", alignment, 1, 2**30)
        if alignment & (alignment - 1):
            raise ValueError(f"alignment must be a power of two, not {alignment}.")
        super().__init__(checked_host(device), name=name)
        self._share_ownership(alignment)

    def adopt(self, buffer: Any) -> Block | None:
        """A block over a contiguous buffer, which is kept alive and not copied. None gives None.

        A block that we hold at the same address is replaced: it counts as freed.
        """
        if buffer is None:
            return None
        view = borrow_bytes(buffer, writable=False)
        if self._closed or not view.nbytes:
            return self.allocate(0)
        return self._exclusively(self._adopt, view.ctypes.data, view.nbytes, view)
