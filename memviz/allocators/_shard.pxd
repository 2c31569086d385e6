cimport cython
from libc.stdint cimport int64_t, uint32_t

from memviz.ledger._native cimport Kind, PoolLedger
from memviz.capture._native cimport current_stack
from memviz.ledger.interpreter cimport now_ns


@cython.final
@cython.no_gc
cdef class Shard:
    cdef readonly object device
    cdef readonly PoolLedger ledger
    cdef readonly dict segments
    cdef public object upstream
    cdef public Cache cache
    cdef public int64_t limit_bytes
    cdef readonly int cuda_index
    cdef readonly int64_t in_use_bytes, reserved_bytes
    cdef int64_t requested_bytes, hits, misses, reserves, reserving_bytes
    cdef int64_t replayed_ns
    cdef uint32_t replayed_stack
    cdef object registration

    cdef inline int64_t now(self) noexcept:
        return self.replayed_ns or now_ns()

    cdef inline uint32_t stack(self) except? 0:
        return self.replayed_stack if self.replayed_ns else current_stack()

    cdef void record(self, Kind kind, Block block, uint32_t stack, int outcome) noexcept
    cdef int64_t reserve(self, int64_t size, int64_t stream, uint32_t stack) except 0
    cdef int add_segment(
        self, int64_t address, int64_t size, int64_t stream, uint32_t stack
    ) except -1
    cdef release(self, int64_t address)
    cdef int map(self, int64_t address, int64_t size, int64_t stream, uint32_t stack) except -1
    cdef int unmap(self, int64_t address, int64_t size) except -1
    cdef int64_t stream_key(self, stream, bint* capturing) except? -1
    cpdef bint is_capturing(self) except -1
    cdef bint is_cached(self, int64_t address, int64_t size) noexcept


@cython.final
cdef class Block:
    cdef readonly int64_t address
    """Where the memory starts, or 0 for an empty block."""
    cdef readonly int64_t nbytes
    """What was asked for."""
    cdef readonly int64_t size_bytes
    """What the block takes up, after rounding."""
    cdef readonly int64_t stream
    """Equal for blocks that were allocated on one stream."""
    cdef object allocator, owner
    cdef Shard shard
    cdef bint live, captured, direct
