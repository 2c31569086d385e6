"""Sees each request to CuPy's default pool, and hangs a token on the block to see it freed.

A MemoryHook would not do: it is local to one thread.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from memviz.core._history cimport ASKED, REFUSED
from memviz.core._stacks cimport current_stack
from memviz.core.interpreter cimport is_finalizing, now_ns
from memviz.core.streams cimport cuda_stream_key
from memviz.hooks._cupy_chain cimport Layer
from memviz.sources._cupy_mirror cimport Mirror

from memviz.core.faults import report_fault

# Requests under way. CuPy counts a segment before it lets go of the GIL to reserve it, so its
# counters can be compared with the ledger only when this is 0.
cdef Py_ssize_t under_way = 0
cdef bint watching = False


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Token:
    cdef Mirror mirror
    cdef int64_t address, size, serial

    def __dealloc__(self):
        if self.mirror is None or is_finalizing():
            return
        # A flush before this free can't have taken its segment, so it is recorded first.
        if watching:
            catch_up(self.mirror, False, self.size, ASKED)
        self.mirror.ledger.free(now_ns(), self.address, self.serial)


cdef void catch_up(Mirror mirror, bint thorough, int64_t just_freed, int cause) noexcept:
    if under_way:
        return
    try:
        mirror.catch_up(thorough, just_freed, cause)
    except Exception as error:
        report_fault("reading the counters of CuPy's pool", error)


@cython.final
cdef class Tap(Layer):
    """`mirrors` maps a device's index to its Mirror; `discover()` adds those that are missing."""

    cdef dict mirrors
    cdef object discover, default_pool, pooled_type, current_stream, current_device, foreign

    def __init__(self, cupy, dict mirrors not None, discover):
        self.mirrors, self.discover = mirrors, discover
        self.default_pool = cupy.get_default_memory_pool()
        self.pooled_type = cupy.cuda.memory.PooledMemory
        self.current_stream = cupy.cuda.get_current_stream
        self.current_device = cupy.cuda.device.get_device_id

    def start(self):
        global watching
        self.push(True)
        watching = True

    def stop(self):
        global watching
        watching = False
        self.remove()

    def refresh(self):
        for mirror in list(self.mirrors.values()):
            catch_up(mirror, True, 0, ASKED)

    def malloc(self, size, /):
        global under_way
        if not self.active:
            return self.below(size)
        cdef uint32_t stack = current_stack()
        cdef Py_ssize_t position = 0
        cdef PyObject* mirror
        while PyDict_Next(self.mirrors, &position, NULL, &mirror):
            catch_up(<Mirror>mirror, False, 0, ASKED)
        under_way += 1
        try:
            pointer = self.below(size)
        except BaseException as error:
            under_way -= 1
            if isinstance(error, MemoryError):
                self.refused(size, stack)
            raise
        try:
            self.record(pointer.mem, size, stack)
        except Exception as error:
            report_fault("recording a CuPy allocation", error)
        finally:
            under_way -= 1
        return pointer

    cdef record(self, memory, int64_t requested, uint32_t stack):
        if type(memory) is not self.pooled_type:
            return
        device, pool = memory.device_id, memory.pool()
        cdef Mirror mirror = self.mirrors.get(device)
        if mirror is None and memory.pool is not self.foreign:
            self.discover(device)
            mirror = self.mirrors.get(device)
        if mirror is None or mirror.pool is not pool:
            self.foreign = memory.pool
            return
        cdef int64_t stream = cuda_stream_key(self.current_stream(device).ptr)
        cdef Token token = Token.__new__(Token)
        token.address, token.size = memory.ptr, memory.size
        memory._memviz_token = token
        token.serial = mirror.allocated(
            token.address, requested, token.size, stream, stack, under_way == 1
        )
        token.mirror = mirror

    cdef refused(self, size, uint32_t stack):
        cdef Mirror mirror
        if getattr(self.below, "__self__", None) is not self.default_pool:
            return
        try:
            device = self.current_device()
            self.discover(device)
            mirror = self.mirrors[device]
            catch_up(mirror, True, 0, REFUSED)
            stream = cuda_stream_key(self.current_stream(device).ptr)
            mirror.ledger.failure(now_ns(), min(size, INT64_MAX), stream, stack)
        except Exception as error:
            report_fault("recording CuPy's out-of-memory error", error)
