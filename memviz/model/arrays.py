"""An array and the block of memory behind it."""

from typing import NamedTuple


class Array(NamedTuple):
    """It holds only numbers and strings, so it does not keep the array alive."""

    library: str
    device: str
    address: int
    block_bytes: int
    own_bytes: int
    """The array's own size. In a view it may be less than `block_bytes`."""
    shape: tuple[int, ...]
    dtype: str
    has_graph: bool = False
