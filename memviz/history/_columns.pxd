from libc.stdint cimport int64_t

from memviz.ledger._native cimport SIZE_CLASSES

cdef struct Column:
    int64_t first_ns, last_ns, peak_ns, peak_cursor, last_cursor
    int64_t peak, last, reserved_high, reserved
    int64_t class_high[SIZE_CLASSES]
    int64_t class_last[SIZE_CLASSES]
    # For each of so many slots: its bytes at the peak, and at the end.
    int64_t* held
    Py_ssize_t slots


cdef class Columns:
    cdef Column* columns
    # So many slots are `used`. The columns from `settled` on may yet be corrected.
    cdef Py_ssize_t count, bound, used, settled
    cdef int shift

    cdef int write_last(self) except -1
    cdef int coarsen(self) except -1
    cdef Column* best(self) noexcept


cdef int widen(Column* column, Py_ssize_t slots) except -1
