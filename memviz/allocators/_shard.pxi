"""An allocator's share of one device, and the blocks that it hands out."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from memviz.ledger._native cimport EXPANDABLE, Kind, PoolLedger, Record, Span, apply, submit
from memviz.ledger.interpreter cimport is_finalizing, now_ns
from memviz.ledger.streams cimport PER_THREAD_STREAM, cuda_stream_key

from memviz.model.errors import OutOfMemoryError
from memviz.model.units import whole_number


# Hidden from the collector, so that it dies after every finaliser that might still use a block.
@cython.final
@cython.no_gc
cdef class Shard:
    """Counts for itself, apart from the ledger. `upstream` has `malloc` and `free`.

    In a replay, the time and the stack are those of the recorded request.
    """

    def __cinit__(self, device, int cuda_index, PoolLedger ledger not None, registration):
        self.device = self.upstream = device
        self.cuda_index, self.ledger, self.registration = cuda_index, ledger, registration
        self.segments = {}
        self.limit_bytes = INT64_MAX

    def __dealloc__(self):
        if self.ledger is not None:
            self.ledger.catch_up()
        # The allocator and all its blocks are gone, so nothing could free what is left.
        if self.reserved_bytes and not (self.replayed_ns or is_finalizing()):
            for block in self.ledger.read_layout()[1]:
                self.ledger.free(now_ns(), block[0], 0)
            for address in list(self.segments):
                self.release(address)
            if self.reserved_bytes:
                self.ledger.catch_up()
                for address, size, _ in self.ledger.read_layout()[0]:
                    self.unmap(address, size)

    cdef void record(self, Kind kind, Block block, uint32_t stack, int outcome) noexcept:
        cdef Record event = Record(
            0, block.address, block.size_bytes, block.nbytes, block.stream, 0, stack, 0, kind,
            outcome, 0, 0, 0, 0,
        )
        if self.ledger.history.live:
            submit(<PyObject*>self.ledger, &event)
        else:
            event.time_ns = self.now()
            apply(&event, self.ledger)

    cdef int64_t reserve(self, int64_t size, int64_t stream, uint32_t stack) except 0:
        if size > self.limit_bytes - self.reserved_bytes - self.reserving_bytes:
            raise OutOfMemoryError(f"the pool may reserve no more than {self.limit_bytes:,} B")
        cdef int64_t address
        self.reserving_bytes += size
        try:
            address = self.upstream.malloc(size)
        finally:
            self.reserving_bytes -= size
        self.add_segment(address, size, stream, stack)
        return address

    cdef int add_segment(
        self, int64_t address, int64_t size, int64_t stream, uint32_t stack
    ) except -1:
        self.segments[address] = size
        self.reserved_bytes += size
        self.reserves += 1
        cdef int64_t tag = 0 if self.cache is None else self.cache.private_pool << 1
        self.ledger.reserve(self.now(), address, size, stream, stack, tag)
        return 0

    cdef release(self, int64_t address):
        size = self.segments.pop(address)
        self.reserved_bytes -= size
        # The ledger goes first: once the device has it back, the address can come again.
        self.ledger.release(self.now(), address)
        self.upstream.free(address, size)

    cdef int map(self, int64_t address, int64_t size, int64_t stream, uint32_t stack) except -1:
        """Pages of an expandable segment, which are not among the `segments`."""
        self.upstream._map(size)
        self.reserved_bytes += size
        self.reserves += 1
        cdef int64_t tag = self.cache.private_pool << 1 | EXPANDABLE
        self.ledger.reserve(self.now(), address, size, stream, stack, tag)
        return 0

    cdef int unmap(self, int64_t address, int64_t size) except -1:
        self.reserved_bytes -= size
        self.ledger.release(self.now(), address, size)
        self.upstream._unmap(size)
        return 0

    def counts(self):
        return self.requested_bytes, self.in_use_bytes, self.reserved_bytes, self.hits, self.misses

    cdef int64_t stream_key(self, stream, bint* capturing) except? -1:
        cdef int64_t handle = 0
        if stream is not None:
            handle = handle_of(stream)
        elif self.cuda_index >= 0:
            handle = self.device._current_stream()
        if self.cuda_index < 0:
            return handle
        # Other small numbers can only be labels, and CUDA would take them for pointers.
        if handle == PER_THREAD_STREAM or handle >= 4096:
            capturing[0] = self.device._is_capturing(handle)
        return cuda_stream_key(handle)

    cpdef bint is_capturing(self) except -1:
        """Whether the calling thread's stream is being captured into a CUDA graph."""
        cdef bint capturing = False
        self.stream_key(None, &capturing)
        return capturing

    cdef bint is_cached(self, int64_t address, int64_t size) noexcept:
        """Whether a range is reserved, and in no live block."""
        self.ledger.catch_up()
        cdef Span* span = self.ledger.spans.span_at(address)
        if span != NULL and size <= span.address + span.size - address:
            return True
        return not self.ledger.has_segments or self.ledger.counts.lost_events > 0


cpdef int64_t handle_of(stream) except -1:
    if hasattr(stream, "ptr"):
        stream = stream.ptr
    elif hasattr(stream, "cuda_stream"):
        stream = stream.cuda_stream
    elif hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    elif not hasattr(stream, "__index__"):
        raise TypeError(f"stream must be a CUDA stream, an integer or None, not {stream!r}.")
    return whole_number("stream", stream, 0, INT64_MAX)


@cython.final
cdef class Block:
    """One allocation, which lasts until its allocator's `free` is called with it."""

    def __init__(self):
        raise TypeError("A Block comes from an allocator's allocate().")

    @property
    def device(self):
        return self.shard.device

    def __repr__(self):
        state = "" if self.live else ", freed"
        return f"<Block of {self.nbytes:,} B at {self.address:#x} on {self.device.name}{state}>"
