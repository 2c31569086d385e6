"""The block of memory behind one of its arrays."""

import sys
from typing import Any

from memviz.model.arrays import Array, ArrayReader


def _describe(tensor: Any) -> Array | None:
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction():
        if tensor.layout != torch.strided or tensor.device.type not in ("cpu", "cuda"):
            return None
        storage = tensor.untyped_storage()
        if type(tensor).__name__ == "FakeTensor" or storage.device.type == "meta":
            return None
        return Array(
            "pytorch",
            "host" if tensor.device.type == "cpu" else str(tensor.device),
            storage.data_ptr(),
            storage.nbytes(),
            tensor.numel() * tensor.element_size(),
            tuple(tensor.shape),
            str(tensor.dtype).removeprefix("torch."),
            tensor.grad_fn is not None,
        )


READER = ArrayReader("torch", "Tensor", _describe)
