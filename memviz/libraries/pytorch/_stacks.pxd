cimport cython
from libc.stdint cimport uint32_t

from memviz.ledger._native cimport HashTable


@cython.final
cdef class StackNumbers:
    cdef HashTable by_identity
    cdef dict frame_numbers, stack_numbers
    cdef list frames, stacks, held
    cdef object renumber

    cdef uint32_t number(self, frames) except? 0
    cdef uint32_t frame_number(self, frame) except? 0
    cdef remember(self, item, uint32_t number)
