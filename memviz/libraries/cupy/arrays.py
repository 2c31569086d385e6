"""The block of memory behind one of its arrays."""

from typing import Any

from memviz.model.arrays import Array, ArrayReader


def _describe(array: Any) -> Array | None:
    memory = array.data.mem
    device = f"cuda:{memory.device_id}"
    return Array(
        "cupy", device, memory.ptr, memory.size, array.nbytes, array.shape, str(array.dtype)
    )


READER = ArrayReader("cupy", "ndarray", _describe)
