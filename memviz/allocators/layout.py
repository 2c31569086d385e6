"""The shape and dtype of a view on a buffer."""

import math
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from memviz.model.units import whole_number

Shape = SupportsIndex | Sequence[SupportsIndex] | None


def checked_layout(
    nbytes: int, shape: Shape, dtype: DTypeLike | None
) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """A shape, with any -1 filled in, and a dtype that cover exactly `nbytes`."""
    dtype = np.dtype(np.uint8 if dtype is None else dtype)
    if dtype.hasobject or dtype.subdtype or dtype.itemsize == 0:
        raise TypeError(f"dtype must be plain data of a fixed size, not {dtype}.")
    if isinstance(shape, str | type | np.dtype):
        raise TypeError(f"shape must be a length or lengths. For a type, pass dtype={shape!r}.")
    given = (-1,) if shape is None else shape if isinstance(shape, Sequence) else (shape,)
    lengths = [whole_number("A length in shape", length, -1) for length in given]
    known = math.prod(length for length in lengths if length != -1) * dtype.itemsize
    if lengths.count(-1) == 1 and known:
        lengths[lengths.index(-1)] = nbytes // known
    if -1 in lengths or math.prod(lengths) * dtype.itemsize != nbytes:
        raise ValueError(
            f"An array of {dtype} with shape {tuple(given)} does not take exactly the buffer's "
            f"{nbytes:,} B."
        )
    return tuple(lengths), dtype
