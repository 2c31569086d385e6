"""Which device is meant when none is given."""

import functools
import importlib.util
import os
import sys

from memviz.devices.cuda import CudaDevice, load_cupy
from memviz.devices.device import Device
from memviz.devices.host import HostDevice

# NVIDIA's driver, WSL's, and Jetson's.
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvgpu")


def can_import(module: str) -> bool:
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def gpu_is_present() -> bool:
    """Judged without starting CUDA, which would make forking unsafe."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1"):
        return False
    return any(map(os.path.exists, _DRIVER_FILES))


def cuda_is_usable() -> bool:
    if "cupy" not in sys.modules and not (gpu_is_present() and can_import("cupy")):
        return False
    try:
        return bool(load_cupy().cuda.runtime.getDeviceCount())
    except RuntimeError:
        return False


@functools.cache
def default_host() -> HostDevice:
    return HostDevice()


def default_device() -> Device:
    """The current GPU if CuPy can use one, else the host."""
    if cuda_is_usable():
        return CudaDevice(load_cupy().cuda.runtime.getDevice())
    return default_host()


def checked_host(device: object) -> HostDevice:
    if device is None:
        return default_host()
    if not isinstance(device, HostDevice):
        raise TypeError(f"This is host memory, so device must be a HostDevice, not {device!r}.")
    return device
