cimport cython
from libc.stdint cimport int64_t, uint64_t


cdef struct Key:
    int64_t first, second, third

cdef struct Node:
    Key key
    int64_t address, size, stream, used, tag
    uint64_t priority
    Node* left
    Node* right


@cython.final
cdef class Tree:
    cdef Node* root
    cdef Node* spare
    cdef uint64_t random

    cdef Node* insert(self, Key key) noexcept
    cdef void remove(self, Key key) noexcept
    cdef Node* floor(self, Key key) noexcept
    cdef Node* ceiling(self, Key key) noexcept
    cdef void clear(self) noexcept
