cimport cython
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


@cython.final
cdef class History:
    cdef Record* ring
    cdef Record scratch
    cdef Py_ssize_t position
    cdef int64_t first
    cdef bint live
    cdef public uint32_t thread
    cdef public object describe_failure, on_failure
    cdef readonly Py_ssize_t capacity
    cdef readonly int64_t cursor

    cdef Record* add(self, Kind kind, int64_t time_ns, uint32_t subject) noexcept


@cython.final
cdef class RecordBuffer:
    cdef Py_buffer view
    cdef const Record* first
    cdef Py_ssize_t count
