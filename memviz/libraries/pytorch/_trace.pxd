cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from memviz.ledger._native cimport HashTable, PoolLedger, Record, Sizes, Translator

# The `code` of a queued record. Its other fields are an event's, but for these:
#   subject    tells one pass of the thread from its next
#   before     a Phase
#   old_label  in the backward pass, the thread that ran the forward operator
#   amount     a private pool's number, or the address of a layer that has no number yet
cdef enum Action:
    # As PyTorch's TraceEntry numbers them.
    TRACE_ALLOC
    TRACE_FREE_REQUESTED
    TRACE_FREE_COMPLETED
    TRACE_SEGMENT_ALLOC
    TRACE_SEGMENT_FREE
    TRACE_SEGMENT_MAP
    TRACE_SEGMENT_UNMAP
    TRACE_SNAPSHOT
    TRACE_OOM
    # Our own. The first tells only where a thread is. In the second, `amount` is when the block's
    # owner was looked at, and `size` is 1 if the label holds only from now on.
    POSITION = 100
    ASSIGNMENT
    # What the backward pass holds, and no owner has been given, is no gradient.
    NO_MORE_GRADIENTS

cdef enum Phase:
    IN_FORWARD = 1
    IN_BACKWARD = 2
    IN_OPTIMIZER = 4
    IN_PYTHON = 8
    OUTLIVES_ITS_PASS = 16

cdef enum:
    MAX_DEVICES = 128
    MAX_PASSES = 8
    MAX_FAILURES = 16
    FORECASTS = 1 << 18

cdef struct Pass:
    uint32_t thread, number
    int lasting_role
    void* blocks


@cython.final
cdef class Passes:
    cdef PoolLedger ledger
    cdef list tables
    cdef Pass passes[MAX_PASSES]
    cdef Pass backward
    cdef int evictions
    cdef uint64_t last_maker, turn
    cdef uint8_t* forecasts

    cdef void follow(self, const Record* record) noexcept nogil
    cdef Pass* pass_of(self, const Record* record) noexcept nogil
    cdef void allocate(self, const Record* record, int64_t size, int outcome) noexcept nogil
    cdef void before_free(self, const Record* record) noexcept nogil
    cdef void forget(self, int64_t address) noexcept nogil
    cdef void judge(self, Pass* one, int64_t now, bint lasted, bint ends) noexcept nogil
    cdef void at_failure(self, int64_t now) noexcept nogil
    cdef void clear(self) noexcept nogil


@cython.final
cdef class DeviceTrace(Translator):
    cdef PoolLedger ledger
    cdef Passes passes
    cdef Sizes sizes
    cdef Record last_release
    cdef int64_t released_bytes, latest_ns
    cdef bint has_missed, is_dropping, is_holding
    cdef Record* held
    cdef Py_ssize_t held_count, held_room
    cdef Record failures[MAX_FAILURES]
    cdef int failure_count
    cdef readonly int index

    cdef void hold(self, const Record* record) noexcept nogil
    cdef void translate(self, const Record* record, const Record* following) noexcept nogil
    cdef void end_flush(self, const Record* following) noexcept nogil
    cdef int64_t size_of(self, const Record* record) noexcept nogil
