cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class Table:
    cdef char* slots
    cdef uint64_t* last
    cdef Py_ssize_t stride, capacity, count
    cdef int shift

    cdef void* find(self, uint64_t key) noexcept
    cdef void expect(self, uint64_t key) noexcept
    cdef void* insert(self, uint64_t key) noexcept
    cdef void remove(self, void* row) noexcept
    cdef void* next(self, Py_ssize_t* cursor) noexcept
    cdef bint make_room(self, Py_ssize_t rows) noexcept
    cdef void clear(self) noexcept
    cdef uint64_t* probe(self, uint64_t key) noexcept
    cdef bint resize(self, Py_ssize_t capacity) noexcept
