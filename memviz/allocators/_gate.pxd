cimport cython

cdef bint inside_a_gate() noexcept


@cython.final
cdef class Gate:
    cdef object lock
    cdef unsigned long owner
    cdef long generation

    cdef bint is_free(self) noexcept
    cdef bint is_mine(self) noexcept
    cdef bint enter_unless_deadlocked(self) except -1
    cdef bint enter(self, bint wait) except -1
    cdef int leave(self) except -1
