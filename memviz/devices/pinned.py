"""Page-locked host memory."""

from contextlib import AbstractContextManager, nullcontext

from memviz.devices.default import cuda_is_usable
from memviz.devices.driver import Postponed, driver_free, driver_malloc, is_capturing, load_cupy
from memviz.devices.host import HostDevice

_PORTABLE = 1


class PinnedMemory:
    """Pins memory that counts against a host device. Without CUDA, it is ordinary memory."""

    def __init__(self, host: HostDevice, lock: AbstractContextManager[object] | None) -> None:
        self._host = host
        self._lock = nullcontext() if lock is None else lock
        self._cuda = load_cupy().cuda if cuda_is_usable() else None
        self._postponed = Postponed()

    @property
    def is_pinned(self) -> bool:
        return self._cuda is not None

    def malloc(self, nbytes: int) -> int:
        self.catch_up()
        with self._lock:
            if self._cuda is None:
                return self._host.malloc(nbytes)
            self._host._ram.charge(nbytes)
            try:
                return driver_malloc(self._cuda.runtime.hostAlloc, nbytes, _PORTABLE)
            except BaseException:
                self._host._ram.refund(nbytes)
                raise

    def free(self, address: int, nbytes: int) -> None:
        self._postponed.add(address, nbytes)
        self.catch_up()

    def catch_up(self) -> None:
        if self._postponed and not self._must_wait():
            self._postponed.run(self._free_now)

    def _must_wait(self) -> bool:
        # A finaliser can run on the very thread that holds the lock, and would wait for ever.
        locked = getattr(self._lock, "locked", None)
        if locked is not None and locked():
            return True
        cuda = self._cuda
        return cuda is not None and is_capturing(cuda, cuda.get_current_stream().ptr)

    def _free_now(self, address: int, nbytes: int) -> None:
        with self._lock:
            if self._cuda is None:
                self._host.free(address, nbytes)
            else:
                driver_free(self._cuda.runtime.freeHost, address)
                self._host._ram.refund(nbytes)
