"""How a synced buffer's device copy is viewed, zeroed and copied, on each kind of device."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.allocators._native import Lease, handle_of
from memviz.allocators.buffers import borrow_bytes
from memviz.devices.cuda import CudaDevice, load_cupy

Bytes = NDArray[np.uint8]


def host_bytes(lease: Lease) -> Bytes:
    return np.frombuffer(lease, np.uint8)  # type: ignore[call-overload,no-any-return]


def host_view(flat: Bytes, shape: tuple[int, ...], dtype: np.dtype[Any], writable: bool) -> Any:
    view = flat.view(dtype).reshape(shape)
    view.flags.writeable = writable
    return view


def _time_ns(function: Callable[..., object], *arguments: object) -> int:
    start = time.perf_counter_ns()
    function(*arguments)
    return time.perf_counter_ns() - start


class HostTransfers:
    """The device copy is a second NumPy array. Copies return the nanoseconds they took."""

    wrap = staticmethod(host_bytes)
    view = staticmethod(host_view)

    def borrow(self, buffer: object) -> Bytes:
        return borrow_bytes(buffer, writable=True)

    def check_ready(self) -> None:
        """Nothing stands in the way of a copy on the host."""

    def zero(self, on_device: Bytes) -> None:
        on_device.fill(0)

    def to_device(self, on_device: Bytes, on_host: Bytes) -> int:
        return _time_ns(np.copyto, on_device, on_host)

    def to_host(self, on_device: Bytes, on_host: Bytes) -> int:
        return _time_ns(np.copyto, on_host, on_device)


class CudaTransfers:
    """A blocking copy first waits for the whole device, since any stream may be using the
    buffer. That wait is not part of the time it returns."""

    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._cupy = load_cupy()
        self._runtime = self._cupy.cuda.runtime

    def wrap(self, lease: Lease) -> Any:
        cuda = self._cupy.cuda
        memory = cuda.UnownedMemory(lease.address, lease.nbytes, lease, self._device.index)
        return self._cupy.ndarray((lease.nbytes,), np.uint8, cuda.MemoryPointer(memory, 0))

    def view(self, flat: Any, shape: tuple[int, ...], dtype: np.dtype[Any], writable: bool) -> Any:
        return self._cupy.ndarray(shape, dtype, flat.data)  # CuPy has no read-only arrays

    def borrow(self, buffer: Any) -> Any:
        if not isinstance(buffer, self._cupy.ndarray):
            interface = getattr(buffer, "__cuda_array_interface__", None)
            if interface is None:
                kind = "None" if buffer is None else type(buffer).__name__
                raise TypeError(f"buffer must be GPU memory, such as a CuPy array, not {kind}.")
            if interface["data"][1]:
                raise ValueError("buffer is read-only, and must be writable.")
            buffer = self._device._call(self._cupy.asarray, buffer)
        if not buffer.flags.c_contiguous:
            raise ValueError("buffer must be C-contiguous.")
        if buffer.device.id != self._device.index:
            raise ValueError(f"buffer is on cuda:{buffer.device.id}, not {self._device.name}.")
        return self._cupy.ndarray((buffer.nbytes,), np.uint8, buffer.data)

    def check_ready(self) -> None:
        if self._device._is_capturing(self._device._current_stream()):
            raise RuntimeError(
                "A SyncedMemory can't copy or zero its data while a CUDA graph is being "
                "captured. Call gpu_data() before the capture begins."
            )

    def zero(self, on_device: Any) -> None:
        self._blocking(self._runtime.memsetAsync, on_device.data.ptr, 0, on_device.nbytes)

    def to_device(self, on_device: Any, on_host: Bytes) -> int:
        copy = (on_device.data.ptr, on_host.ctypes.data, on_host.nbytes)
        return self._blocking(self._runtime.memcpyAsync, *copy, self._runtime.memcpyHostToDevice)

    def to_host(self, on_device: Any, on_host: Bytes) -> int:
        copy = (on_host.ctypes.data, on_device.data.ptr, on_host.nbytes)
        return self._blocking(self._runtime.memcpyAsync, *copy, self._runtime.memcpyDeviceToHost)

    def _blocking(self, enqueue: Callable[..., object], *arguments: int) -> int:
        stream = self._device._current_stream()

        def run() -> None:
            enqueue(*arguments, stream)
            self._runtime.streamSynchronize(stream)

        self._device._call(self._runtime.deviceSynchronize)
        return self._device._call(_time_ns, run)

    def push(self, on_device: Any, on_host: Bytes, stream: object) -> "Push":
        return self._device._call(Push, self._device, on_device, on_host, stream)


class Push:
    """A copy to the GPU that has been queued, after the work now on the current stream."""

    def __init__(self, device: CudaDevice, on_device: Any, on_host: Bytes, stream: object) -> None:
        cuda = load_cupy().cuda
        current = device._current_stream()
        self.stream = current if stream is None else handle_of(stream)
        if device._is_capturing(self.stream):
            raise RuntimeError("async_gpu_push() can't use a stream that is being captured.")
        self._device, self._cuda = device, cuda
        self._start, self._end, earlier_work = cuda.Event(), cuda.Event(), cuda.Event()
        runtime = cuda.runtime
        runtime.eventRecord(earlier_work.ptr, current)
        runtime.streamWaitEvent(self.stream, earlier_work.ptr)
        runtime.eventRecord(self._start.ptr, self.stream)
        copy = (on_device.data.ptr, on_host.ctypes.data, on_host.nbytes)
        runtime.memcpyAsync(*copy, runtime.memcpyHostToDevice, self.stream)
        runtime.eventRecord(self._end.ptr, self.stream)

    def order_current_stream(self) -> bool:
        """Makes the current stream wait for the copy. False if `wait` should be called instead."""
        current = self._device._current_stream()
        if self._device._is_capturing(current) or self._end.done:
            return False
        self._device._call(self._cuda.runtime.streamWaitEvent, current, self._end.ptr)
        return True

    def wait(self) -> int:
        """The nanoseconds that the copy took."""
        self._end.synchronize()
        return round(float(self._cuda.get_elapsed_time(self._start, self._end)) * 1e6)
