"""Sees each request to CuPy's default pool, and hangs a token on the block to see it freed.

A MemoryHook would not do: it is local to one thread.
"""

import sys

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport INT64_MAX, int64_t, intptr_t, uint32_t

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
        if watching and self.mirror.would_empty_segment(self.address, self.size):
            catch_up(self.mirror, False, self.size, ASKED)
        self.mirror.ledger.free(now_ns(), self.address, self.serial)


cdef void catch_up(Mirror mirror, bint thorough, int64_t just_freed, int cause) noexcept:
    if under_way:
        return
    try:
        mirror.catch_up(thorough, just_freed, cause)
    except Exception as error:
        report_fault("reading the counters of CuPy's pool", error)


cdef extern from *:
    """
    #define memviz_read(field, owner) Py_TYPE(field)->tp_descr_get(field, owner, NULL)
    """
    # An attribute, through its descriptor and so without the search for it.
    object read "memviz_read" (object field, object owner)

ctypedef intptr_t (*StreamHandle)(int) except? -1


cdef StreamHandle compiled_stream_handle() except? NULL:
    """What CuPy's own pool calls for the current stream, at half the cost of the public way."""
    exports = getattr(sys.modules.get("cupy_backends.cuda.stream"), "__pyx_capi__", {})
    capsule = exports.get("get_stream_ptr")
    if not PyCapsule_IsValid(capsule, "intptr_t (int)"):
        return NULL
    return <StreamHandle>PyCapsule_GetPointer(capsule, "intptr_t (int)")


@cython.final
cdef class Tap(Layer):
    """`mirrors` maps a device's index to its Mirror; `discover()` adds those that are missing."""

    cdef dict mirrors
    cdef StreamHandle stream_handle
    cdef object discover, default_pool, pooled_type, current_stream, current_device, foreign
    cdef object device_field, pool_field, address_field, size_field

    def __init__(self, cupy, dict mirrors not None, discover):
        self.mirrors, self.discover = mirrors, discover
        self.default_pool = cupy.get_default_memory_pool()
        self.pooled_type = pooled = cupy.cuda.memory.PooledMemory
        self.device_field, self.pool_field = pooled.device_id, pooled.pool
        self.address_field, self.size_field = pooled.ptr, pooled.size
        self.current_stream = cupy.cuda.get_current_stream
        self.stream_handle = compiled_stream_handle()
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
        device, pool = read(self.device_field, memory), read(self.pool_field, memory)
        cdef Mirror mirror = self.mirrors.get(device)
        if mirror is None and pool is not self.foreign:
            self.discover(device)
            mirror = self.mirrors.get(device)
        if mirror is None or mirror.pool_reference is not pool:
            self.foreign = pool
            return
        cdef int64_t stream = self.stream_on(device)
        cdef Token token = Token.__new__(Token)
        token.address, token.size = read(self.address_field, memory), read(self.size_field, memory)
        memory._memviz_token = token
        token.serial = mirror.allocated(
            token.address, requested, token.size, stream, stack, under_way == 1
        )
        token.mirror = mirror

    cdef int64_t stream_on(self, device) except? -1:
        if self.stream_handle != NULL:
            return cuda_stream_key(self.stream_handle(device))
        return cuda_stream_key(self.current_stream(device).ptr)

    cdef refused(self, size, uint32_t stack):
        cdef Mirror mirror
        if getattr(self.below, "__self__", None) is not self.default_pool:
            return
        try:
            device = self.current_device()
            self.discover(device)
            mirror = self.mirrors[device]
            catch_up(mirror, True, 0, REFUSED)
            mirror.ledger.failure(now_ns(), min(size, INT64_MAX), self.stream_on(device), stack)
        except Exception as error:
            report_fault("recording CuPy's out-of-memory error", error)
