"""A CUDA GPU, through CuPy."""

import importlib
from types import ModuleType

from memviz.devices._native import GpuMemory
from memviz.devices.device import Device
from memviz.model.units import whole_number


def load_cupy() -> ModuleType:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise RuntimeError(
            f"CUDA needs CuPy, which could not be imported ({error}). Install cupy-cuda12x or "
            "cupy-cuda13x, or use memviz.HostDevice()."
        ) from error


class CudaDevice(GpuMemory, Device):
    """The GPU that CuPy knows by this index. No call changes the current device."""

    def __init__(self, index: int = 0) -> None:
        index, cuda = whole_number("index", index), load_cupy().cuda
        self.name = f"cuda:{index}"
        try:
            count = cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise RuntimeError(
                f"{self.name} is not usable ({error}). Use memviz.HostDevice() without a GPU."
            ) from error
        if index >= count:
            raise ValueError(f"There is no {self.name}: CUDA sees {count} device(s).")
        super().__init__(cuda, index)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CudaDevice) and other.index == self.index

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"CudaDevice({self.index})"
