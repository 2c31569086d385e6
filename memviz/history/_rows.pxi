"""A list of C structs, which needs no GIL."""

cimport cython
from libc.stdlib cimport free, realloc


@cython.final
cdef class Rows:
    cdef char* data
    cdef Py_ssize_t count, room, row_bytes

    def __cinit__(self, Py_ssize_t row_bytes):
        self.row_bytes = row_bytes

    def __dealloc__(self):
        free(self.data)

    cdef int make_room(self, Py_ssize_t room) except -1 nogil:
        cdef char* data = <char*>realloc(self.data, max(room, 1) * self.row_bytes)
        if data == NULL:
            with gil:
                raise MemoryError
        self.data, self.room = data, room
        return 0

    cdef void* append(self) except NULL nogil:
        if self.count == self.room:
            self.make_room(self.room * 3 // 2 + 8)
        self.count += 1
        return self.data + (self.count - 1) * self.row_bytes
