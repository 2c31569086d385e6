cimport cython
from libc.stdint cimport int64_t, uint32_t

from memviz.ledger._native cimport HashTable, PoolLedger, Record, Segment, Translator


@cython.final
@cython.no_gc
cdef class Mirror(Translator):
    cdef readonly PoolLedger ledger
    cdef readonly object pool_reference
    cdef readonly int device
    cdef readonly Py_ssize_t live_blocks
    cdef object current_stream
    cdef bint sees_segments
    cdef HashTable known_addresses, segment_starts
    cdef bint unsettled
    cdef int64_t releases, flushed_bytes, flushed_ns
    cdef int flush_cause
    cdef uint32_t flush_stack

    cdef int64_t allocated(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack, bint alone
    ) except -1
    cdef inline int64_t layout(self) noexcept
    cdef void freed(self, int64_t address, int64_t made_ns) noexcept
    cdef void forget_addresses(self) noexcept
    cdef Segment* segment_at(self, int64_t address) noexcept
    cdef int64_t allocated_elsewhere(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack, bint alone
    ) except -1
    cdef int64_t allocated_anywhere(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack
    ) except -1
    cdef bint may_own(self, int64_t address, int64_t size) noexcept
    cdef bint look_closer(self, int64_t size, bint known, bint alone) except -1
    cdef int64_t stream(self) except? -1
    cdef void freed_unseen(self, int64_t size) noexcept
    cdef void released(self, int64_t address, int64_t size, int cause, uint32_t stack) noexcept
    cdef int settle(self, int64_t allocated, int64_t reserved) except -1
    cdef void end_flush(self) noexcept
