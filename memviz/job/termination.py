"""Finishes a job's work when SIGTERM would kill it, and then lets the signal do so.

The handler stands in for the default action. The script sees the default, and a handler of its own
takes the place of ours until it puts the default back.
"""

import functools
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memviz.capture import _native
from memviz.capture.background import start_with_no_signals

# The compiled module, whose functions `signal` looks up at each call.
_signal: Any = sys.modules["_signal"]


class Termination:
    """`finish()` gives False if it is under way on this very thread, and must be left to end."""

    def __init__(self, finish: Callable[[], bool]) -> None:
        self._finish = finish
        self._set, self._get = _signal.signal, _signal.getsignal
        self._handler = self._end  # one object, to know it by

        @functools.wraps(self._set)
        def set_handler(number: int, handler: object, /) -> object:
            if number == signal.SIGTERM and type(handler) is int and handler == _signal.SIG_DFL:
                return self._as_seen(self._take_over())
            return self._as_seen(self._set(number, handler))

        @functools.wraps(self._get)
        def get_handler(number: int, /) -> object:
            return self._as_seen(self._get(number))

        _signal.signal, _signal.getsignal = set_handler, get_handler
        self._has_thread = False
        if self._get(signal.SIGTERM) == _signal.SIG_DFL and not _native.has_sigterm_handler():
            with suppress(ValueError):  # only the main thread may give Python a handler
                self._set(signal.SIGTERM, self._handler)
            self._chain()

    def _as_seen(self, handler: object) -> object:
        return _signal.SIG_DFL if handler is self._handler else handler

    def _take_over(self) -> object:
        before = self._set(signal.SIGTERM, self._handler)
        self._chain()
        return before

    def _chain(self) -> None:
        _native.chain_sigterm()
        if not self._has_thread:
            self._has_thread = True
            self.start_thread()

    def start_thread(self) -> None:
        """A forked child needs a new one."""
        if self._has_thread:
            with suppress(RuntimeError):  # Python is ending, or there is no room for a thread
                start_with_no_signals(lambda: self._end() if _native.wait_for_sigterm() else None)

    def _end(self, *signal_and_frame: object) -> None:
        _native.note_that_the_end_has_begun()
        is_finished = True
        try:
            is_finished = self._finish()
        finally:
            if is_finished:
                _native.die_by_sigterm()
