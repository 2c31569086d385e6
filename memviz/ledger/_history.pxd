cimport cython
from libc.stdint cimport int64_t, uint32_t


@cython.final
cdef class History:
    cdef Page** pages
    cdef Page* page
    cdef Py_ssize_t page_count
    cdef int64_t first, count
    cdef bint live
    cdef public uint32_t thread
    cdef readonly int64_t capacity
    # The group that has the latest event. It goes into `page` when the next group begins.
    cdef Record latest[GROUP_EVENTS]

    cdef Record* add(self, Kind kind, int64_t time_ns, uint32_t subject) noexcept nogil
    cdef void add_mark(self, const Record* mark) noexcept nogil
    cdef void store_latest(self) noexcept nogil
    cdef int64_t first_kept(self) noexcept
    cdef int64_t end_of_pages(self) noexcept nogil
    cdef Page** slot_of(self, int64_t cursor) noexcept nogil
    cdef Py_ssize_t copy(self, int64_t cursor, Record* out) noexcept
