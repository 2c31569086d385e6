"""A lock that knows its owner, and that a forked child finds open."""

import os
import threading

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident


cdef extern from *:
    """
    static __thread int memviz_gates_held;
    """
    int gates_held "memviz_gates_held"

cdef long forks = 0
cdef unsigned long forker = 0
# The gate that each thread is waiting at.
cdef dict awaited = {}


def _count_fork():
    global forks, forker
    forks, forker = forks + 1, PyThread_get_thread_ident()
    awaited.clear()


os.register_at_fork(after_in_child=_count_fork)


cdef bint inside_a_gate() noexcept:
    return gates_held > 0


@cython.final
cdef class Gate:
    """Compiled code that keeps the GIL may go ahead without entering while the gate is free."""

    def __cinit__(self):
        self.lock, self.generation = threading.Lock(), forks

    cdef bint is_free(self) noexcept:
        if self.generation != forks:
            self.generation = forks
            # Not `is_mine`: a new thread may have the number of an owner that is gone.
            if self.owner != forker:
                self.lock, self.owner = threading.Lock(), 0
        return self.owner == 0

    cdef bint is_mine(self) noexcept:
        return not self.is_free() and self.owner == <unsigned long>PyThread_get_thread_ident()

    cdef bint enter_unless_deadlocked(self) except -1:
        """Waits, unless its owner is waiting for this thread, perhaps by way of others."""
        cdef unsigned long thread = PyThread_get_thread_ident()
        cdef Gate gate = self
        while gate is not None and not gate.is_free():
            if gate.owner == thread:
                return False
            gate = awaited.get(gate.owner)
        awaited[thread] = self
        try:
            return self.enter(True)
        finally:
            awaited.pop(thread, None)

    cdef bint enter(self, bint wait) except -1:
        global gates_held
        self.is_free()
        if not self.lock.acquire(wait):
            return False
        self.owner = PyThread_get_thread_ident()
        gates_held += 1
        return True

    cdef int leave(self) except -1:
        global gates_held
        gates_held -= 1
        self.owner = 0
        self.lock.release()
        return 0
