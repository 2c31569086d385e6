"""Tells the watches of out-of-memory errors, once the allocator's call has returned."""

from cpython.pythread cimport PyThread_get_thread_ident

from memviz.ledger._native cimport raise_later

from memviz.ledger._native import new_failures
from memviz.model.faults import raise_if_from_a_signal, report_fault


ctypedef int (*PendingCall)(void*) noexcept

cdef extern from "Python.h" nogil:
    int Py_AddPendingCall(PendingCall function, void* argument)

# Each is called with the pool's number, the time, the bytes requested and the stack.
failure_listeners = []
cdef set telling_threads = set()
# Of NumPy's malloc, which may ask one of memviz's own allocators.
cdef Py_ssize_t callbacks_under_way = 0


cpdef void tell_failures() noexcept:
    if not new_failures or PyThread_get_thread_ident() in telling_threads:
        return
    if callbacks_under_way:
        tell_failures_soon()
    else:
        tell_now()


cdef void tell_failures_soon() noexcept:
    """Has the main thread tell, in its next Python code. Any reading before that tells too."""
    Py_AddPendingCall(on_pending_failures, NULL)


cdef int on_pending_failures(void* unused) noexcept:
    if PyThread_get_thread_ident() not in telling_threads:
        tell_now()
    return 0


cdef void tell_now() noexcept:
    telling_threads.add(PyThread_get_thread_ident())
    try:
        while new_failures:
            failure = new_failures.popleft()
            for listener in failure_listeners.copy():
                try:
                    listener(*failure)
                except Exception as error:
                    raise_if_from_a_signal(error)
                    report_fault("reporting an out-of-memory error", error)
    except BaseException as error:
        raise_later(error)
    finally:
        telling_threads.discard(PyThread_get_thread_ident())
