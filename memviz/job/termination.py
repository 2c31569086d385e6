"""Finishes a job's work when SIGTERM would kill it, and then lets the signal do so.

The handler stands in for the default action. The script sees the default, and a handler of its own
takes the place of ours until it puts the default back.
"""

import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from memviz.capture import _native
from memviz.capture.background import start_with_no_signals
from memviz.capture.imports import when_imported
from memviz.capture.patches import Patches
from memviz.capture.processes import age_of, children_of
from memviz.model.traits import libraries

# The compiled module, whose functions `signal` looks up at each call.
_signal: Any = sys.modules["_signal"]

_STARTS_A_PROCESS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "os.forkpty")
_ending_threads: set[int] = set()
# How long the kernel may take to run the main thread, which is where the signal is noticed.
_DELIVERY_SECONDS = 0.1


def _hold_back_new_processes(event: str, arguments: object) -> None:
    """The job's other threads run on while memviz finishes. What they started would outlive it."""
    if event in _STARTS_A_PROCESS and threading.get_ident() not in _ending_threads:
        while _native.is_ending_by_sigterm():
            time.sleep(0.1)


def _end_late_children() -> None:
    """Signals what other threads started before they could be held back, as when one starts its
    next process because the same signal has ended the last."""
    late = []
    for thread, child in children_of(os.getpid()):
        with suppress(OSError):
            started = time.monotonic() - age_of(child)
            if thread != os.getpid() and started > _native.sigterm_time() - _DELIVERY_SECONDS:
                late.append(child)
    for child in late:
        late += [grandchild for _, grandchild in children_of(child)]
        with suppress(OSError):
            os.kill(child, signal.SIGTERM)


class Termination:
    """`finish()` gives False if it is under way on this very thread, and must be left to end."""

    def __init__(self, finish: Callable[[], bool]) -> None:
        self._finish = finish
        self._set, self._get = _signal.signal, _signal.getsignal
        self._handler = self._end  # bound once, so that `is` recognises it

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
        _native.own_sigterm()
        for library in libraries().values():
            if library.sigterm_setter is not None:
                when_imported(
                    library.module, functools.partial(self._follow, library.sigterm_setter)
                )
        if self._get(signal.SIGTERM) == _signal.SIG_DFL and not _native.has_sigterm_handler():
            with suppress(ValueError):  # only the main thread may give Python a handler
                self._set(signal.SIGTERM, self._handler)
            self._chain()

    def _follow(self, setter: str) -> None:
        """Puts our C handler back in front whenever a library installs its own."""

        def set_and_chain(original: Callable[[], None]) -> None:
            original()
            self._chain()

        module, _, name = setter.rpartition(".")
        Patches().around(sys.modules.get(module), name, set_and_chain)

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
            self._start_thread()

    def after_fork(self) -> None:
        """Until this is called, the signal kills a forked child at once."""
        _native.own_sigterm()
        if self._has_thread:
            self._start_thread()

    def _start_thread(self) -> None:
        with suppress(RuntimeError):  # Python is ending, or there is no room for a thread
            start_with_no_signals(self._wait)

    def _wait(self) -> None:
        if _native.wait_for_sigterm():
            sys.addaudithook(_hold_back_new_processes)
            if not _native.main_thread_has_begun():
                self._end()

    def _end(self, *signal_and_frame: object) -> None:
        _native.note_that_the_end_has_begun()
        _ending_threads.add(threading.get_ident())
        sys.addaudithook(_hold_back_new_processes)
        is_finished = True
        try:
            is_finished = self._finish()
        finally:
            if is_finished:
                _end_late_children()
                _native.die_by_sigterm()
