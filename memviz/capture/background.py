"""Threads that a program does not notice.

They are not `threading`'s, so a script that joins all its threads does not hang. They take no
signal that the script's own threads block or wait for.
"""

import _thread
import atexit
import signal
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress

from memviz.capture._native import Turns
from memviz.model.faults import report_fault


def start_thread(work: Callable[[], object], turns: Turns, most_seconds: float = 1e12) -> None:
    """Starts `turns` for it too, and stops them when it ends."""

    def run() -> None:
        try:
            work()
        finally:
            turns.stop()

    before = _mask(signal.SIG_BLOCK, ())
    try:
        _mask(signal.SIG_BLOCK, _ALL_SIGNALS)
        turns.start(most_seconds)
        _thread.start_new_thread(run, ())
    except BaseException:
        turns.stop()
        raise
    finally:
        _mask(signal.SIG_SETMASK, before)


# The compiled function: in `signal`'s wrapper, a handler could raise before the mask is put back.
_mask = sys.modules["_signal"].pthread_sigmask
_ALL_SIGNALS = frozenset(map(int, signal.valid_signals()))


class Repeater:
    """Calls `work` every so many seconds until it is stopped. A forked child has no such thread."""

    def __init__(self, seconds: float, work: Callable[[], object], doing: str) -> None:
        self._seconds, self._work, self._doing = seconds, work, doing
        self._asleep, self._turns, self._stopped = threading.Lock(), Turns(), False

    def start(self) -> None:
        """The first call comes at once."""
        _repeaters.add(self)
        start_thread(self._repeat, self._turns)

    def wake(self) -> None:
        with suppress(RuntimeError):
            self._asleep.release()

    def stop(self) -> None:
        """Does not wait for a call that is under way."""
        self._stopped = True
        self._turns.stop()
        self.wake()

    def _repeat(self) -> None:
        while True:
            self._turns.next_in(self._seconds)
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
