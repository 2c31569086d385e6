cimport cython
from libc.stdint cimport int64_t


cdef struct Leaf:
    int64_t* rows
    Py_ssize_t count
    int64_t most  # negative once the leaf has changed


@cython.final
cdef class Ordered:
    cdef Leaf* leaves
    cdef int64_t* firsts
    cdef int64_t* spare  # the rows of a dropped leaf, since a lone span comes and goes all the time
    cdef Py_ssize_t words, key_words, count, capacity, last, position

    cdef void* floor(self, const void* key) noexcept nogil
    cdef void* ceiling(self, const void* key) noexcept nogil
    cdef void* after(self, void* row) noexcept nogil
    cdef void* insert(self, const void* row) noexcept nogil
    cdef void replace(self, void* row, const void* new) noexcept nogil
    cdef void remove(self, const void* key) noexcept nogil
    cdef int64_t most(self) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef void seek(self, const int64_t* key) noexcept nogil
    cdef void seek_leaf(self, const int64_t* key) noexcept nogil
    cdef void settle_on(self, void* row) noexcept nogil
    cdef inline int64_t* row(self, Py_ssize_t leaf, Py_ssize_t position) noexcept nogil
    cdef void note_first(self, Py_ssize_t leaf) noexcept nogil
    cdef bint add_leaf(self, Py_ssize_t index) noexcept nogil
    cdef void drop_leaf(self, Py_ssize_t index) noexcept nogil
