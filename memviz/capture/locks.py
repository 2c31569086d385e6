"""Locks that a forked child finds open, since the thread that held them is not there."""

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()

NO_FORK = threading.RLock()
"""For a background thread to hold while it imports, or a child could wait for that for ever."""


def fork_safe_lock() -> "threading.RLock":
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _open_all() -> None:
    for lock in _locks:
        if not lock._is_owned():
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_open_all)
os.register_at_fork(
    before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release
)
