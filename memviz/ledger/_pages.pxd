cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef enum:
    RECORD_BYTES = 64
    GROUP_EVENTS = 64
    PAGE_SHIFT = 13
    PAGE_EVENTS = 1 << PAGE_SHIFT
    PAGE_GROUPS = PAGE_EVENTS // GROUP_EVENTS
    MOST_PAGE_BYTES = PAGE_GROUPS * (8 + RECORD_BYTES) + PAGE_EVENTS * RECORD_BYTES

# A column follows it for each bit of `varying_bytes`, highest first.
cdef struct Group:
    uint64_t varying_bytes
    Record first

cdef struct Page:
    int64_t holders, used
    uint32_t starts[PAGE_GROUPS]
    uint8_t space[MOST_PAGE_BYTES]


cdef class EventRun:
    cdef Py_ssize_t count

    cdef Py_ssize_t copy(self, Py_ssize_t start, Py_ssize_t most, Record* out) noexcept nogil


@cython.final
cdef class RecordBuffer(EventRun):
    cdef Py_buffer view
    cdef const Record* first
