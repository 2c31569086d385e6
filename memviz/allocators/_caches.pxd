from libc.stdint cimport int64_t

from memviz.ledger._native cimport Segment, Spans


cdef inline int64_t round_up(int64_t nbytes, int64_t step) noexcept:
    return (nbytes + step - 1) // step * step


cdef class Cache:
    cdef public int64_t private_pool, recorded_address, recorded_bytes

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept
    cdef int64_t rounded(self, int64_t nbytes) noexcept
    cdef int64_t take(self, int64_t* size, int64_t stream) noexcept
    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept
    cdef int64_t pop_segment(self) noexcept


cdef class SpanCache(Cache):
    cdef Spans spans
    cdef int64_t popped

    cdef int64_t take_as_recorded(self, int64_t* size, int64_t list_key) noexcept
    cdef int64_t carve(self, int64_t address, int64_t size, int64_t stream) noexcept
    cdef bint may_release(self, Segment* segment) noexcept
