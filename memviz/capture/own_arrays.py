"""Keeps the arrays of memviz's own figures out of a NumPy watch, and out of an installed pool."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

unwatched_threads: set[int] = set()


def own_arrays() -> AbstractContextManager[None]:
    """It also holds if NumPy is first imported inside it."""
    return _on_this_thread(is_own=True)


def watched_arrays() -> AbstractContextManager[None]:
    """For the user's code, where memviz calls that from inside `own_arrays()`."""
    return _on_this_thread(is_own=False)


@contextmanager
def _on_this_thread(*, is_own: bool) -> Iterator[None]:
    thread = threading.get_ident()
    was_own = thread in unwatched_threads
    _set(thread, is_own)
    try:
        yield
    finally:
        _set(thread, was_own)


def _set(thread: int, is_own: bool) -> None:
    if is_own:
        unwatched_threads.add(thread)
    else:
        unwatched_threads.discard(thread)
