"""The least that each stack held in each of its epochs, which is where a leak shows.

An epoch is `width` of the stack's own allocations, so other work can't hide its growth. When there
are too many, neighbours merge and the width doubles. A stack gets a series the first time that it
allocates while it still holds an earlier block. When there are too many series, the stacks that
hold least give theirs up.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset


# Recordings hold this. See evidence.Activity.
cdef struct SavedActivity:
    int64_t stack, low_bytes, epoch_left
    int64_t first_ns, last_ns, last_count, last_allocated_bytes, last_in_use_bytes


cdef void halve(Series* series) noexcept nogil:
    cdef Py_ssize_t index
    cdef Epoch* epochs = series.epochs
    cdef int64_t low_bytes
    series.closed, series.width = series.closed // 2, series.width * 2
    for index in range(series.closed):
        low_bytes = min(epochs[2 * index].low_bytes, epochs[2 * index + 1].low_bytes)
        epochs[index] = epochs[2 * index]
        epochs[index].low_bytes = low_bytes
    memset(epochs + series.closed, 0, series.closed * sizeof(Epoch))


@cython.final
cdef class StackLows:
    """The epoch after the closed ones is still open, and its low is in the stack's row."""

    def __cinit__(self, HashTable stacks not None):
        self.stacks = stacks

    def __dealloc__(self):
        free(self.series)

    cdef void end_epoch(self, StackRow* row, Epoch beginning) noexcept nogil:
        cdef Series* series = self.series + row.series - 1 if row.series else NULL
        if series == NULL:
            series = self.add_series(row)
            if series == NULL:
                row.low_bytes = row.in_use_bytes
                return
            series.epochs[0] = beginning
            series.epochs[0].blocks -= 1
            if row.last_ns:
                series.epochs[0].time_ns, series.epochs[0].count = row.last_ns, row.last_count
                series.epochs[0].allocated_bytes = row.last_allocated_bytes
        series.epochs[series.closed].low_bytes = row.low_bytes
        series.closed += 1
        if series.closed == EPOCHS:
            halve(series)
        series.epochs[series.closed] = beginning
        row.epoch_left, row.low_bytes = series.width, row.in_use_bytes

    cdef Series* add_series(self, StackRow* row) noexcept nogil:
        cdef Series* series
        if self.count == self.room < MAX_SERIES:
            series = <Series*>realloc(self.series, max(2 * self.room, 4) * sizeof(Series))
            if series != NULL:
                self.series, self.room = series, max(2 * self.room, 4)
        if self.count < self.room:
            row.series = self.count = self.count + 1
        else:
            row.series = self.evict(row)
        if not row.series:
            return NULL
        series = self.series + row.series - 1
        memset(series, 0, sizeof(Series))
        series.stack, series.width = row.key - 1, 1
        return series

    cdef Py_ssize_t evict(self, StackRow* row) noexcept nogil:
        """Takes the series of one of the next few stacks that holds far less. Gives 0 if none."""
        cdef Py_ssize_t _
        cdef StackRow* other
        for _ in range(min(self.count, 4)):
            self.hand = (self.hand + 1) % self.count
            other = row_of(self.stacks, self.series[self.hand].stack)
            if other.in_use_bytes < row.in_use_bytes // 2:
                other.series = other.epoch_left = 0
                return self.hand + 1
        return 0

    cdef void begin_window(self) noexcept nogil:
        cdef Py_ssize_t _, cursor = 0
        cdef StackRow* row
        self.count = 0
        for _ in range(self.stacks.count):
            row = <StackRow*>self.stacks.next(&cursor)
            row.low_bytes = row.in_use_bytes
            row.series = row.epoch_left = row.first_ns = row.last_ns = row.last_count = 0
            row.last_allocated_bytes = row.last_in_use_bytes = 0

    cdef dict dump(self):
        cdef Py_ssize_t _, cursor = 0
        cdef StackRow* row
        cdef SavedActivity saved
        cdef Series* copy
        series = PyBytes_FromStringAndSize(NULL, self.count * sizeof(Series))
        activity = []
        for _ in range(self.stacks.count):
            row = <StackRow*>self.stacks.next(&cursor)
            if row.series:
                copy = <Series*>PyBytes_AS_STRING(series) + row.series - 1
                memcpy(copy, self.series + row.series - 1, sizeof(Series))
                copy.epochs[copy.closed].low_bytes = row.low_bytes
            if row.low_bytes or row.last_ns:
                saved = SavedActivity(
                    row.key - 1, row.low_bytes, row.epoch_left, row.first_ns, row.last_ns,
                    row.last_count, row.last_allocated_bytes, row.last_in_use_bytes,
                )
                activity.append((<char*>&saved)[:sizeof(saved)])
        return {"series": series, "activity": joined(activity)}

    cdef restore(self, dict state):
        """The state may be from any file. What it says of a stack with no row is left out."""
        cdef bytes all_series = state["series"], activity = state["activity"]
        cdef Py_ssize_t index
        cdef Series* series
        cdef SavedActivity* saved
        cdef StackRow* row
        self.begin_window()
        for index in range(len(all_series) // sizeof(Series)):
            series = <Series*><char*>all_series + index
            if not (0 <= series.closed < EPOCHS and 0 < series.width < 1LL << 56):
                raise ValueError("the floors are out of range")
            row = row_of(self.stacks, series.stack)
            if row != NULL and not row.series and self.add_series(row) != NULL:
                self.series[row.series - 1] = series[0]
        for index in range(len(activity) // sizeof(SavedActivity)):
            saved = <SavedActivity*><char*>activity + index
            row = row_of(self.stacks, saved.stack)
            if row != NULL:
                row.low_bytes, row.epoch_left = saved.low_bytes, saved.epoch_left
                row.first_ns, row.last_ns = saved.first_ns, saved.last_ns
                row.last_count, row.last_in_use_bytes = saved.last_count, saved.last_in_use_bytes
                row.last_allocated_bytes = saved.last_allocated_bytes


cdef StackRow* row_of(HashTable stacks, int64_t stack) noexcept nogil:
    return <StackRow*>stacks.find(stack + 1) if 0 <= stack < 1LL << 32 else NULL
