"""Columns of time, which double in length as a timeline's intervals do.

Each keeps what every site held at its highest moment, so no spike is lost, and at its end.
"""

from cpython.array cimport array, clone
from libc.stdint cimport int64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memset

from memviz.ledger._native cimport SIZE_CLASSES

cdef array FLOATS = array("f"), DOUBLES = array("d")


cdef class Columns:
    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.count):
            free(self.columns[index].held)
        free(self.columns)

    def __len__(self):
        return self.count

    cdef int write_last(self) except -1:
        """Brings the open column up to date."""
        raise NotImplementedError

    def drop_unsettled(self):
        while self.count > self.settled:
            self.count -= 1
            free(self.columns[self.count].held)

    cdef int coarsen(self) except -1:
        cdef Py_ssize_t index, kept, settled
        for index in range(self.count):
            widen(self.columns + index, self.used)
        while self.count * 4 > self.bound * 3:
            self.shift += 1
            kept, settled = 0, min(self.settled, 1)
            for index in range(1, self.count):
                if index != self.settled and (
                    self.columns[kept].first_ns >> self.shift
                    == self.columns[index].first_ns >> self.shift
                ):
                    absorb(self.columns + kept, self.columns + index)
                else:
                    kept += 1
                    self.columns[kept] = self.columns[index]
                    settled += index < self.settled
            self.count, self.settled = kept + 1, settled
        return 0

    cdef Column* best(self) noexcept:
        cdef Py_ssize_t index, best = 0
        for index in range(self.count):
            best = index if self.columns[index].peak > self.columns[best].peak else best
        return self.columns + best

    def highest(self):
        """(bytes, time, cursor) of the first moment with most in use."""
        cdef Column* best = self.best()
        return best.peak, best.peak_ns, best.peak_cursor

    def most_held(self):
        """By slot: the most that it held at any column's peak or end."""
        cdef Py_ssize_t index, slot
        cdef array most = clone(DOUBLES, self.used, True)
        self.write_last()
        for index in range(self.count):
            for slot in range(2 * self.columns[index].slots):
                most.data.as_doubles[slot >> 1] = max(
                    most.data.as_doubles[slot >> 1], self.columns[index].held[slot]
                )
        return most

    def swings(self, Py_ssize_t slot):
        """How many times over a slot has given back the most that it held."""
        cdef Py_ssize_t index
        cdef int64_t level, last = 0, most = 1
        cdef double fallen = 0
        for index in range(2 * self.count):
            if 0 <= slot < self.columns[index >> 1].slots:
                level = self.columns[index >> 1].held[2 * slot + (index & 1)]
                fallen, last, most = fallen + max(last - level, 0), level, max(most, level)
        return fallen / most

    def held_at_peak(self):
        """By slot."""
        self.write_last()
        cdef Column* best = self.best()
        return [best.held[2 * slot] for slot in range(best.slots)]

    def read(self, list chosen, int64_t start_ns):
        """For each column: doubles of its first, last and peak times and its peak and last cursors;
        floats of reserved, in use and each chosen slot, at the peak and at the end; and the same of
        each size class used."""
        cdef Py_ssize_t index, n, slot, width = 2 * len(chosen) + 4
        cdef Column* column
        cdef int exponent, low = SIZE_CLASSES, high = 0
        self.write_last()
        for index in range(self.count):
            for exponent in range(<int>SIZE_CLASSES):
                if self.columns[index].class_high[exponent] > 0:
                    low, high = min(low, exponent), max(high, exponent + 1)
        low = min(low, high)
        cdef array times = clone(DOUBLES, 5 * self.count, False)
        cdef array levels = clone(FLOATS, width * self.count, True)
        cdef array classes = clone(FLOATS, 2 * (high - low) * self.count, False)
        cdef double* time = times.data.as_doubles
        cdef float* level = levels.data.as_floats
        cdef float* heat = classes.data.as_floats
        for index in range(self.count):
            column = self.columns + index
            time[0], time[1] = (column.first_ns - start_ns) / 1e9, (column.last_ns - start_ns) / 1e9
            time[2], time[3] = (column.peak_ns - start_ns) / 1e9, column.peak_cursor
            time[4] = column.last_cursor
            level[0], level[1] = column.reserved_high, column.reserved
            level[2], level[3] = column.peak, column.last
            for n in range(len(chosen)):
                if 0 <= (slot := chosen[n]) < column.slots:
                    level[4 + 2 * n] = column.held[2 * slot]
                    level[5 + 2 * n] = column.held[2 * slot + 1]
            for exponent in range(low, high):
                heat[0], heat[1] = column.class_high[exponent], column.class_last[exponent]
                heat += 2
            time += 5
            level += width
        return times.tobytes(), levels.tobytes(), classes.tobytes(), range(low, high)


cdef int widen(Column* column, Py_ssize_t slots) except -1:
    if column.slots >= slots:
        return 0
    cdef int64_t* held = <int64_t*>realloc(column.held, 2 * slots * sizeof(int64_t))
    if held == NULL:
        raise MemoryError
    memset(held + 2 * column.slots, 0, 2 * (slots - column.slots) * sizeof(int64_t))
    column.held, column.slots = held, slots
    return 0


cdef void absorb(Column* into, Column* later) noexcept:
    """The two have equally many slots."""
    cdef Py_ssize_t index
    cdef bint is_higher = later.peak > into.peak
    if is_higher:
        into.peak, into.peak_ns, into.peak_cursor = later.peak, later.peak_ns, later.peak_cursor
    for index in range(2 * into.slots):
        if is_higher or index & 1:
            into.held[index] = later.held[index]
    for index in range(<int>SIZE_CLASSES):
        into.class_high[index] = max(into.class_high[index], later.class_high[index])
        into.class_last[index] = later.class_last[index]
    into.last_ns, into.last, into.reserved = later.last_ns, later.last, later.reserved
    into.last_cursor = later.last_cursor
    into.reserved_high = max(into.reserved_high, later.reserved_high)
    free(later.held)
