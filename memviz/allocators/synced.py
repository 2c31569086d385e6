"""One buffer with a host copy and a device copy. After Caffe's SyncedMemory."""

import sys
from typing import Any, NoReturn

from numpy.typing import DTypeLike, NDArray

from memviz.allocators._native import Lease, handle_of
from memviz.allocators.allocator import Allocator
from memviz.allocators.buffers import borrow_bytes
from memviz.allocators.layout import Shape, checked_layout
from memviz.allocators.synced_homes import device_home, host_home
from memviz.allocators.transfers import CudaTransfers, HostTransfers, Push, host_bytes, host_view
from memviz.allocators.writes import WriteChecker
from memviz.capture._native import current_stack
from memviz.capture.locks import fork_safe_lock
from memviz.capture.recorder import RECORDER
from memviz.devices.cuda import CudaDevice
from memviz.devices.default import default_device
from memviz.devices.device import Device
from memviz.devices.simulated import check_has_memory
from memviz.model.events import Call, Head
from memviz.model.names import checked_name
from memviz.model.units import MOST_BYTES, format_bytes, whole_number


class SyncedMemory:
    """Allocates each copy on first use, and copies only when the side asked for is stale.

    The accessors return arrays over the memory itself, of bytes unless given a `shape` or a
    `dtype`. Ask again after using the other side: an older array does not move the head.

    >>> weights = SyncedMemory(16, name="weights")
    >>> weights.mutable_cpu_data(dtype="float32")[:] = 2
    >>> float(weights.gpu_data(dtype="float32").sum()), weights.head.name
    (8.0, 'SYNCED')
    """

    def __init__(
        self,
        nbytes: int,
        *,
        name: str | None = None,
        device: Device | None = None,
        host_allocator: Allocator | None = None,
        device_allocator: Allocator | None = None,
    ) -> None:
        self._nbytes = whole_number("nbytes", nbytes, 0, MOST_BYTES)
        self._device = _checked_device(device, host_allocator, device_allocator)
        for where in (self._device, host_allocator.device if host_allocator else self._device):
            check_has_memory(where, "hold synced memory")
        self._host_allocator = host_home(self._device) if host_allocator is None else host_allocator
        self._device_allocator = (
            device_home(self._device) if device_allocator is None else device_allocator
        )
        self._transfers = (
            CudaTransfers(self._device) if isinstance(self._device, CudaDevice) else HostTransfers()
        )
        self._lock = fork_safe_lock()
        self._head = Head.UNINITIALIZED
        self._on_host: Any = None
        self._on_device: Any = None
        self._push: tuple[Push, int] | None = None
        self._closed, self._checker = False, WriteChecker()
        name = None if name is None else checked_name(name)
        self._buffer = RECORDER.add_buffer(name, self._device.name, self._nbytes)

    @property
    def head(self) -> Head:
        return self._head

    @property
    def name(self) -> str:
        return self._buffer.name

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def device(self) -> Device:
        return self._device

    def cpu_data(self, shape: Shape = None, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """The current data on the host, read-only."""
        return self._host_data(Call.CPU_DATA, shape, dtype)

    def mutable_cpu_data(self, shape: Shape = None, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """The current data on the host, to change. The device copy becomes stale."""
        return self._host_data(Call.MUTABLE_CPU_DATA, shape, dtype)

    def gpu_data(self, shape: Shape = None, dtype: DTypeLike | None = None) -> Any:
        """The current data on the device, to read: a CuPy array, or NumPy on the host device."""
        return self._device_data(Call.GPU_DATA, shape, dtype)

    def mutable_gpu_data(self, shape: Shape = None, dtype: DTypeLike | None = None) -> Any:
        """The current data on the device, to change. The host copy becomes stale."""
        return self._device_data(Call.MUTABLE_GPU_DATA, shape, dtype)

    def set_cpu_data(self, buffer: object) -> None:
        """Borrows a writable, contiguous buffer of `nbytes` as the host copy and the head."""
        with self._lock:
            self._on_host = self._accept(borrow_bytes(buffer, writable=True))
            self._move(Head.HEAD_AT_CPU, Call.SET_CPU_DATA)

    def set_gpu_data(self, buffer: object) -> None:
        """Borrows a contiguous array of `nbytes` on the device as the device copy and the head."""
        with self._lock:
            self._on_device = self._accept(self._transfers.borrow(buffer))
            self._move(Head.HEAD_AT_GPU, Call.SET_GPU_DATA)

    def async_gpu_push(self, stream: object = None) -> None:
        """Queues the copy to the device on a stream, and returns. The head must be at the CPU.

        The accessors wait for the copy where they have to.
        """
        call = Call.ASYNC_GPU_PUSH
        with self._lock:
            self._check_open()
            if self._head is not Head.HEAD_AT_CPU:
                raise RuntimeError(
                    f"async_gpu_push() needs HEAD_AT_CPU, and {self.name!r} is {self._head.name}."
                )
            handle = 0 if stream is None else handle_of(stream)
            self._allocate_on_device()
            if isinstance(self._transfers, CudaTransfers):
                push = self._transfers.push(self._on_device, self._on_host, stream)
                self._push = push, current_stack()
                self._record_copy(Head.HEAD_AT_GPU, 0, call, push.stream)
            else:
                took_ns = self._transfers.to_device(self._on_device, self._on_host)
                self._record_copy(Head.HEAD_AT_GPU, took_ns, call, handle)
            self._move(Head.SYNCED, call)

    def close(self) -> None:
        """Lets go of both copies. An array that you still hold keeps its memory."""
        with self._lock:
            if not self._closed:
                self._finish_push()
                self._closed = True
                self._on_host = self._on_device = None
                RECORDER.close_buffer(self._buffer)

    def _host_data(self, call: Call, shape: Shape, dtype: DTypeLike | None) -> NDArray[Any]:
        layout = checked_layout(self._nbytes, shape, dtype)
        mutable = call is Call.MUTABLE_CPU_DATA
        with self._lock:
            self._check_open()
            head = self._head
            if mutable or head is Head.HEAD_AT_GPU:
                self._finish_push()
            if head is Head.UNINITIALIZED:
                self._allocate_on_host()
                self._on_host.fill(0)
                head = Head.HEAD_AT_CPU
            elif head is Head.HEAD_AT_GPU:
                self._transfers.check_ready()
                self._allocate_on_host()
                took_ns = self._transfers.to_host(self._on_device, self._on_host)
                self._record_copy(Head.HEAD_AT_CPU, took_ns, call)
                head = Head.SYNCED
            if mutable and head is Head.SYNCED:
                self._checker.lend(self._on_host, current_stack())
            self._move(Head.HEAD_AT_CPU if mutable else head, call)
            view: NDArray[Any] = host_view(self._on_host, *layout, mutable)
            return view

    def _device_data(self, call: Call, shape: Shape, dtype: DTypeLike | None) -> Any:
        layout = checked_layout(self._nbytes, shape, dtype)
        mutable = call is Call.MUTABLE_GPU_DATA
        with self._lock:
            self._check_open()
            head = self._head
            if self._push is not None and not self._push[0].order_current_stream():
                self._finish_push()
            if head is Head.UNINITIALIZED:
                self._allocate_on_device()
                self._transfers.zero(self._on_device)
                head = Head.HEAD_AT_GPU
            elif head is Head.HEAD_AT_CPU:
                self._allocate_on_device()
                took_ns = self._transfers.to_device(self._on_device, self._on_host)
                self._record_copy(Head.HEAD_AT_GPU, took_ns, call)
                head = Head.SYNCED
            self._move(Head.HEAD_AT_GPU if mutable else head, call)
            return self._transfers.view(self._on_device, *layout, mutable)

    def _allocate_on_host(self) -> None:
        if self._on_host is None:
            self._on_host = host_bytes(Lease(self._host_allocator.allocate(self._nbytes)))

    def _allocate_on_device(self) -> None:
        self._transfers.check_ready()
        if self._on_device is None:
            block = self._device_allocator.allocate(self._nbytes, None, self._device)
            self._on_device = self._transfers.wrap(Lease(block))

    def _accept(self, flat: Any) -> Any:
        self._check_open()
        if flat.nbytes != self._nbytes:
            raise ValueError(
                f"buffer has {flat.nbytes:,} B, and {self.name!r} needs {self._nbytes:,} B."
            )
        self._finish_push()
        self._checker.forget()
        return flat

    def _finish_push(self) -> None:
        if self._push is not None:
            push, stack = self._push
            took_ns, self._push = push.wait(), None
            side, call = Head.HEAD_AT_GPU.value, Call.ASYNC_GPU_PUSH
            self._buffer.ledger.copy(side, 0, took_ns, call, stack, push.stream)

    def _record_copy(self, side: Head, took_ns: int, call: Call, stream: int = 0) -> None:
        check = self._checker.check(self._on_host)
        stack, ledger = current_stack(), self._buffer.ledger
        ledger.copy(side.value, self._nbytes, took_ns, call, stack, stream, check=check)

    def _move(self, head: Head, call: Call) -> None:
        if head is not self._head:
            self._head = head
            self._buffer.ledger.transition(head.value, call, current_stack())

    def _check_open(self) -> None:
        if self._closed:
            raise RuntimeError(f"SyncedMemory {self.name!r} is closed.")

    def __reduce__(self) -> NoReturn:
        raise TypeError("A SyncedMemory can't be copied or pickled. Copy its cpu_data().")

    def __del__(self) -> None:
        if hasattr(self, "_buffer") and not sys.is_finalizing():
            self.close()

    def __repr__(self) -> str:
        state = "closed" if self._closed else self._head.name
        size = format_bytes(self._nbytes)
        return f"<SyncedMemory {self.name!r}, {size} on {self._device.name}, {state}>"


def _checked_device(
    device: Device | None, host_allocator: Allocator | None, device_allocator: Allocator | None
) -> Device:
    for role, allocator in (("host", host_allocator), ("device", device_allocator)):
        if allocator is not None and not isinstance(allocator, Allocator):
            raise TypeError(f"{role}_allocator must be a memviz allocator, not {allocator!r}.")
    if host_allocator is not None and isinstance(host_allocator.device, CudaDevice):
        raise ValueError(f"host_allocator must give host memory, and is {host_allocator!r}.")
    if device is None:
        return default_device() if device_allocator is None else device_allocator.device
    if not isinstance(device, Device):
        raise TypeError(f"device must be a CudaDevice or a HostDevice, not {device!r}.")
    if device_allocator is not None:
        device_allocator._shard(device)
    return device
