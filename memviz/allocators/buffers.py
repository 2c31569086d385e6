"""Checks on memory that a caller lends to us."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def borrow_bytes(buffer: Any, *, writable: bool) -> NDArray[np.uint8]:
    """A flat view of a contiguous host buffer, which keeps it alive and in place."""
    if isinstance(buffer, np.ndarray):
        if buffer.dtype.hasobject:
            raise TypeError("buffer must hold plain data, not Python objects.")
        contiguous = buffer.flags.c_contiguous
        if contiguous:
            buffer = np.asarray(buffer).reshape(-1).view(np.uint8)
    else:
        try:
            contiguous = memoryview(buffer).c_contiguous
        except TypeError:
            raise TypeError(
                "buffer must be host memory, such as a NumPy array or a bytearray, not "
                f"{'None' if buffer is None else type(buffer).__name__}."
            ) from None
    if not contiguous:
        raise ValueError("buffer must be C-contiguous. numpy.ascontiguousarray makes such a copy.")
    view = np.frombuffer(buffer, np.uint8)
    if writable and not view.flags.writeable:
        raise ValueError("buffer is read-only, and must be writable.")
    return view
