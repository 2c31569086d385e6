cimport cython
from libc.stdint cimport int64_t

cdef enum:
    SERIES = 2

cdef struct Interval:
    int64_t first_ns, last_ns, tags
    int64_t low[SERIES]
    int64_t high[SERIES]
    int64_t last[SERIES]


@cython.final
cdef class Timeline:
    cdef Interval* intervals
    cdef Py_ssize_t count, room, bound
    cdef int shift

    cdef void add(self, int64_t time_ns, int64_t a, int64_t b, int64_t tags) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef bytes read(self)
    cdef dict dump(self)
    cdef restore(self, dict state)
    cdef void make_room(self) noexcept nogil
