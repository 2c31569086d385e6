"""The rules for calling CUDA's allocation functions, for device and pinned memory.

A free can come from a finaliser at a moment when the driver must not be called. It is then
postponed until the next call.
"""

from memviz.ledger.interpreter cimport is_finalizing

from memviz.model.errors import OutOfMemoryError

cdef enum:
    OUT_OF_MEMORY = 2
    SHUTTING_DOWN = 4
    PORTABLE = 1

# For each GPU and not each object: these frees must outlast the pool that made them.
cdef dict postponed_on_gpus = {}


cdef driver_malloc(malloc, tuple arguments):
    try:
        return malloc(*arguments)
    except RuntimeError as error:
        if getattr(error, "status", None) != OUT_OF_MEMORY:
            raise
    raise OutOfMemoryError("the CUDA driver is out of memory")


cdef driver_free(free, tuple arguments):
    try:
        free(*arguments)
    except RuntimeError as error:
        if getattr(error, "status", None) != SHUTTING_DOWN:
            raise


cdef bint is_capturing(cuda, handle) except -1:
    if handle in (0, 1):  # the legacy default stream can't be captured
        return False
    try:
        return cuda.runtime.streamIsCapturing(handle)
    except RuntimeError as error:
        if getattr(error, "status", SHUTTING_DOWN) != SHUTTING_DOWN:
            raise
        # With no status, CuPy is saying that the capture has failed but not yet ended.
        return not hasattr(error, "status")


cdef class GpuMemory:
    cdef readonly object index
    cdef object cuda, get_stream
    cdef list postponed

    def __init__(self, cuda, index):
        self.cuda, self.index, self.get_stream = cuda, index, cuda.get_current_stream
        self.postponed = postponed_on_gpus.setdefault(index, [])

    def malloc(self, nbytes):
        self.catch_up()
        return driver_malloc(self._call, (self.cuda.runtime.malloc, nbytes))

    def free(self, address, nbytes):
        self.postponed.append(address)
        self.catch_up()

    def mem_info(self):
        self.catch_up()
        return tuple(self._call(self.cuda.runtime.memGetInfo))

    cdef catch_up(self):
        # cudaFree waits for the whole device, which would ruin a graph that is being captured.
        if self.postponed and not self._is_capturing(self._current_stream()):
            while self.postponed:
                driver_free(self._call, (self.cuda.runtime.free, self.postponed.pop()))

    def _current_stream(self):
        return self.get_stream(self.index).ptr

    def _is_capturing(self, handle):
        return is_capturing(self.cuda, handle)

    def _call(self, function, *arguments):
        """Calls a function with this device current."""
        runtime = self.cuda.runtime
        current = runtime.getDevice()
        if current == self.index:
            return function(*arguments)
        runtime.setDevice(self.index)
        try:
            return function(*arguments)
        finally:
            runtime.setDevice(current)


cdef class PinnedMemory:
    """Pins memory that counts against a host device. With no `cuda`, it is ordinary memory."""

    cdef object host, cuda, lock
    cdef list postponed

    def __init__(self, host, cuda, lock):
        self.host, self.cuda, self.lock, self.postponed = host, cuda, lock, []

    def __del__(self):
        if self.postponed and not is_finalizing():
            self.catch_up()

    def malloc(self, nbytes):
        self.catch_up()
        if self.lock is None:
            return self.malloc_now(nbytes)
        with self.lock:
            return self.malloc_now(nbytes)

    cdef malloc_now(self, nbytes):
        if self.cuda is None:
            return self.host.malloc(nbytes)
        self.host._charge(nbytes)
        try:
            return driver_malloc(self.cuda.runtime.hostAlloc, (nbytes, PORTABLE))
        except BaseException:
            self.host._refund(nbytes)
            raise

    def free(self, address, nbytes):
        self.postponed.append((address, nbytes))
        self.catch_up()

    def catch_up(self):
        if not self.postponed:
            return
        if self.cuda is not None and is_capturing(self.cuda, self.cuda.get_current_stream().ptr):
            return
        if self.lock is None:
            self.free_now()
        elif not hasattr(self.lock, "acquire"):
            with self.lock:
                self.free_now()
        # A finaliser can run on the very thread that holds the lock, and would wait for ever.
        elif self.lock.acquire(False):
            try:
                self.free_now()
            finally:
                self.lock.release()

    cdef free_now(self):
        while self.postponed:
            address, nbytes = self.postponed.pop()
            if self.cuda is None:
                self.host.free(address, nbytes)
            else:
                driver_free(self.cuda.runtime.freeHost, (address,))
                self.host._refund(nbytes)
