cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

from memviz.ledger._native cimport PoolLedger, HashTable

cdef enum TraceAction:
    IGNORED
    ALLOC
    FREE_REQUESTED
    FREE_COMPLETED
    SEGMENT_ALLOC
    SEGMENT_FREE
    OOM
    ANNOTATE
    # An allocation whose free the trace lacks.
    ALLOC_UNENDED

cdef struct TraceStep:
    int64_t time_ns, address, size, stream
    # A block's size if it is live at the end, a segment's tag, or the device's free bytes.
    int64_t extra
    uint32_t stack, label
    uint8_t action

cdef struct TraceBlock:
    int64_t address, requested, stream
    int64_t size  # 0 unless it is live at the end
    uint32_t stack
    bint pending


@cython.final
cdef class TraceDevice:
    cdef StackNumbers stacks
    cdef dict private_pools, annotations
    cdef PoolLedger layout
    cdef HashTable blocks
    cdef TraceStep* steps
    cdef Py_ssize_t first, end
    cdef list pending_at_end
    cdef bint has_free_requests, has_allocations
    # Whether a free has had the stack of its allocation, and whether one has had another.
    cdef bint saw_same_stack, saw_other_stack
    cdef readonly int64_t first_ns, last_ns
    cdef readonly bint knows_requested, lacks_ends, lacks_starts

    cdef int64_t tag_of(self, pool_id, bint expandable) except -1
    cdef add_block(self, dict block, int64_t address, int64_t size, int64_t stream)
    cdef uint32_t label_in(self, dict entry) except? 0
    cdef read_step(self, dict entry, TraceStep* step)
    cdef bint undo_block(self, TraceStep* step) except -1
    cdef void undo_segment(self, TraceStep* step) noexcept
    cdef TraceBlock* hold(self, int64_t address) except NULL
