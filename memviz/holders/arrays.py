"""The block of memory behind a library's array. No library is imported for it."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from memviz.model.arrays import Array
from memviz.model.traits import libraries

_BUILT_IN = ("cupy", "pytorch", "numpy")


def libraries_searched() -> list[str]:
    return [name for name, each in libraries().items() if name in _BUILT_IN or each.array_reader()]


def readers() -> dict[type, Callable[[Any], Array | None]]:
    """The function that describes an array, for each array type that has been imported."""
    found = {
        getattr(sys.modules.get("numpy"), "ndarray", None): _of_numpy,
        getattr(sys.modules.get("cupy"), "ndarray", None): _of_cupy,
        getattr(sys.modules.get("torch"), "Tensor", None): _of_torch,
    }
    found.update(filter(None, (library.array_reader() for library in libraries().values())))
    return {kind: read for kind, read in found.items() if isinstance(kind, type)}


def _of_numpy(array: Any) -> Array | None:
    ndarray = sys.modules["numpy"].ndarray
    array = owner = ndarray.view(array, ndarray) if type(array) is not ndarray else array
    while (base := _under(owner.base)) is not None and isinstance(base, ndarray):
        owner = base
    shape, dtype = array.shape, str(array.dtype)
    if type(base).__name__ == "Tensor" and (block := _of_torch(base)) is not None:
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


def _of_cupy(array: Any) -> Array | None:
    memory = array.data.mem
    device = f"cuda:{memory.device_id}"
    return Array(
        "cupy", device, memory.ptr, memory.size, array.nbytes, array.shape, str(array.dtype)
    )


def _of_torch(tensor: Any) -> Array | None:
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


def gradient_of(array: Any) -> Any:
    """A tensor's `.grad`, which the garbage collector does not see. Only the main thread reads it,
    since PyTorch drops gradients without the GIL, and a read from another thread could crash."""
    torch = sys.modules.get("torch")
    is_main = threading.get_ident() == threading.main_thread().ident
    if not (torch and is_main and issubclass(type(array), torch.Tensor)):
        return None
    with torch._C.DisableTorchFunction():
        return array.grad if array.is_leaf else None
