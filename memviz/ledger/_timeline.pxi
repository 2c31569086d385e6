"""Two series over a whole run, in bounded space, with no extreme lost."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy

cdef enum:
    FINEST_SHIFT = 16  # 66 microseconds
    FIRST_ROOM = 4


cdef inline void absorb(Interval* into, const Interval* later) noexcept nogil:
    cdef int series
    into.last_ns = later.last_ns
    into.tags |= later.tags
    for series in range(<int>SERIES):
        into.low[series] = min(into.low[series], later.low[series])
        into.high[series] = max(into.high[series], later.high[series])
        into.last[series] = later.last[series]


@cython.final
cdef class Timeline:
    """Intervals of 2**shift nanoseconds, which double when there are too many.

    Only intervals with events are kept, so an idle hour costs no resolution. Tags are bits,
    and an interval has those of all its events.
    """

    def __cinit__(self, Py_ssize_t bound):
        self.intervals = <Interval*>malloc(FIRST_ROOM * sizeof(Interval))
        if self.intervals == NULL:
            raise MemoryError
        self.room, self.bound, self.shift = FIRST_ROOM, bound, FINEST_SHIFT

    def __dealloc__(self):
        free(self.intervals)

    cdef void add(self, int64_t time_ns, int64_t a, int64_t b, int64_t tags) noexcept nogil:
        if self.count == self.room:
            self.make_room()
        cdef Interval* newest = self.intervals + self.count - 1
        if self.count and newest.first_ns >> self.shift >= time_ns >> self.shift:
            newest.tags |= tags
            newest.low[0], newest.high[0] = min(newest.low[0], a), max(newest.high[0], a)
            newest.low[1], newest.high[1] = min(newest.low[1], b), max(newest.high[1], b)
        else:
            newest += 1
            self.count += 1
            newest.first_ns, newest.tags = time_ns, tags
            newest.low[0] = newest.high[0] = a
            newest.low[1] = newest.high[1] = b
        newest.last_ns, newest.last[0], newest.last[1] = time_ns, a, b

    cdef void make_room(self) noexcept nogil:
        cdef Interval* intervals = NULL
        cdef Py_ssize_t index, kept
        if self.room < self.bound:
            intervals = <Interval*>realloc(self.intervals, 2 * self.room * sizeof(Interval))
        if intervals != NULL:
            self.intervals = intervals
            self.room *= 2
            return
        intervals = self.intervals
        while self.count * 4 > self.room * 3:
            self.shift += 1
            kept = 0
            for index in range(1, self.count):
                if (intervals[kept].first_ns ^ intervals[index].first_ns) >> self.shift == 0:
                    absorb(intervals + kept, intervals + index)
                else:
                    kept += 1
                    intervals[kept] = intervals[index]
            self.count = kept + 1

    cdef void clear(self) noexcept nogil:
        self.count, self.shift = 0, FINEST_SHIFT

    cdef bytes read(self):
        return PyBytes_FromStringAndSize(<char*>self.intervals, self.count * sizeof(Interval))

    cdef dict dump(self):
        return {"shift": self.shift, "intervals": self.read()}

    cdef restore(self, dict state):
        cdef bytes data = state["intervals"]
        cdef Py_ssize_t index, count = len(data) // sizeof(Interval)
        cdef int shift = state["shift"]
        if count > self.bound or not 0 <= shift < 63:
            raise ValueError("a timeline is out of bounds")
        self.clear()
        while self.room < count:
            self.room *= 2
        cdef Interval* intervals = <Interval*>realloc(self.intervals, self.room * sizeof(Interval))
        if intervals == NULL:
            self.room = FIRST_ROOM
            raise MemoryError
        self.intervals = intervals
        memcpy(intervals, <char*>data, count * sizeof(Interval))
        for index in range(count):
            if intervals[index].first_ns < (intervals[index - 1].first_ns if index else 0):
                raise ValueError("a timeline is out of order")
        self.count, self.shift = count, shift
