cimport cython
from libc.stdint cimport int64_t, uint32_t

from memviz.core._ledger cimport PoolLedger


@cython.final
cdef class Mirror:
    cdef readonly PoolLedger ledger
    cdef object pool_reference, total_bytes, used_bytes
    cdef bint used_is_cheap
    cdef int64_t unchecked_bytes

    cdef int catch_up(self, bint thorough, int64_t just_freed, int cause) except -1
    cdef int64_t allocated(
        self, int64_t address, int64_t requested, int64_t size, int64_t stream, uint32_t stack,
        bint alone,
    ) except -1
    cdef bint is_hit(
        self, int64_t address, int64_t size, int64_t stream, int64_t growth, bint alone
    ) noexcept
    cdef bint would_empty_segment(self, int64_t address, int64_t size) noexcept
    cdef bint must_check_used(self, int64_t size, int64_t growth) noexcept
    cdef int settle(self, int64_t now, int64_t used, int64_t total, int cause) except -1
    cdef int explain_release(self, int64_t now, int64_t released, int cause) except -1
