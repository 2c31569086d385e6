cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint32_t


# Recordings hold these by name. One may be added, as 0 in older files, but none renamed.
cdef struct Counters:
    int64_t requested_bytes, in_use_bytes, reserved_bytes, live_blocks, pending_bytes
    # What a library's own counters show beyond the blocks and segments that we saw.
    int64_t unattributed_bytes, unattributed_reserved_bytes, unattributed_requested_bytes
    int64_t limit_bytes, plan_cache_bytes, lost_events
    # The rest starts again with each window.
    int64_t peak_requested_bytes, peak_in_use_bytes, peak_reserved_bytes
    int64_t unattributed_at_peak_bytes, most_unattributed_bytes
    int64_t earlier_bytes, earlier_unattributed_bytes, unseen_bytes
    int64_t allocations, frees, hits, misses, flushes, failures, retries, gaps
    int64_t forced_flushes, forced_bytes, forced_ns, forced_stack, releasing_ns, refilling_ns
    int64_t changed_ns
    int64_t failure_ns, failure_stack, failure_requested_bytes, failure_device_free_bytes
    int64_t failure_in_use_bytes, failure_reserved_bytes, failure_is_rounded, failure_label


cdef inline bint is_range(int64_t address, int64_t size) noexcept nogil:
    """Whether a ledger can take a block or segment that a file tells of."""
    return address > 0 and size >= 0 and (address | size) >> 62 == 0


cdef inline int64_t saturating_sum(int64_t total, int64_t size) noexcept nogil:
    """A month of taking one large workspace again and again can pass 2**63 bytes."""
    return INT64_MAX if total > 0 and size > INT64_MAX - total else total + size


cdef inline void describe(Record* record, BlockRow* block) noexcept nogil:
    record.address, record.size, record.amount = block.address, block.size, block.requested
    record.stream, record.stack, record.label = block.stream, block.stack, block.label


@cython.final
cdef class PoolLedger:
    cdef readonly uint32_t number
    cdef Counters counts
    cdef History history
    cdef PoolLedger copy
    cdef HashTable blocks, stacks, labels
    cdef Spans spans
    cdef BucketCounts buckets
    cdef Timeline timeline
    cdef StackLows stack_lows
    cdef MetricCounts metric_counts
    cdef readonly list contexts
    cdef bint has_segments, is_watched
    cdef uint32_t layout
    cdef int64_t step_start_ns, counted_step_ns, step_peak, last_in_use
    cdef int64_t serial, window_serial, peak, unplaced_bytes, surveyed, allocated_bytes

    cpdef int64_t allocate(
        self, int64_t now, int64_t address, int64_t requested, int64_t size, int64_t stream,
        uint32_t stack, int outcome, uint32_t label=*,
    ) noexcept nogil
    cpdef void defer(self, int64_t now, int64_t address) noexcept nogil
    cpdef bint free(self, int64_t now, int64_t address, int64_t serial) noexcept nogil
    cpdef void reserve(
        self, int64_t now, int64_t address, int64_t size, int64_t stream, uint32_t stack,
        int64_t tag=*,
    ) noexcept nogil
    cpdef void release(self, int64_t now, int64_t address, int64_t size=*) noexcept nogil
    cpdef void flush(self, int64_t now, int64_t size, int cause, uint32_t stack) noexcept nogil
    cpdef void failure(
        self, int64_t now, int64_t requested, int64_t stream, uint32_t stack, int64_t device_free=*,
        bint is_rounded=*, uint32_t label=*,
    ) noexcept
    cdef void count_failure(
        self, int64_t now, int64_t requested, int64_t stream, uint32_t stack, int64_t device_free,
        bint is_rounded, uint32_t label,
    ) noexcept nogil
    cdef void add_contexts(self) noexcept
    cdef void catch_up(self) noexcept nogil
    cdef inline void pass_on(self, const Record* record) noexcept nogil
    cpdef void sample(self, int64_t now, int64_t in_use, int64_t reserved) noexcept nogil
    cpdef void forget(self, int64_t now) noexcept nogil
    cdef void end_refill(self, int64_t now) noexcept nogil
    cdef void end_use(self, BlockRow* block) noexcept nogil
    cdef bint add_segment(
        self, int64_t address, int64_t size, int64_t stream, int64_t tag
    ) noexcept nogil
    cdef StackRow* charge(self, uint32_t stack, int sign, int64_t size) noexcept nogil
    cdef void changed(self, int64_t now, bint failed) noexcept nogil
    cdef tuple read(self, frozenset parts, list surveys)
    cdef tuple read_metric_counts(self)
    cdef list read_stacks(self)
    cdef tuple read_layout(self)
