"""Aligned host memory, counted against a capacity."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport free, malloc

from memviz.core.errors import OutOfMemoryError


@cython.final
cdef class Ram:
    """Compiled so that checking the capacity and taking from it are one step, with no lock."""

    cdef readonly int64_t capacity_bytes, used_bytes

    def __cinit__(self, int64_t capacity_bytes):
        self.capacity_bytes = capacity_bytes

    cpdef charge(self, int64_t nbytes):
        if nbytes > self.capacity_bytes - self.used_bytes:
            raise OutOfMemoryError(
                f"the host device has {self.capacity_bytes - self.used_bytes:,} B free of its "
                f"capacity of {self.capacity_bytes:,} B"
            )
        self.used_bytes += nbytes

    cpdef refund(self, int64_t nbytes):
        self.used_bytes -= nbytes

    def malloc(self, int64_t nbytes, size_t alignment):
        self.charge(nbytes)
        alignment = max(alignment, sizeof(void*))
        cdef void* start = malloc(nbytes + alignment + sizeof(void*))
        if start == NULL:
            self.refund(nbytes)
            raise OutOfMemoryError("the operating system has no memory to give")
        cdef uintptr_t address = <uintptr_t>start + sizeof(void*) + alignment - 1
        address -= address % alignment
        (<void**>address)[-1] = start
        return address

    def free(self, uintptr_t address, int64_t nbytes):
        free((<void**>address)[-1])
        self.refund(nbytes)
