"""Aligned host memory, counted against a capacity."""

from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc

from memviz.model.errors import OutOfMemoryError


cdef class Ram:
    """Checking the capacity and taking from it are one step, so it needs no lock."""

    cdef readonly int64_t capacity_bytes
    cdef int64_t used_bytes

    def __init__(self, int64_t capacity_bytes):
        self.capacity_bytes = capacity_bytes

    cpdef _charge(self, int64_t nbytes):
        if nbytes > self.capacity_bytes - self.used_bytes:
            raise OutOfMemoryError(
                f"the host device has {self.capacity_bytes - self.used_bytes:,} B free of its "
                f"capacity of {self.capacity_bytes:,} B"
            )
        self.used_bytes += nbytes

    cpdef _refund(self, int64_t nbytes):
        self.used_bytes -= nbytes

    def malloc(self, int64_t nbytes, size_t alignment=512):
        self._charge(nbytes)
        alignment = max(alignment, sizeof(void*))
        cdef void* start = malloc(nbytes + alignment + sizeof(void*))
        if start == NULL:
            self._refund(nbytes)
            raise OutOfMemoryError("the operating system has no memory to give")
        cdef uintptr_t address = <uintptr_t>start + sizeof(void*) + alignment - 1
        address -= address % alignment
        (<void**>address)[-1] = start
        return address

    def free(self, uintptr_t address, int64_t nbytes):
        free((<void**>address)[-1])
        self._refund(nbytes)

    def mem_info(self):
        return self.capacity_bytes - self.used_bytes, self.capacity_bytes
