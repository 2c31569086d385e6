"""memviz's data-memory handler for NumPy: it records arrays, or sends them to an installed pool.

A handler set with PyDataMem_SetHandler belongs to one context, so worker threads and notebook
cells that use `await` would not have it. Ours goes inside the capsule of NumPy's default handler,
which every context falls back on. It stays there until the last array that it knows has died.
"""

import warnings

from cpython.exc cimport PyErr_Fetch, PyErr_Occurred, PyErr_Restore
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_SetPointer
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport SIZE_MAX, int64_t, uint32_t, uintptr_t
from libc.string cimport memcpy, memset

from memviz.ledger._native cimport (
    ALLOCATE, FREE, UNKNOWN, Kind, PoolLedger, Record, drain, enqueue, hand_over, raise_later,
)
from memviz.ledger.interpreter cimport has_gil, is_finalizing, now_ns

from memviz.model.faults import report_fault
from memviz.capture.own_arrays import unwatched_threads


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        PyDataMemAllocator allocator

    PyObject* PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    int _import_array() except -1

cdef struct Pending:
    PyObject* kind
    PyObject* value
    PyObject* traceback

cdef object capsule = None
cdef PyDataMem_Handler* original
cdef PyDataMemAllocator* plain
cdef PyDataMem_Handler handler

cdef PoolLedger ledger = None
cdef bint recording = False, has_pools = False
cdef list routes = []
cdef dict pool_blocks = {}
cdef set unwatched = unwatched_threads


# Nearly every array comes through `on_malloc`, which saves taking a GIL that it already has.
ctypedef void* (*Allocate)(size_t, bint) noexcept nogil
cdef Allocate allocate_with_gil = <Allocate><void*>allocate


cdef inline bint tell(Kind kind, void* data, size_t size, uint32_t stack) noexcept nogil:
    cdef Record event = Record(
        0, <int64_t>data, size, size, 0, 0, stack, 0, kind, UNKNOWN, 0, 0, 0, 0
    )
    return enqueue(<PyObject*>ledger, &event)


# NumPy may call these four without the GIL, and with an exception on its way up.

cdef void* on_malloc(void* context, size_t size) noexcept nogil:
    if is_finalizing():
        return plain.malloc(plain.ctx, size)
    if has_gil():
        return allocate_with_gil(size, False)
    with gil:
        return allocate(size, False)


cdef void* on_calloc(void* context, size_t count, size_t size) noexcept nogil:
    if size and count > SIZE_MAX // size:
        return NULL
    if is_finalizing():
        return plain.calloc(plain.ctx, count, size)
    with gil:
        return allocate(count * size, True)


cdef void* on_realloc(void* context, void* data, size_t size) noexcept with gil:
    cdef Pending pending
    cdef void* moved
    if data == NULL:
        return allocate(size, False)
    PyErr_Fetch(&pending.kind, &pending.value, &pending.traceback)
    if pool_blocks and <uintptr_t>data in pool_blocks:
        moved = move_in_pool(data, size)
    else:
        moved = plain.realloc(plain.ctx, data, size)
        if moved != NULL and ledger is not None:
            tell(FREE, data, 0, 0)
        record(moved, size)
    PyErr_Restore(pending.kind, pending.value, pending.traceback)
    return moved


cdef void on_free(void* context, void* data, size_t size) noexcept nogil:
    if not recording or has_pools:
        with gil:
            release(data, size)
        return
    # Before the free, after which another thread may get the address.
    cdef bint is_ready = tell(FREE, data, 0, 0)
    plain.free(plain.ctx, data, size)
    if is_ready:
        with gil:
            hand_over()


cdef void release(void* data, size_t size) noexcept:
    cdef Pending pending
    cdef bint pooled = False
    if pool_blocks:
        PyErr_Fetch(&pending.kind, &pending.value, &pending.traceback)
        pooled = pool_blocks.pop(<uintptr_t>data, None) is not None
        PyErr_Restore(pending.kind, pending.value, pending.traceback)
    if not pooled:
        if ledger is not None and tell(FREE, data, 0, 0):
            hand_over()
        plain.free(plain.ctx, data, size)
    if not recording:
        update_capsule()


cdef void* allocate(size_t size, bint zeroed) noexcept:
    cdef Pending pending
    cdef void* data
    cdef bint is_raising = PyErr_Occurred() != NULL
    if is_raising:
        PyErr_Fetch(&pending.kind, &pending.value, &pending.traceback)
    if is_ours():
        data = plain.calloc(plain.ctx, size, 1) if zeroed else plain.malloc(plain.ctx, size)
    elif routes:
        data = from_pool(routes[len(routes) - 1], size)
        if zeroed and data != NULL:
            memset(data, 0, size)
    else:
        data = from_numpy(size, zeroed)
    if is_raising:
        PyErr_Restore(pending.kind, pending.value, pending.traceback)
    return data


cdef inline bint is_ours() noexcept:
    return len(unwatched) != 0 and is_unwatched()


cdef bint is_unwatched() noexcept:
    return PyThread_get_thread_ident() in unwatched


cdef void* from_numpy(size_t size, bint zeroed) noexcept:
    cdef void* data = plain.calloc(plain.ctx, size, 1) if zeroed else plain.malloc(plain.ctx, size)
    record(data, size)
    return data


cdef void record(void* data, size_t size) noexcept:
    if not recording or is_ours():
        return
    stack = current_stack()
    if data == NULL:
        drain()  # so that the failure is later than all that is queued
        ledger.failure(now_ns(), size, 0, stack)
        tell_failures_soon()
    elif tell(ALLOCATE, data, size, stack):
        hand_over()


cdef void* from_pool(route, size_t size) noexcept:
    global callbacks_under_way
    callbacks_under_way += 1
    try:
        lease = route.lease(size or 1)
        if lease is not None:
            pool_blocks[lease.address] = (route, lease)
            # Another thread may have uninstalled the pool meanwhile, and this must come back.
            update_capsule()
            return <void*><uintptr_t>lease.address
    except MemoryError:
        return NULL
    except BaseException as error:
        if not raise_later(error):
            report_fault("allocating an array from an installed pool", error)
    finally:
        callbacks_under_way -= 1
    return from_numpy(size, False)


cdef void* move_in_pool(void* data, size_t size) noexcept:
    route, lease = pool_blocks[<uintptr_t>data]
    cdef void* moved = from_pool(route, size)
    if moved != NULL:
        memcpy(moved, data, min(size, <size_t>lease.nbytes))
        del pool_blocks[<uintptr_t>data]
    return moved


cdef void update_capsule() noexcept:
    global has_pools
    drain()
    has_pools = len(routes) or len(pool_blocks)
    cdef bint needed = recording or has_pools or (ledger is not None and ledger.counts.live_blocks)
    if capsule is not None:
        PyCapsule_SetPointer(capsule, &handler if needed else original)


cdef find_default_handler():
    """Imports NumPy, so it waits until NumPy is wanted. Warns if another handler is in use."""
    global capsule, original, plain, handler
    _import_array()
    if capsule is None:
        capsule = <object>PyDataMem_DefaultHandler
        original = <PyDataMem_Handler*>PyCapsule_GetPointer(capsule, "mem_handler")
        plain, handler = &original.allocator, original[0]
        handler.allocator = PyDataMemAllocator(NULL, on_malloc, on_calloc, on_realloc, on_free)
    if PyDataMem_GetHandler() is not capsule:
        warnings.warn(
            "Another NumPy memory handler is set in this context, so its arrays bypass memviz.",
            RuntimeWarning,
            stacklevel=3,
        )


def start_recording(PoolLedger into not None):
    global ledger, recording
    find_default_handler()
    ledger, recording = into, True
    update_capsule()


def stop_recording():
    global recording
    recording = False
    update_capsule()


def add_route(route):
    """Sends new arrays to `route.lease(nbytes)`, whose result frees its block when it dies.

    Where that gives None, NumPy allocates the array.
    """
    find_default_handler()
    routes.append(route)
    update_capsule()


def remove_route(route):
    if route in routes:
        routes.remove(route)
    update_capsule()
