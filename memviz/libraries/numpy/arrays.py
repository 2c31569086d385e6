"""The block of memory behind one of its arrays."""

import sys
from typing import Any

from memviz.model.arrays import Array, ArrayReader
from memviz.model.traits import array_readers


def _describe(array: Any) -> Array | None:
    ndarray = sys.modules["numpy"].ndarray
    array = owner = ndarray.view(array, ndarray) if type(array) is not ndarray else array
    while (base := _under(owner.base)) is not None and isinstance(base, ndarray):
        owner = base
    shape, dtype = array.shape, str(array.dtype)
    describe_base = None if base is None else array_readers().get(type(base))
    block = describe_base(base) if describe_base else None
    if block is not None and block.device == "host":  # as for a tensor's numpy()
        return block._replace(own_bytes=array.nbytes, shape=shape, dtype=dtype)
    if type(base).__name__ == "mmap":
        return None
    address = owner.__array_interface__["data"][0]
    return Array("numpy", "host", address, owner.nbytes, array.nbytes, shape, dtype)


def _under(base: Any) -> Any:
    """Stride tricks and `frombuffer` put an object of their own between a view and its base."""
    if type(base) is memoryview:
        return base.obj
    return base.base if type(base).__name__ == "DummyArray" else base


READER = ArrayReader("numpy", "ndarray", _describe)
