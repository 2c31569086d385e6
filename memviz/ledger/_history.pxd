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


cdef enum:
    PAGE_SHIFT = 13
    PAGE_EVENTS = 1 << PAGE_SHIFT

cdef struct Page:
    int64_t holders
    Record records[PAGE_EVENTS]


@cython.final
cdef class History:
    cdef Page** pages
    cdef Page* page
    cdef Py_ssize_t page_count
    cdef Record scratch
    cdef int64_t first, count
    cdef bint live
    cdef public uint32_t thread
    cdef readonly int64_t capacity

    cdef Record* add(self, Kind kind, int64_t time_ns, uint32_t subject) noexcept nogil
    cdef void add_mark(self, const Record* mark) noexcept nogil
    cdef void turn_page(self) noexcept nogil
    cdef int64_t first_kept(self) noexcept
    cdef Record* record_at(self, int64_t cursor) noexcept


@cython.final
cdef class RecordBuffer:
    cdef Py_buffer view
    cdef const Record* first
    cdef Py_ssize_t count
