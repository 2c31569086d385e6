cimport cython
from libc.stdint cimport uint64_t


@cython.final
cdef class HashTable:
    cdef char* slots
    cdef uint64_t* last
    cdef Py_ssize_t stride, capacity, count
    cdef int shift

    cdef void* find(self, uint64_t key) noexcept nogil
    cdef void expect(self, uint64_t key) noexcept nogil
    cdef void* insert(self, uint64_t key) noexcept nogil
    cdef void remove(self, void* row) noexcept nogil
    cdef void* next(self, Py_ssize_t* cursor) noexcept nogil
    cdef bint make_room(self, Py_ssize_t rows) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef uint64_t* probe(self, uint64_t key) noexcept nogil
    cdef bint resize(self, Py_ssize_t capacity) noexcept nogil
