"""HostAllocator's shared ownership: the allocator and each block both refer to its memory."""

cimport cython

from memviz.ledger.interpreter cimport is_finalizing


@cython.final
@cython.no_gc
cdef class Memory:
    """Goes back to its device when its last owner lets go."""

    cdef object host, address, nbytes

    def __dealloc__(self):
        if self.address is not None and not is_finalizing():
            self.host.free(self.address, self.nbytes)


@cython.final
cdef class Owners:
    """Stands in for the device, and holds the allocator's own references."""

    cdef object host, alignment
    cdef dict by_address

    def __init__(self, host, alignment):
        self.host, self.alignment, self.by_address = host, alignment, {}

    def malloc(self, nbytes):
        cdef Memory memory = Memory()
        memory.host, memory.nbytes = self.host, nbytes
        memory.address = self.host.malloc(nbytes, self.alignment)
        self.by_address[memory.address] = memory
        return memory.address

    def free(self, address, nbytes):
        del self.by_address[address]


cdef class HostEngine(Engine):
    cdef dict blocks
    cdef Owners owners

    def _share_ownership(self, alignment):
        cdef Shard shard = self._shards[0]
        self.blocks = {}
        shard.upstream = self.owners = Owners(shard.device, alignment)

    cpdef Block allocate(self, nbytes, stream=None, device=None):
        cdef Block block = Engine.allocate(self, nbytes, stream, device)
        if block.nbytes:
            block.owner = self.owners.by_address[block.address]
            self.blocks[block.address] = block
        return block

    cpdef free(self, block, bint direct=False):
        """Drops our reference. Adopted memory lives on for as long as its other owners do."""
        self.drop(block)
        (<Block>block).owner = None

    def clear(self):
        """Drops our reference to every block. Blocks and arrays still held keep their memory."""
        cdef Block block
        for block in list(self.blocks.values()):
            if block.live:
                self.drop(block)

    cdef drop(self, block):
        self.check_free(block)
        self.blocks.pop((<Block>block).address, None)
        Engine.free(self, block)

    def _adopt(self, address, nbytes, owner):
        """The caller is inside `_exclusively`."""
        cdef Block block = self.blocks.get(address)
        if block is not None:
            if isinstance(block.owner, Memory):
                owner = block.owner  # the new buffer is only a window on memory of ours
            self.drop(block)
        self.return_waiting()
        block = self.block_over(address, nbytes)
        self.blocks[address] = block
        block.owner = self.owners.by_address[address] = owner
        return block
