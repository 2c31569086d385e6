"""Sees what CuPy's default pool does, on every thread. (A MemoryHook sees only its own.)

Requests come through a layer over CuPy's allocator. Frees and releases are the deaths of CuPy's
PooledMemory and Memory objects, so the destructors of those two types are wrapped. They stay so
while there is a watch, or a block or segment that the next one should know the fate of.
"""

cimport cython
from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t

from memviz.core._history cimport ASKED, REFUSED
from memviz.core._stacks cimport current_stack
from memviz.core._table cimport Table
from memviz.core.interpreter cimport is_finalizing, now_ns
from memviz.hooks._cupy_chain cimport Layer
from memviz.sources._cupy_mirror cimport Mirror

from memviz.core.faults import report_fault


cdef extern from *:
    """
    #include "interpreter.h"
    static MEMVIZ_THREAD_LOCAL int memviz_requesting;
    #define memviz_read(field, owner) Py_TYPE(field)->tp_descr_get(field, owner, NULL)
    """
    ctypedef void (*destructor)(PyObject*) noexcept
    ctypedef struct PyTypeObject:
        destructor tp_dealloc

    int requesting "memviz_requesting"
    # An attribute, through its descriptor: quick, and safe on an object that is being destroyed.
    object read "memviz_read" (object field, PyObject* owner)

cdef struct LiveBlock:
    uint64_t memory
    int64_t address, serial
    PyObject* mirror

# For each device index. Mirrors last, so that the next watch knows the blocks still live.
mirrors = {}
cdef dict by_device = mirrors
cdef Table live_blocks = Table(sizeof(LiveBlock))

cdef object pooled_type = None, memory_type, device_field, pool_field, address_field, size_field
cdef destructor destroy_block = NULL, destroy_memory = NULL
cdef bint watching = False, any_unsettled = False

# CuPy lets go of the GIL between changing its counters and calling the driver, so they can be
# compared with the ledger only when no request, free or release is under way.
cdef Py_ssize_t under_way = 0


cdef void settle_all(bint thorough) noexcept:
    global any_unsettled
    cdef Mirror mirror
    if under_way:
        return
    any_unsettled = False
    try:
        for mirror in list(by_device.values()):
            if (thorough or mirror.unsettled) and not under_way:
                mirror.settle(0, 0)
            any_unsettled |= mirror.unsettled
    except Exception as error:
        report_fault("reading the counters of CuPy's pool", error)


cdef void on_block_death(PyObject* memory) noexcept:
    global under_way
    cdef LiveBlock* block
    if is_finalizing():
        destroy_block(memory)
        return
    if any_unsettled or live_blocks.find(<uint64_t>memory) == NULL:
        guarded(before_block_death, memory)
    block = <LiveBlock*>live_blocks.find(<uint64_t>memory)
    if block != NULL:
        (<Mirror>block.mirror).end_flush()
        (<Mirror>block.mirror).ledger.free(now_ns(), block.address, block.serial)
        live_blocks.remove(block)
    under_way += 1
    destroy_block(memory)
    under_way -= 1


cdef before_block_death(PyObject* memory):
    if any_unsettled and watching:
        settle_all(False)
    if live_blocks.find(<uint64_t>memory) != NULL or not read(address_field, memory):
        return
    cdef Mirror mirror = by_device.get(read(device_field, memory))
    if mirror is not None and mirror.pool_reference is read(pool_field, memory):
        mirror.freed_unseen(read(size_field, memory))


cdef void on_memory_death(PyObject* memory) noexcept:
    global under_way
    if not is_finalizing():
        guarded(before_memory_death, memory)
    under_way += 1
    destroy_memory(memory)
    under_way -= 1


cdef before_memory_death(PyObject* memory):
    global any_unsettled
    cdef int64_t address = read(address_field, memory)
    cdef Mirror mirror = by_device.get(read(device_field, memory))
    if mirror is not None and address:
        cause = REFUSED if requesting else ASKED
        mirror.released(address, read(size_field, memory), cause, current_stack())
        any_unsettled |= mirror.unsettled
    if not watching:
        update_destructors()


cdef void guarded(object (*function)(PyObject*), PyObject* memory) noexcept:
    """A destructor may run with an exception on its way up, and must not raise one."""
    cdef PyObject* kind
    cdef PyObject* value
    cdef PyObject* traceback
    PyErr_Fetch(&kind, &value, &traceback)
    try:
        function(memory)
    except Exception as error:
        report_fault("recording that CuPy freed memory", error)
    PyErr_Restore(kind, value, traceback)


cdef update_destructors():
    cdef Mirror mirror
    cdef bint needed = watching or live_blocks.count
    for mirror in by_device.values():
        needed |= mirror.ledger.spans.next_segment(0) != NULL
    if not needed:
        for mirror in by_device.values():
            mirror.earlier_addresses.clear()
    (<PyTypeObject*>pooled_type).tp_dealloc = on_block_death if needed else destroy_block
    (<PyTypeObject*>memory_type).tp_dealloc = on_memory_death if needed else destroy_memory


@cython.final
cdef class Tap(Layer):
    """`discover(device)` adds the mirrors that are missing."""

    cdef object discover, default_pool, current_device, foreign_pool

    def __init__(self, cupy, discover):
        global pooled_type, memory_type, destroy_block, destroy_memory
        global device_field, pool_field, address_field, size_field
        self.discover, self.default_pool = discover, cupy.get_default_memory_pool()
        self.current_device = cupy.cuda.device.get_device_id
        if pooled_type is None:
            pooled, memory_type = cupy.cuda.memory.PooledMemory, cupy.cuda.memory.Memory
            device_field, pool_field = pooled.device_id, pooled.pool
            address_field, size_field = pooled.ptr, pooled.size
            destroy_block = (<PyTypeObject*>pooled).tp_dealloc
            destroy_memory = (<PyTypeObject*>memory_type).tp_dealloc
            pooled_type = pooled

    def start(self):
        global watching
        self.push(True)
        watching = True
        update_destructors()

    def stop(self):
        global watching
        watching = False
        update_destructors()
        self.remove()

    def refresh(self):
        settle_all(True)

    def malloc(self, size, /):
        global under_way, requesting
        if not self.active:
            return self.below(size)
        cdef uint32_t stack = current_stack()
        if any_unsettled:
            settle_all(False)
        under_way += 1
        requesting += 1
        try:
            pointer = self.below(size)
        except BaseException as error:
            under_way -= 1
            if isinstance(error, MemoryError):
                self.refused(size, stack)
            raise
        finally:
            requesting -= 1
        try:
            self.record(pointer.mem, size, stack)
        except Exception as error:
            report_fault("recording a CuPy allocation", error)
        finally:
            under_way -= 1
        return pointer

    cdef record(self, memory, int64_t requested, uint32_t stack):
        cdef PyObject* pooled = <PyObject*>memory
        if type(memory) is not pooled_type or not self.active:
            return
        device, pool = read(device_field, pooled), read(pool_field, pooled)
        cdef Mirror mirror = by_device.get(device)
        if mirror is None and pool is not self.foreign_pool:
            self.discover(device)
            mirror = by_device.get(device)
        if mirror is None or mirror.pool_reference is not pool:
            self.foreign_pool = pool
            return
        cdef int64_t address = read(address_field, pooled), size = read(size_field, pooled)
        cdef int64_t serial = mirror.allocated(address, requested, size, stack, under_way == 1)
        cdef LiveBlock* block = <LiveBlock*>live_blocks.insert(<uint64_t>pooled)
        if block == NULL:
            raise MemoryError
        block.address, block.serial, block.mirror = address, serial, <PyObject*>mirror
        if not watching:  # another thread has just stopped the watch
            update_destructors()

    cdef refused(self, size, uint32_t stack):
        cdef Mirror mirror
        if getattr(self.below, "__self__", None) is not self.default_pool:
            return
        try:
            device = self.current_device()
            self.discover(device)
            mirror = by_device[device]
            settle_all(True)
            mirror.end_flush()
            stream = mirror.stream()
            mirror.ledger.failure(now_ns(), min(size, INT64_MAX), stream, stack)
        except Exception as error:
            report_fault("recording CuPy's out-of-memory error", error)
