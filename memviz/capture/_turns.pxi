"""Sees to it that a background thread gets the GIL when it is due.

Python forces a switch only after a thread has waited 5 ms with no release. A loop that lets go
for a microsecond every millisecond, say to print, restarts that wait each time and takes the GIL
back before the waiter wakes, so it can starve the waiter for good. When one is overdue, a helper
that needs no GIL has the main thread, and any thread that allocates, let go for a little longer.
"""

import _thread

cimport cython
from libc.stdint cimport int64_t

from memviz.ledger.interpreter cimport is_finalizing, now_ns


ctypedef int (*PendingCall)(void*) noexcept

cdef extern from "Python.h" nogil:
    ctypedef void* PyThread_type_lock
    PyThread_type_lock PyThread_allocate_lock()
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int signals)
    int Py_AddPendingCall(PendingCall function, void* argument)

cdef enum:
    GRACE_US = 100_000
    ASKING_US = 5_000
    PAUSE_US = 200

cdef PyThread_type_lock never_open = PyThread_allocate_lock()
if never_open == NULL:
    raise MemoryError
PyThread_acquire_lock_timed(never_open, 0, 0)

cdef bint asked = False, queued = False


cdef inline void sleep(int64_t microseconds) noexcept nogil:
    PyThread_acquire_lock_timed(never_open, microseconds, 0)


cdef void give_way() noexcept:
    global asked
    if asked:
        asked = False
        with nogil:
            sleep(PAUSE_US)


cdef int on_main_thread(void* unused) noexcept:
    global queued
    queued = False
    give_way()
    return 0


@cython.final
cdef class Turns:
    """For one thread, which calls `next_in()` before each sleep."""

    cdef int64_t due_us, end_us
    cdef bint wanted

    def next_in(self, double seconds):
        self.due_us = now_ns() // 1000 + <int64_t>(seconds * 1e6) + GRACE_US

    def start(self, double most_seconds=1e12):
        """It stops by itself after `most_seconds`."""
        global queued
        self.end_us = now_ns() // 1000 + <int64_t>(most_seconds * 1e6)
        self.wanted, queued = True, False  # a forked child may have lost the queue
        self.next_in(0)
        # The helper needs the GIL once, to begin, and nobody would ask for it.
        begun = _thread.allocate_lock()
        begun.acquire()
        _thread.start_new_thread(self.keep_asking, (begun,))
        begun.acquire(True, 1)

    def stop(self):
        self.wanted = False

    def keep_asking(self, begun):
        global asked, queued
        cdef int64_t late_us
        begun.release()
        with nogil:
            while self.wanted and now_ns() // 1000 < self.end_us and not is_finalizing():
                if now_ns() // 1000 >= self.due_us:
                    asked = True
                    if not queued:
                        queued = True
                        if Py_AddPendingCall(on_main_thread, NULL) != 0:
                            queued = False
                # One that stays overdue is more likely waiting for a disk or a network.
                late_us = now_ns() // 1000 - self.due_us
                sleep(max(-late_us, <int64_t>ASKING_US, min(late_us // 20, <int64_t>GRACE_US)))
