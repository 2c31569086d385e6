"""Keeps the arrays of memviz's own figures out of a NumPy watch, and out of an installed pool."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

unwatched_threads: set[int] = set()


@contextmanager
def own_arrays() -> Iterator[None]:
    """It also holds if NumPy is first imported inside it."""
    thread = threading.get_ident()
    if thread in unwatched_threads:
        yield
        return
    unwatched_threads.add(thread)
    try:
        yield
    finally:
        unwatched_threads.discard(thread)
