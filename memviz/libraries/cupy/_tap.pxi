"""Sees what CuPy's pools and allocators do, on every thread. (A MemoryHook sees only its own.)

Requests come through a layer over CuPy's allocator. Frees and releases are the deaths of CuPy's
memory objects, so the destructors of their types are wrapped. They stay so while there is a watch,
or a block or segment that the next one should know the fate of.
"""

import sys
import weakref
from types import GetSetDescriptorType, MemberDescriptorType

cimport cython
from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint32_t, uint64_t

from memviz.ledger._native cimport ASKED, REFUSED, HashTable, drain
from memviz.capture._native cimport Layer, current_stack, tell_failures
from memviz.ledger.interpreter cimport is_finalizing, now_ns

from memviz.allocators._native import Lease
from memviz.model.errors import is_out_of_memory
from memviz.model.faults import report_fault


cdef extern from *:
    """
    static __thread int memviz_requesting, memviz_refusals;
    #define memviz_read(field, owner) Py_TYPE(field)->tp_descr_get(field, owner, NULL)

    /* A destructor is not told which type's it is, so each type gets a function of its own. */
    static void (*memviz_on_death)(PyObject*, int);
    #define MEMVIZ_DEATH(n) static void memviz_death_##n(PyObject* o) { memviz_on_death(o, n); }
    MEMVIZ_DEATH(0) MEMVIZ_DEATH(1) MEMVIZ_DEATH(2) MEMVIZ_DEATH(3)
    MEMVIZ_DEATH(4) MEMVIZ_DEATH(5) MEMVIZ_DEATH(6)
    static const destructor memviz_deaths[] = {
        memviz_death_0, memviz_death_1, memviz_death_2, memviz_death_3,
        memviz_death_4, memviz_death_5, memviz_death_6,
    };
    """
    ctypedef void (*destructor)(PyObject*) noexcept
    ctypedef struct PyTypeObject:
        destructor tp_dealloc, tp_finalize, tp_del

    bint PyObject_GC_IsTracked(PyObject*)
    void PyObject_GC_Track(PyObject*)
    void PyObject_GC_UnTrack(PyObject*)

    int requesting "memviz_requesting"
    int refusals "memviz_refusals"
    void (*on_death "memviz_on_death")(PyObject*, int) noexcept
    const destructor deaths "memviz_deaths" [7]
    # An attribute, through its descriptor: quick, and safe on an object that is being destroyed.
    object read "memviz_read" (object field, PyObject* owner)

cdef tuple FIELDS = (GetSetDescriptorType, MemberDescriptorType)
cdef tuple MEMORY_TYPES = (
    "Memory", "ManagedMemory", "MemoryAsync", "SystemMemory", "UnownedMemory",
    "CFunctionAllocatorMemory", "PythonFunctionAllocatorMemory",
)

cdef struct TappedBlock:
    uint64_t memory
    int64_t address, made_ns
    PyObject* mirror

# By the `id` of each one's `pool_reference`. They last, so that the next watch knows the blocks.
mirrors = {}
cdef dict by_pool = mirrors
cdef HashTable live_blocks = HashTable(sizeof(TappedBlock))

cdef object pooled_type = None, device_field, pool_field, address_field, size_field, owner_field
cdef int unowned_kind = -1
cdef tuple memory_types = ()
cdef destructor destroy_block = NULL
cdef destructor destroy_memory[7]
cdef bint watching = False, any_unsettled = False

# CuPy lets go of the GIL between changing its counters and calling the driver, so they can be
# compared with the ledger only when no request, free or release is under way.
cdef Py_ssize_t under_way = 0


cpdef void settle_all(bint thorough) noexcept:
    global any_unsettled
    cdef Mirror mirror
    if under_way:
        return
    any_unsettled = False
    try:
        for mirror in list(by_pool.values()):
            if (thorough or mirror.unsettled) and not under_way:
                mirror.settle(0, 0)
            any_unsettled |= mirror.unsettled
    except Exception as error:
        report_fault("reading the counters of CuPy's pool", error)


cdef inline bint end_block(uint64_t memory) noexcept:
    cdef TappedBlock* block = <TappedBlock*>live_blocks.find(memory)
    if block != NULL:
        (<Mirror>block.mirror).freed(block.address, block.made_ns)
        live_blocks.remove(block)
    return block != NULL


def end_python_block(uint64_t memory):
    end_block(memory)


cdef void on_block_death(PyObject* memory) noexcept:
    global under_way
    if is_finalizing():
        destroy_block(memory)
        return
    if any_unsettled or not end_block(<uint64_t>memory):
        guarded(before_block_death, memory, 0)
        end_block(<uint64_t>memory)
    under_way += 1
    destroy_block(memory)
    under_way -= 1


cdef before_block_death(PyObject* memory, int unused):
    if any_unsettled and watching:
        settle_all(False)
    if live_blocks.find(<uint64_t>memory) != NULL or not read(address_field, memory):
        return
    cdef Mirror mirror = by_pool.get(id(read(pool_field, memory)))
    if mirror is not None:
        mirror.freed_unseen(read(size_field, memory))


cdef void on_memory_death(PyObject* memory, int kind) noexcept:
    global under_way
    cdef bint tracked = PyObject_GC_IsTracked(memory)
    if not is_finalizing():
        if tracked:  # another thread may collect while we work, and must not find it
            PyObject_GC_UnTrack(memory)
        guarded(before_memory_death, memory, kind)
        if tracked:
            PyObject_GC_Track(memory)
    under_way += 1
    destroy_memory[kind](memory)
    under_way -= 1


cdef bint is_only_lent(PyObject* memory, int kind) except -1:
    """Whether it is an array's block from an installed pool, and no segment of one of CuPy's."""
    cdef Mirror mirror
    if kind != unowned_kind or type(read(owner_field, memory)) is not Lease:
        return False
    cdef int64_t address = read(address_field, memory)
    for mirror in by_pool.values():
        if mirror.segment_starts.find(address) != NULL and mirror.segment_at(address) != NULL:
            return False
    return True


cdef before_memory_death(PyObject* memory, int kind):
    global any_unsettled
    cdef int64_t address, size
    cdef uint32_t stack
    cdef Mirror mirror
    if not (end_block(<uint64_t>memory) or is_only_lent(memory, kind)):
        address, size = read(address_field, memory), read(size_field, memory)
        device, stack = read(device_field, memory), current_stack()
        for mirror in list(by_pool.values()) if address else ():
            # Of these types only the first is sure not to be a view of someone else's memory.
            if mirror.device == device and (kind == 0 or mirror.may_own(address, size)):
                mirror.released(address, size, REFUSED if requesting else ASKED, stack)
                any_unsettled |= mirror.unsettled
    if not watching:
        update_destructors()


cdef void guarded(object (*function)(PyObject*, int), PyObject* memory, int kind) noexcept:
    """A destructor may run with an exception on its way up, and must not raise one."""
    cdef PyObject* error_type
    cdef PyObject* value
    cdef PyObject* traceback
    PyErr_Fetch(&error_type, &value, &traceback)
    try:
        function(memory, kind)
    except Exception as error:
        report_fault("recording that CuPy freed memory", error)
    PyErr_Restore(error_type, value, traceback)


cdef update_destructors():
    cdef Mirror mirror
    cdef bint needed = watching or live_blocks.count
    cdef Py_ssize_t kind
    drain()
    for mirror in by_pool.values():
        needed |= mirror.ledger.spans.next_segment(0) != NULL
    if not needed:
        for mirror in by_pool.values():
            mirror.forget_addresses()
    (<PyTypeObject*>pooled_type).tp_dealloc = on_block_death if needed else destroy_block
    for kind, memory_type in enumerate(memory_types):
        (<PyTypeObject*>memory_type).tp_dealloc = deaths[kind] if needed else destroy_memory[kind]


def why_unsafe_to_wrap(memory_module):
    """None if CuPy's types are laid out as the wrapped destructors assume."""
    cdef PyTypeObject* slots
    pooled = getattr(memory_module, "PooledMemory", None)
    for name in ("PooledMemory", *MEMORY_TYPES):
        kind = getattr(memory_module, name, None)
        if kind is None and name not in ("PooledMemory", "Memory", "UnownedMemory"):
            continue
        if not isinstance(kind, type) or not isinstance(pooled, type):
            return f"class {name}"
        slots = <PyTypeObject*>kind
        # Cython runs `__del__` only from the type's own destructor, so a wrapper would skip it.
        if slots.tp_finalize != NULL or slots.tp_del != NULL:
            return f"{name} without __del__"
        if slots.tp_dealloc == (<PyTypeObject*>PythonClass).tp_dealloc:
            return f"compiled {name}"
        for field in ("ptr", "size", "device_id", *["pool"] * (kind is pooled)):
            descriptor = getattr(kind, field, None)
            if not isinstance(descriptor, FIELDS) or descriptor is not getattr(pooled, field):
                return f"field {name}.{field}"
    return None


class PythonClass:
    """The destructor of such classes finds the next one by comparing itself with each."""


def start(memory_module):
    """Only after `why_unsafe_to_wrap`."""
    global pooled_type, memory_types, destroy_block, on_death, watching
    global device_field, pool_field, address_field, size_field, owner_field, unowned_kind
    cdef Py_ssize_t kind
    if pooled_type is None:
        pooled = memory_module.PooledMemory
        device_field, pool_field = pooled.device_id, pooled.pool
        address_field, size_field = pooled.ptr, pooled.size
        destroy_block, on_death = (<PyTypeObject*>pooled).tp_dealloc, on_memory_death
        found = [getattr(memory_module, name, None) for name in MEMORY_TYPES]
        memory_types = tuple(filter(None, found))
        for kind, memory_type in enumerate(memory_types):
            destroy_memory[kind] = (<PyTypeObject*>memory_type).tp_dealloc
            if memory_type is memory_module.UnownedMemory and hasattr(memory_type, "_owner"):
                unowned_kind, owner_field = kind, memory_type._owner
        pooled_type = pooled
    watching = True
    update_destructors()


def stop():
    global watching
    watching = False
    update_destructors()


cdef int64_t device_free() except? -1:
    try:
        return sys.modules["cupy"].cuda.runtime.memGetInfo()[0]
    except RuntimeError:
        return -1


@cython.final
cdef class Tap(Layer):
    """`find(allocator, memory)` gives the mirror that some memory belongs in, or None. Given no
    memory, and the mirror that the allocator last used, it gives the one for a failure."""

    cdef object find
    cdef Mirror last
    cdef dict unpooled

    def __init__(self, find, below=None):
        self.find, self.unpooled = find, {}
        self.below, self.active = below, below is not None

    def __getattr__(self, name):
        """Answers as the pool would, to a `get_allocator` that was imported before the watch."""
        return getattr(self.below.__self__, name)

    def malloc(self, size, /):
        global under_way, requesting
        cdef int refused_before = refusals
        if not (self.active and watching):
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
            # An allocator of the user's may pass requests on to another tap, which has counted it.
            if is_out_of_memory(error) and refusals == refused_before:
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
        cdef uint64_t key = <uint64_t><PyObject*>memory
        # The user's allocator may pass requests on to one that has a tap of its own.
        if not watching or live_blocks.find(key) != NULL:
            return
        cdef Mirror mirror = self.mirror_of(memory)
        if mirror is None:
            return
        cdef int64_t address = read(address_field, <PyObject*>memory)
        cdef int64_t size = read(size_field, <PyObject*>memory)
        if address == 0:
            return
        if type(memory) is not pooled_type and not isinstance(memory, memory_types):
            weakref.finalize(memory, end_python_block, key).atexit = False
        cdef int64_t made_ns = mirror.allocated(address, requested, size, stack, under_way == 1)
        cdef TappedBlock* block = <TappedBlock*>live_blocks.insert(key)
        if block == NULL:
            raise MemoryError
        block.address, block.made_ns, block.mirror = address, made_ns, <PyObject*>mirror
        mirror.live_blocks += 1
        if not watching:  # another thread has just stopped the watch
            update_destructors()

    cdef Mirror mirror_of(self, memory):
        if type(memory) is pooled_type:
            pool = read(pool_field, <PyObject*>memory)
            if self.last is None or self.last.pool_reference is not pool:
                self.last = by_pool.get(id(pool)) or self.find(self.below, memory)
            return self.last
        if not memory.ptr:
            return None
        key = type(memory), memory.device_id
        if key not in self.unpooled:
            self.unpooled[key] = self.find(self.below, memory)
        return self.unpooled[key]

    cdef refused(self, size, uint32_t stack):
        global refusals
        cdef Mirror mirror
        refusals += 1
        try:
            mirror = self.find(self.below, None, self.last)
            if mirror is not None:
                settle_all(True)
                mirror.end_flush()
                stream, free = mirror.stream(), device_free()
                mirror.ledger.failure(now_ns(), min(size, INT64_MAX), stream, stack, free)
        except Exception as error:
            report_fault("recording CuPy's out-of-memory error", error)
        tell_failures()
