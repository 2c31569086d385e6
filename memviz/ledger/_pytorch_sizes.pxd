cimport cython
from libc.stdint cimport int64_t

cdef enum:
    INTERVALS = 16
    SMALL = 1 << 20


@cython.final
cdef class Sizes:
    cdef int64_t divisions[INTERVALS]
    cdef int64_t max_split
    cdef bint expandable, known
    cdef HashTable no_split_pools

    cdef int64_t rounded(self, int64_t requested) noexcept nogil
    cdef bint never_splits(self, int64_t private_pool) noexcept nogil
    cdef bint always_splits(self, int64_t rounded, bint expandable) noexcept nogil
    cdef int64_t taken(self, int64_t rounded, int64_t free_bytes, bint expandable) noexcept nogil
