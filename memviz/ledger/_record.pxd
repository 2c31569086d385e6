from libc.stdint cimport int64_t, uint8_t, uint32_t

# The same numbers as events.Kind and events.Cause.
cdef enum Kind:
    ALLOCATE = 1
    FREE
    RESERVE
    RELEASE
    FLUSH
    FAILURE
    TRANSITION
    COPY
    MARK
    SAMPLE
    GAP
    PENDING
    OPEN
    CLOSE
    LOST
    FOUND
    FOUND_SEGMENT
    TALLY
    RELABEL

cdef enum Cause:
    ASKED = 1
    HEADROOM
    REFUSED
    CLOSED

# The same numbers as events.Outcome.
cdef enum:
    UNKNOWN = 0
    HIT = 1
    MISS = 2

cdef struct Record:
    int64_t time_ns, address, size, amount, stream
    uint32_t subject, stack, thread
    uint8_t kind, code, before, after
    uint32_t label, old_label


cdef inline bint is_of_a_pool(const Record* record) noexcept nogil:
    return record.kind not in (MARK, OPEN, TRANSITION, COPY, CLOSE)
