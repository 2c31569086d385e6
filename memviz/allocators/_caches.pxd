from libc.stdint cimport int64_t


cdef class Cache:
    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept
    cdef int64_t rounded(self, int64_t nbytes) noexcept
    cdef int64_t take(self, int64_t size, int64_t stream) noexcept
    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept
    cdef int64_t pop_segment(self) noexcept
