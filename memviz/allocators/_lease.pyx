"""Ties a block's life to the arrays that use it, and hands such blocks to CuPy."""

import gc

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_SetInterrupt

from memviz.allocators._engine cimport Engine
from memviz.allocators._shard cimport Block, Shard
from memviz.core.interpreter cimport is_finalizing
from memviz.hooks._cupy_chain cimport Layer

from memviz.core.errors import OutOfMemoryError

cdef char nothing = 0


# Hidden from the collector, which could otherwise finalise a pool before its last arrays.
@cython.final
@cython.no_gc
cdef class Lease:
    """Frees its block when it dies. A host block's lease is a writable buffer."""

    cdef Block block

    def __cinit__(self, Block block not None):
        self.block = block

    def __dealloc__(self):
        if self.block is not None and not is_finalizing():
            end(self.block)

    @property
    def address(self):
        return self.block.address

    @property
    def nbytes(self):
        return self.block.nbytes

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.block.shard.cuda_index >= 0:
            raise BufferError("This memory is on a GPU.")
        cdef void* data = <void*>self.block.address if self.block.address else <void*>&nothing
        PyBuffer_FillInfo(view, self, data, self.block.nbytes, False, flags)


cdef void end(Block block) noexcept:
    try:
        if block._live:
            (<Engine>block.allocator).free(block)
    except KeyboardInterrupt:
        # It can't be raised from a destructor, and must neither be lost nor lose the block.
        end(block)
        PyErr_SetInterrupt()


@cython.final
cdef class NumpyRoute:
    cdef Engine allocator

    def __cinit__(self, Engine allocator not None):
        self.allocator = allocator

    def lease(self, nbytes, /):
        return Lease(self.allocator.allocate(nbytes))

    def closed(self):
        return self.allocator._closed


@cython.final
cdef class CupyRoute(Layer):
    """Requests for a GPU that a single-device allocator is not on go to the layer below."""

    cdef Engine allocator
    cdef object current_device, unowned_memory, pointer, out_of_memory

    def __init__(self, Engine allocator not None, cupy, out_of_memory):
        self.allocator, self.out_of_memory = allocator, out_of_memory
        self.current_device = cupy.cuda.device.get_device_id
        self.unowned_memory, self.pointer = cupy.cuda.UnownedMemory, cupy.cuda.MemoryPointer

    def malloc(self, size, /):
        cdef Engine allocator = self.allocator
        cdef Shard shard = allocator._shards[0]
        device = self.current_device()
        if not self.active or (allocator._current_device is None and device != shard.cuda_index):
            return self.below(size)
        cdef Block block = self.allocate(size, device)
        return self.pointer(self.unowned_memory(block.address, size, Lease(block), device), 0)

    cdef Block allocate(self, size, device):
        cdef Shard shard
        for last_try in (False, True):
            try:
                return self.allocator.allocate(size, None, device)
            except OutOfMemoryError as error:
                message = str(error)
            # As CuPy's own pool does: unreachable cycles may be holding arrays.
            shard = self.allocator._shard(device)
            in_use = shard.in_use_bytes
            if last_try or not gc.collect() or shard.in_use_bytes >= in_use:
                break
        raise self.out_of_memory(message)
