"""What NumPy and CuPy call to get memory from an installed allocator."""

import gc
import weakref

cimport cython

from memviz.capture._native cimport Layer

from memviz.model.errors import OutOfMemoryError


@cython.final
cdef class NumpyRoute:
    cdef object allocator

    def __cinit__(self, Engine allocator not None):
        self.allocator = weakref.ref(allocator)

    def lease(self, nbytes, /):
        """None leaves the array to NumPy, as for one that a policy makes for its own use."""
        cdef Engine allocator = self.allocator()
        if allocator is None or allocator._closed or inside_a_gate():
            return None
        return Lease(allocator.allocate(nbytes))


@cython.final
cdef class CupyRoute(Layer):
    """Requests for a GPU that a single-device allocator is not on go to the layer below."""

    cdef object allocator, current_device, unowned_memory, pointer, out_of_memory

    def __init__(self, Engine allocator not None, cupy, out_of_memory):
        self.allocator, self.out_of_memory = weakref.ref(allocator), out_of_memory
        self.current_device = cupy.cuda.device.get_device_id
        self.unowned_memory, self.pointer = cupy.cuda.UnownedMemory, cupy.cuda.MemoryPointer

    def malloc(self, size, /):
        cdef Engine allocator = self.allocator() if self.active else None
        device = self.current_device()
        if allocator is None or (
            allocator._current_device is None and device != (<Shard>allocator._shards[0]).cuda_index
        ):
            return self.below(size)
        cdef Block block = self.allocate(allocator, size, device)
        return self.pointer(self.unowned_memory(block.address, size, Lease(block), device), 0)

    cdef Block allocate(self, Engine allocator, size, device):
        cdef Shard shard
        for last_try in (False, True):
            try:
                return allocator.allocate(size, None, device)
            except OutOfMemoryError as error:
                message = str(error)
            # As CuPy's own pool does: unreachable cycles may be holding arrays.
            shard = allocator._shard(device)
            in_use = shard.in_use_bytes
            if last_try or not gc.collect() or shard.in_use_bytes >= in_use:
                break
        raise self.out_of_memory(message)
