"""Ties a block's life to whatever uses it: an array, or a pool that sits on its allocator."""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo

from memviz.ledger._native cimport raise_later
from memviz.ledger.interpreter cimport is_finalizing


cdef extern from "Python.h":
    int Py_MakePendingCalls() except -1

cdef char nothing = 0


@cython.final
@cython.no_gc
cdef class Lease:
    """Frees its block when it dies. A host block's lease is a writable buffer."""

    cdef Block block

    def __cinit__(self, Block block not None):
        self.block = block

    def __dealloc__(self):
        if self.block is not None and self.block.live and not is_finalizing():
            end(self.block)

    @property
    def address(self):
        return self.block.address

    @property
    def nbytes(self):
        return self.block.nbytes

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.block.shard.cuda_index >= 0:
            raise BufferError("This memory is on a GPU.")
        cdef void* data = <void*>self.block.address if self.block.address else <void*>&nothing
        PyBuffer_FillInfo(view, self, data, self.block.nbytes, False, flags)


cdef void end(Block block) noexcept:
    cdef Engine allocator = block.allocator
    interruption = None
    if not allocator.built_in:
        # A signal that is due would be handled in the user's policy, and cut it short.
        try:
            Py_MakePendingCalls()
        except BaseException as error:
            interruption = error
    try:
        allocator.free(block)
    except (KeyboardInterrupt, SystemExit) as error:
        interruption = error
    finally:
        if interruption is not None:
            raise_later(interruption)


@cython.final
cdef class Upstream:
    """Lets a pool take its segments from another allocator."""

    cdef Engine allocator
    cdef dict leases

    def __cinit__(self, Engine allocator not None):
        self.allocator, self.leases = allocator, {}

    def malloc(self, nbytes):
        cdef Lease lease = Lease(self.allocator.allocate(nbytes))
        self.leases[lease.block.address] = lease
        return lease.block.address

    def free(self, address, nbytes):
        del self.leases[address]
