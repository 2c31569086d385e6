"""Questions for the CUDA driver that start nothing: no initialisation and no context."""

import ctypes
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

_RELAXED = 2

RELEASE_THRESHOLD, RESERVED_NOW, USED_NOW = 4, 5, 7

_library: ctypes.CDLL | None = None
_loaded_by = 0


def _driver() -> ctypes.CDLL | None:
    """The driver, if other code has loaded and started it. None in a child forked after that."""
    global _library, _loaded_by
    if _library is None:
        with suppress(OSError):
            library = ctypes.CDLL("libcuda.so.1", getattr(os, "RTLD_NOLOAD", 0))
            if library.cuDeviceGetCount(byref(c_int())) == 0:
                _library, _loaded_by = library, os.getpid()
    return _library if _loaded_by == os.getpid() else None


def device_uuids() -> list[str]:
    """In the process's own order, without NVML's "GPU-" or "MIG-". Empty until CUDA has started."""
    if (driver := _driver()) is None:
        return []
    count, handle, found = c_int(), c_int(), ctypes.create_string_buffer(16)
    get_uuid = getattr(driver, "cuDeviceGetUuid_v2", None) or driver.cuDeviceGetUuid
    driver.cuDeviceGetCount(byref(count))
    uuids = []
    for index in range(count.value):
        if driver.cuDeviceGet(byref(handle), index) or get_uuid(found, handle):
            return []
        uuids.append(str(uuid.UUID(bytes=found.raw)))
    return uuids


def has_context(index: int) -> bool:
    handle, active = c_int(), c_int()
    if (driver := _driver()) is not None and driver.cuDeviceGet(byref(handle), index) == 0:
        driver.cuDevicePrimaryCtxGetState(handle, byref(c_uint()), byref(active))
    return bool(active.value)


@contextmanager
def beside_captures() -> Iterator[None]:
    """What this thread asks of CUDA in here does not break a graph capture."""
    driver, mode = _driver(), c_int(_RELAXED)
    swapped = driver is not None and driver.cuThreadExchangeStreamCaptureMode(byref(mode)) == 0
    try:
        yield
    finally:
        if driver is not None and swapped:
            driver.cuThreadExchangeStreamCaptureMode(byref(mode))


def pool_bytes(pool: int, attribute: int) -> int | None:
    """Reads an attribute of one of the driver's stream-ordered pools."""
    if (driver := _driver()) is None:
        return None
    value = c_uint64()
    with beside_captures():
        failed = driver.cuMemPoolGetAttribute(c_void_p(pool), attribute, byref(value))
    return None if failed else value.value


def is_default_pool(pool: int, index: int) -> bool:
    handle, default = c_int(), c_void_p()
    if (driver := _driver()) is not None and driver.cuDeviceGet(byref(handle), index) == 0:
        with beside_captures():
            driver.cuDeviceGetDefaultMemPool(byref(default), handle)
    return default.value == pool
