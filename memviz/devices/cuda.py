"""A CUDA GPU, through CuPy."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from memviz.core.units import whole_number
from memviz.devices.device import Device
from memviz.devices.driver import Postponed, driver_free, driver_malloc, is_capturing, load_cupy

T = TypeVar("T")

# For each GPU and not each object: these frees must outlast the pool that made them.
_postponed: defaultdict[int, Postponed] = defaultdict(Postponed)


class CudaDevice(Device):
    """The GPU that CuPy knows by this index. No call changes the current device."""

    def __init__(self, index: int = 0) -> None:
        self.index = whole_number("index", index)
        self.name = f"cuda:{self.index}"
        self._cuda = load_cupy().cuda
        try:
            count = self._cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            raise RuntimeError(
                f"{self.name} is not usable ({error}). Use memviz.HostDevice() without a GPU."
            ) from error
        if self.index >= count:
            raise ValueError(f"There is no {self.name}: CUDA sees {count} device(s).")

    def malloc(self, nbytes: int) -> int:
        self._catch_up()
        return self._call(driver_malloc, self._cuda.runtime.malloc, nbytes)

    def free(self, address: int, nbytes: int) -> None:
        _postponed[self.index].add(address, nbytes)
        self._catch_up()

    def mem_info(self) -> tuple[int, int]:
        self._catch_up()
        free, total = self._call(self._cuda.runtime.memGetInfo)
        return free, total

    def _catch_up(self) -> None:
        # cudaFree waits for the whole device, which would ruin a graph that is being captured.
        postponed = _postponed[self.index]
        if postponed and not self._is_capturing(self._current_stream()):
            postponed.run(self._free_now)

    def _free_now(self, address: int, nbytes: int) -> None:
        driver_free(lambda address: self._call(self._cuda.runtime.free, address), address)

    def _current_stream(self) -> int:
        handle: int = self._cuda.get_current_stream(self.index).ptr
        return handle

    def _is_capturing(self, handle: int) -> bool:
        return is_capturing(self._cuda, handle)

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function with this device current."""
        runtime = self._cuda.runtime
        current = runtime.getDevice()
        if current == self.index:
            return function(*arguments)
        runtime.setDevice(self.index)
        try:
            return function(*arguments)
        finally:
            runtime.setDevice(current)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CudaDevice) and other.index == self.index

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"CudaDevice({self.index})"
