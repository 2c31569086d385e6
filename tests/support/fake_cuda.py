"""A CUDA driver with two devices made of host memory, under the real CuPy.

CuPy's compiled modules reach the driver through capsules that they read on import, so `install`
must come first. Its pool, streams and arrays then work. Kernels don't.
"""

import ctypes
import itertools
import mmap
import threading
from ctypes import c_char_p, c_int, c_size_t, c_ssize_t, c_uint, c_void_p, py_object

DEVICES = 2
CAPACITY = 2**32


class Driver:
    """Hands out the lowest address that fits, so released addresses come straight back."""

    def __init__(self):
        self._region = mmap.mmap(-1, DEVICES * CAPACITY, flags=mmap.MAP_PRIVATE | 0x4000)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._region))
        self._thread = threading.local()
        self._lock = threading.RLock()
        self._streams = itertools.count(0x10000, 0x100)
        self.live = {}
        self.capturing = set()
        self.callers = set()

    def get_device(self):
        self.callers.add(threading.current_thread().name)
        return getattr(self._thread, "device", 0)

    def set_device(self, index):
        self._thread.device = index

    def on_current_device(self):
        start = self._base + self.get_device() * CAPACITY
        return start, sorted(r for r in self.live.copy().items() if 0 <= r[0] - start < CAPACITY)

    def malloc(self, nbytes):
        with self._lock:
            start, taken = self.on_current_device()
            address = start
            for other, size in taken:
                if address + nbytes <= other:
                    break
                address = other + size
            if address + nbytes > start + CAPACITY:
                raise DriverError(2)
            self.live[address] = nbytes + -nbytes % 512
            return address

    def free(self, address):
        del self.live[address]

    def mem_info(self):
        return CAPACITY - sum(size for _, size in self.on_current_device()[1]), CAPACITY

    def new_stream(self):
        return next(self._streams)


class DriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


def _immortal(thing):
    """CuPy calls the driver until the interpreter's very end."""
    ctypes.pythonapi.Py_IncRef(py_object(thing))
    return thing


def install():
    from cupy_backends.cuda.api import runtime

    driver = _immortal(Driver())
    get_name, new_capsule = ctypes.pythonapi.PyCapsule_GetName, ctypes.pythonapi.PyCapsule_New
    get_name.restype, get_name.argtypes = c_char_p, [py_object]
    new_capsule.restype, new_capsule.argtypes = py_object, [c_void_p, c_char_p, c_void_p]
    stream = driver.new_stream
    for name, function, result, *arguments in [
        ("getDevice", driver.get_device, c_int),
        ("getDeviceCount", lambda: DEVICES, c_int),
        ("setDevice", driver.set_device, py_object, c_int),
        ("malloc", driver.malloc, c_ssize_t, c_size_t),
        ("free", driver.free, py_object, c_ssize_t),
        ("hostAlloc", lambda nbytes, flags: driver.malloc(nbytes), c_ssize_t, c_size_t, c_uint),
        ("freeHost", driver.free, py_object, c_ssize_t),
        ("streamCreate", stream, c_ssize_t),
        ("streamCreateWithFlags", lambda flags: stream(), c_ssize_t, c_uint),
        ("streamCreateWithPriority", lambda flags, priority: stream(), c_ssize_t, c_uint, c_int),
        ("streamDestroy", lambda handle: None, py_object, c_ssize_t),
    ]:
        if name in runtime.__pyx_capi__:
            callback = _immortal(ctypes.PYFUNCTYPE(result, *arguments)(function))
            signature = _immortal(get_name(runtime.__pyx_capi__[name]))
            runtime.__pyx_capi__[name] = new_capsule(
                ctypes.cast(callback, c_void_p), signature, None
            )
    return driver


def patch_python_api(driver, monkeypatch):
    """Also answers `cupy.cuda.runtime`, so that memviz finds CUDA usable."""
    import cupy

    for name, function in {
        "getDevice": driver.get_device,
        "getDeviceCount": lambda: DEVICES,
        "setDevice": driver.set_device,
        "malloc": driver.malloc,
        "free": driver.free,
        "hostAlloc": lambda nbytes, flags: driver.malloc(nbytes),
        "freeHost": driver.free,
        "memGetInfo": driver.mem_info,
        "streamIsCapturing": driver.capturing.__contains__,
    }.items():
        monkeypatch.setattr(cupy.cuda.runtime, name, function)
