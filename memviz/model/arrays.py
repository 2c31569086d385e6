"""An array and the block of memory behind it."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple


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


Describe = Callable[[Any], Array | None]


class ArrayReader(NamedTuple):
    module: str
    class_name: str
    describe: Describe

    def find_class(self) -> type | None:
        """None until the library has been imported."""
        kind = getattr(sys.modules.get(self.module), self.class_name, None)
        return kind if isinstance(kind, type) else None
