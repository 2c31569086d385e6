"""Gets the GIL to a background thread that is overdue.

Python forces a switch only after a thread has waited a whole switch interval with no release. A
loop that lets go for a microsecond every millisecond, say to print, restarts that wait each time
and takes the GIL back before the waiter wakes. So the main thread is asked to pause between two
bytecodes, and any thread that allocates shortens the interval meanwhile. No thread
gives up the GIL inside an allocator.
"""

import atexit
import os
import sys

from libc.stdint cimport INT64_MAX, int64_t
from posix.unistd cimport usleep

from memviz.ledger.interpreter cimport now_ns


cdef extern from * nogil:
    bint exchange "__sync_lock_test_and_set"(bint* flag, bint value)
    void clear "__sync_lock_release"(bint* flag)

cdef enum:
    SHORT_INTERVAL_US = 50
    PAUSE_US = 200
    SHORT_FOR_US = 2_000
    LEAST_SLEEP_US = 3_000
    MOST_SLEEP_US = 100_000
    # A thread that stays overdue for longer is more likely waiting for a disk or a network.
    BUSY_FOR_US = 2_000_000

cdef int64_t due_us = INT64_MAX
cdef bint wants_short = False, is_short = False, is_pending = False
# Held while a call is made pending, and for good once Python is ending.
cdef bint is_locked = False
cdef double usual_interval = 0
cdef object get_interval = sys.getswitchinterval, set_interval = sys.setswitchinterval


cdef void adjust_interval() noexcept:
    """Python cuts an interval down to whole microseconds, so each gets half of one more."""
    global is_short, usual_interval
    if wants_short == is_short:
        return
    is_short = not is_short
    if is_short:
        usual_interval = get_interval()
        set_interval((SHORT_INTERVAL_US + 0.5) / 1e6)
    elif round(get_interval() * 1e6) == SHORT_INTERVAL_US:  # unless the program has set its own
        set_interval(usual_interval + 0.5 / 1e6)


cdef int on_main_thread(void* unused) noexcept:
    global is_pending
    is_pending = False
    adjust_interval()
    if is_short:
        with nogil:
            usleep(PAUSE_US)
    return 0


cdef void ask(bint for_short) noexcept nogil:
    global wants_short, is_pending
    wants_short = for_short
    if not is_pending and not exchange(&is_locked, True):
        is_pending = True
        if Py_AddPendingCall(on_main_thread, NULL) != 0:
            is_pending = False
        clear(&is_locked)


cdef list main_threads_work = []


cdef int do_main_threads_work(void* unused) noexcept:
    try:
        while main_threads_work:
            try:
                main_threads_work.pop()()
            except Exception as error:
                raise_if_from_a_signal(error)
                report_fault("working on the main thread", error)
    except BaseException as error:
        raise_later(error)
    return 0


def call_on_main_thread(work):
    """It is called between two of that thread's bytecodes, if it runs any more."""
    main_threads_work.append(work)
    Py_AddPendingCall(do_main_threads_work, NULL)


def set_due(seconds):
    """Takes the `time.monotonic()` at which the next thread is overdue, or None."""
    global due_us
    due_us = INT64_MAX if seconds is None else <int64_t>(seconds * 1e6)
    adjust_interval()


def request_gil_when_due(begun):
    """Runs with no GIL, until no thread is due at any time."""
    global wants_short
    cdef int64_t late_us, sleep_us
    begun.release()
    with nogil:
        while due_us != INT64_MAX:
            late_us = now_ns() // 1000 - due_us
            if late_us >= 0:
                ask(True)
                usleep(SHORT_FOR_US)
            if 0 <= late_us < BUSY_FOR_US:
                continue
            if wants_short:
                ask(False)
            sleep_us = max(-late_us, late_us // 20, <int64_t>LEAST_SLEEP_US)
            usleep(min(sleep_us, <int64_t>MOST_SLEEP_US))
        wants_short = False
    adjust_interval()


@atexit.register
def _ask_no_more():
    while exchange(&is_locked, True):
        usleep(100)


def _after_fork():
    global is_locked, is_pending, wants_short
    is_locked = is_pending = wants_short = False
    adjust_interval()


os.register_at_fork(after_in_child=_after_fork)
