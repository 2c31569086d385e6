"""An array and the block of memory behind it."""

from typing import NamedTuple


class Array(NamedTuple):
    """Only numbers and strings."""

    library: str
    device: str
    address: int
    block_bytes: int
    own_bytes: int
    """Less than the block's, in a view."""
    shape: tuple[int, ...]
    dtype: str
    has_graph: bool = False
