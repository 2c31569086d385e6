cimport cython
from libc.stdint cimport int64_t

from memviz.core._table cimport Table

cdef enum:
    EPOCHS = 32


@cython.final
cdef class Floors:
    cdef Table rows
    cdef int64_t ends_ns[EPOCHS]
    cdef int64_t width, left
    cdef int epochs

    cdef void end_epoch(self, Table stacks, int64_t now) noexcept
    cdef void halve(self) noexcept
    cdef void begin_window(self, Table stacks) noexcept
    cdef dict dump(self, Table stacks)
    cdef restore(self, dict state, Table stacks)
