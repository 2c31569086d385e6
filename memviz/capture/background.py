"""Threads that a program does not notice.

They are not `threading`'s, so a script that joins all its threads does not hang. They take no
signal that the script's own threads block or wait for.
"""

import _thread
import atexit
import os
import signal
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from memviz.capture._native import request_gil_when_due, set_due
from memviz.capture.locks import fork_safe_lock
from memviz.model.faults import report_fault

GRACE_SECONDS = 0.1


def start_thread(work: Callable[[], object], deadline: "Deadline") -> None:
    """The thread is due at once, until it sets its `deadline` or ends."""

    def run() -> None:
        try:
            work()
        finally:
            deadline.clear()

    try:
        deadline.set(0)
        start_with_no_signals(run)
    except BaseException:
        deadline.clear()
        raise


def start_with_no_signals(work: Callable[[], object]) -> None:
    before = _mask(signal.SIG_BLOCK, ())
    try:
        _mask(signal.SIG_BLOCK, _ALL_SIGNALS)
        _thread.start_new_thread(work, ())
    finally:
        _mask(signal.SIG_SETMASK, before)


# The compiled function: in `signal`'s wrapper, a handler could raise before the mask is put back.
_mask = sys.modules["_signal"].pthread_sigmask
_ALL_SIGNALS = frozenset(map(int, signal.valid_signals()))


class Deadline:
    """When a background thread should next have finished a turn. If it has not, the job is made to
    share the GIL with it."""

    def set(self, seconds: float) -> None:
        _change(self, time.monotonic() + seconds + GRACE_SECONDS)

    def clear(self) -> None:
        _change(self, None)


_deadlines: dict[Deadline, float] = {}
_deadlines_lock = fork_safe_lock()
_has_helper = False


def _change(deadline: Deadline, due: float | None) -> None:
    global _has_helper
    with _deadlines_lock:
        if due is None:
            _deadlines.pop(deadline, None)
        else:
            _deadlines[deadline] = due
        set_due(min(_deadlines.values(), default=None))
        if _deadlines and not _has_helper:
            # The helper needs the GIL once, to begin, and nobody would ask for it.
            (begun := threading.Lock()).acquire()
            start_with_no_signals(lambda: _help(begun))
            _has_helper = True
            begun.acquire(timeout=1)


def _help(begun: threading.Lock) -> None:
    global _has_helper
    while True:
        request_gil_when_due(begun)
        with _deadlines_lock:
            if not (_has_helper := bool(_deadlines)):
                return
        begun.acquire(blocking=False)


def _forget_the_parents() -> None:
    global _has_helper
    _deadlines.clear()
    _has_helper = False


os.register_at_fork(after_in_child=_forget_the_parents)


class Repeater:
    """Calls `work` every so many seconds until it is stopped. A forked child has no such thread."""

    def __init__(self, seconds: float, work: Callable[[], object], doing: str) -> None:
        self._seconds, self._work, self._doing = seconds, work, doing
        self._asleep, self._deadline, self._stopped = threading.Lock(), Deadline(), False

    def start(self) -> None:
        """The first call comes at once."""
        _repeaters.add(self)
        start_thread(self._repeat, self._deadline)

    def wake(self) -> None:
        with suppress(RuntimeError):
            self._asleep.release()

    def stop(self) -> None:
        """Does not wait for a call that is under way."""
        self._stopped = True
        self.wake()

    def _repeat(self) -> None:
        while True:
            self._deadline.set(self._seconds)
            self._asleep.acquire(timeout=self._seconds)
            if self._stopped:
                return
            try:
                self._work()
            except Exception as error:
                report_fault(self._doing, error)


_repeaters: "weakref.WeakSet[Repeater]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """So that none calls into a library that is being torn down."""
    for repeater in list(_repeaters):
        repeater.stop()
