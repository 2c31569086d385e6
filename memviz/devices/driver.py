"""The rules for calling CUDA's allocation functions, for device and pinned memory alike."""

import importlib
from collections import deque
from collections.abc import Callable
from types import ModuleType

from memviz.core.errors import OutOfMemoryError

_OUT_OF_MEMORY = 2
_SHUTTING_DOWN = 4


def load_cupy() -> ModuleType:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise RuntimeError(
            f"CUDA needs CuPy, which could not be imported ({error}). Install cupy-cuda12x or "
            "cupy-cuda13x, or use memviz.HostDevice()."
        ) from error


def driver_malloc(malloc: Callable[..., int], nbytes: int, *flags: int) -> int:
    try:
        return malloc(nbytes, *flags)
    except RuntimeError as error:
        if getattr(error, "status", None) != _OUT_OF_MEMORY:
            raise
    raise OutOfMemoryError("the CUDA driver is out of memory")


def driver_free(free: Callable[[int], object], address: int) -> None:
    try:
        free(address)
    except RuntimeError as error:
        if getattr(error, "status", None) != _SHUTTING_DOWN:
            raise


def is_capturing(cuda: ModuleType, handle: int) -> bool:
    if handle in (0, 1):  # the legacy default stream can't be captured
        return False
    try:
        return bool(cuda.runtime.streamIsCapturing(handle))
    except RuntimeError as error:
        if getattr(error, "status", _SHUTTING_DOWN) != _SHUTTING_DOWN:
            raise
        # With no status, CuPy is saying that the capture has failed but not yet ended.
        return not hasattr(error, "status")


class Postponed:
    """Frees that came from a finaliser at a moment when the driver must not be called."""

    def __init__(self) -> None:
        self._frees: deque[tuple[int, int]] = deque()

    def __bool__(self) -> bool:
        return bool(self._frees)

    def add(self, address: int, nbytes: int) -> None:
        self._frees.append((address, nbytes))

    def run(self, free: Callable[[int, int], None]) -> None:
        while True:
            try:
                address, nbytes = self._frees.popleft()
            except IndexError:
                return
            free(address, nbytes)
