cimport cython
from libc.stdint cimport int64_t


cdef enum:
    EPOCHS = 32
    MAX_SERIES = 512

# Recordings hold these two. See evidence.Epoch.
cdef struct Epoch:
    int64_t time_ns, count, allocated_bytes, blocks, low_bytes

cdef struct Series:
    int64_t stack, width, closed
    Epoch epochs[EPOCHS + 1]


@cython.final
cdef class StackLows:
    cdef Series* series
    cdef Py_ssize_t count, room, hand
    cdef HashTable stacks

    cdef void end_epoch(self, StackRow* row, Epoch beginning) noexcept nogil
    cdef Series* add_series(self, StackRow* row) noexcept nogil
    cdef Py_ssize_t evict(self, StackRow* row) noexcept nogil
    cdef void begin_window(self) noexcept nogil
    cdef dict dump(self)
    cdef restore(self, dict state)


cdef inline void see_allocation(
    StackLows stack_lows, StackRow* row, int64_t now, int64_t count, int64_t allocated_bytes
) noexcept nogil:
    """The row has the new block already. The last two are the pool's totals."""
    if row.epoch_left > 1:
        row.epoch_left -= 1
    elif row.series or row.low_bytes > 0:
        stack_lows.end_epoch(row, Epoch(now, count, allocated_bytes, row.blocks, row.in_use_bytes))
    else:
        row.low_bytes = row.in_use_bytes
    row.first_ns = row.first_ns or now
    row.last_ns, row.last_count, row.last_allocated_bytes = now, count, allocated_bytes
    row.last_in_use_bytes = row.in_use_bytes
