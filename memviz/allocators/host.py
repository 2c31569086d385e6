"""Aligned host blocks with shared ownership. After MindSpore GraphEngine's HostMemAllocator."""

import sys
from typing import Any

from memviz.allocators._shard import Block
from memviz.allocators.allocator import Allocator, Which
from memviz.core.errors import InvalidFreeError
from memviz.core.units import whole_number
from memviz.devices.default import checked_host
from memviz.devices.host import HostDevice


class HostAllocator(Allocator):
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
        host = checked_host(device)
        super().__init__(host, name=name)
        self._shards[0].upstream = self._owners = _Owners(host, alignment)
        self._blocks: dict[int, Block] = {}

    def allocate(self, nbytes: int, stream: object = None, device: Which = None) -> Block:
        block = super().allocate(nbytes, stream, device)
        if block.nbytes:
            block._owner = self._owners.by_address[block.address]
            self._blocks[block.address] = block
        return block

    def free(self, block: Block, direct: bool = False) -> None:
        """Drops our reference. Adopted memory lives on for as long as its other owners do."""
        super().free(block)
        block._owner = None

    def give_back(self, block: Block) -> None:
        self._blocks.pop(block.address, None)
        super().give_back(block)

    def adopt(self, buffer: Any) -> Block | None:
        """A block over a contiguous buffer, which is kept alive and not copied. None gives None.

        A block that we hold at the same address is replaced: it counts as freed.
        """
        if buffer is None:
            return None
        from memviz.allocators.buffers import borrow_bytes

        view = borrow_bytes(buffer, writable=False)
        if self._closed or not view.nbytes:
            return self.allocate(0)
        return self._exclusively(self._replace, view.ctypes.data, view.nbytes, view)

    def _replace(self, address: int, nbytes: int, view: object) -> Block:
        owner: object = view
        if (old := self._blocks.get(address)) is not None:
            if isinstance(old._owner, _Memory):
                owner = old._owner  # the new buffer is only a window on memory of ours
            self._drop(old)
            self._settle_waiting()
        block = self._blocks[address] = self._adopt(address, nbytes)
        block._owner = self._owners.by_address[address] = owner
        return block

    def clear(self) -> None:
        """Drops our reference to every block. Blocks and arrays still held keep their memory."""
        for block in self._blocks.copy().values():
            self._drop(block)

    def _drop(self, block: Block) -> None:
        try:
            super().free(block)
        except InvalidFreeError:
            return  # another thread was first


class _Memory:
    """Host memory that goes back to its device when its last owner lets go."""

    def __init__(self, host: HostDevice, nbytes: int, alignment: int) -> None:
        self.address = host.malloc(nbytes, alignment)
        self._host, self._nbytes = host, nbytes

    def __del__(self) -> None:
        if hasattr(self, "_host") and not sys.is_finalizing():
            self._host.free(self.address, self._nbytes)


class _Owners:
    """The allocator's own reference to each block's memory."""

    def __init__(self, host: HostDevice, alignment: int) -> None:
        self._host, self._alignment = host, alignment
        self.by_address: dict[int, object] = {}

    def malloc(self, nbytes: int) -> int:
        memory = _Memory(self._host, nbytes, self._alignment)
        self.by_address[memory.address] = memory
        return memory.address

    def free(self, address: int, nbytes: int) -> None:
        del self.by_address[address]
