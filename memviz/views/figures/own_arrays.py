"""Keeps matplotlib's arrays out of a NumPy watch, and out of an installed pool."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def own_arrays() -> Iterator[None]:
    handler, thread = sys.modules.get("memviz.hooks._numpy_handler"), threading.get_ident()
    if handler is None or thread in handler.unwatched_threads:
        yield
        return
    handler.unwatched_threads.add(thread)
    try:
        yield
    finally:
        handler.unwatched_threads.discard(thread)
