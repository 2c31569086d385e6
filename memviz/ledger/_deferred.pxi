"""Carries an exception past a destructor or a C callback, which can't raise.

A signal handler (Ctrl-C, a SIGTERM that exits, a timeout) raises in whatever Python code is
running, and that may be a policy that NumPy called.
"""

import os
import threading

from cpython.pythread cimport PyThread_get_thread_ident


cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) except -1, void* argument)

cdef object held = None
cdef unsigned long main_thread = threading.main_thread().ident


def _after_fork():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_after_fork)


cdef int raise_held(void* unused) except -1:
    global held
    error, held = held, None
    raise error


cdef bint raise_later(error) noexcept:
    """Raises it from the next Python code to run. Only the main thread can, else False."""
    global held
    if <unsigned long>PyThread_get_thread_ident() != main_thread:
        return False
    if held is None:
        if Py_AddPendingCall(raise_held, NULL) != 0:
            return False
        held = error
    return True
