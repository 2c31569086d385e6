from libc.stdint cimport int64_t

from memviz.ledger._native cimport Ordered

# Where the recorded run last got a segment. `edge` is how far from there others have been put.
cdef struct Aim:
    int64_t address, edge
    bint upward, is_now


cdef inline bint is_small(int64_t segment_bytes) noexcept:
    """The driver fits such segments into holes, so their addresses go their own way."""
    return segment_bytes == 2 << 20


cdef class Addresses:
    cdef readonly int64_t capacity_bytes
    cdef readonly int64_t _reserved_bytes, _peak_bytes, _calls, _most_granted, _least_refused
    cdef readonly bint _was_asked_for_room
    cdef public bint _is_a_cap, _goes_up
    cdef int64_t low, high
    cdef Aim aims[2]
    cdef Ordered placed

    cpdef int _claim(self, int64_t nbytes) except -1
    cdef void charge(self, int64_t nbytes) noexcept
    cpdef void _aim(self, int64_t address, int64_t nbytes, int64_t edge) noexcept
    cdef int64_t as_aimed(self, int64_t nbytes) noexcept
    cdef bint place(self, int64_t address, int64_t nbytes) noexcept
