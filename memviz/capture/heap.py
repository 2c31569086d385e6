"""The C heap of the process."""

import ctypes
from contextlib import suppress


def trim_heap() -> None:
    """glibc keeps what a large piece of work has freed, and the job would be charged for it."""
    with suppress(AttributeError, OSError, TypeError):  # no other C library has this
        ctypes.CDLL(None).malloc_trim(0)
