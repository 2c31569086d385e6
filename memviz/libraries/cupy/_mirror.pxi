"""Follows one of CuPy's pools or allocators on one device.

A miss reserves a segment of exactly the block's size, so a block outside every known segment is
either a miss or a hit in memory from before. CuPy's counters tell which, and win for the totals.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcmp

from memviz.ledger._native cimport HIT, MISS, UNKNOWN, Counters, PoolLedger, Segment, HashTable
from memviz.ledger.interpreter cimport now_ns
from memviz.ledger.streams cimport cuda_stream_key

cdef enum:
    MAX_EARLIER_ADDRESSES = 65536

# An address found to lie in a segment from before, which holds until any such is released.
cdef struct EarlierAddress:
    int64_t address, stream


@cython.final
cdef class Mirror:
    """It is `unsettled` when the pool's counters may have news.

    `pool_reference()` gives what has `used_bytes()` and `total_bytes()`, or None if nothing does.
    For a MemoryPool it is the very weak reference that its blocks hold.
    """

    def __cinit__(
        self, PoolLedger ledger not None, pool_reference, int device, current_stream,
        bint sees_segments,
    ):
        self.ledger, self.pool_reference, self.device = ledger, pool_reference, device
        self.current_stream, self.sees_segments = current_stream, sees_segments
        self.earlier_addresses = HashTable(sizeof(EarlierAddress))

    cdef int64_t allocated(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack, bint alone
    ) except -1:
        """Unless this request is `alone`, the pool's counters may include others under way."""
        if not self.sees_segments:
            return self.allocated_anywhere(address, requested, size, stack)
        cdef Segment* segment = self.ledger.spans.segment_at(address)
        cdef EarlierAddress* earlier = NULL
        cdef int64_t stream
        cdef bint hit = True
        if segment == NULL:
            earlier = <EarlierAddress*>self.earlier_addresses.find(address)
        cdef bint known = segment != NULL or earlier != NULL
        if known:
            stream = segment.stream if segment != NULL else earlier.stream
        else:
            stream = self.stream()
        if self.unsettled or not known:
            hit = self.look_closer(size, known, alone)

        cdef int64_t now = now_ns()
        if not hit:
            self.ledger.reserve(now, address, size, stream, stack)
        elif not known:
            if self.earlier_addresses.count >= MAX_EARLIER_ADDRESSES:
                self.earlier_addresses.clear()
            earlier = <EarlierAddress*>self.earlier_addresses.insert(address)
            if earlier != NULL:
                earlier.stream = stream
        return self.ledger.allocate(
            now, address, requested, size, stream, stack, HIT if hit else MISS
        )

    cdef int64_t allocated_anywhere(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack
    ) except -1:
        cdef Counters* counters = &self.ledger.counts
        cdef int64_t total, stream = self.stream()
        cdef int outcome = UNKNOWN
        pool = self.pool_reference()
        if pool is not None:
            total = pool.total_bytes()
            outcome = MISS if total > counters.reserved_bytes else HIT
            total = max(total, counters.in_use_bytes + size)
            self.ledger.sample(now_ns(), counters.in_use_bytes, total)
        return self.ledger.allocate(now_ns(), address, requested, size, stream, stack, outcome)

    cdef bint may_own(self, int64_t address, int64_t size) noexcept:
        """False if this is only a view into a segment."""
        cdef Segment* segment = self.ledger.spans.segment_at(address)
        return segment == NULL or (segment.size == size and segment.used == 0)

    cdef bint look_closer(self, int64_t size, bint known, bint alone) except -1:
        """Whether a block was a hit. Records what the pool did before it, such as a flush."""
        cdef Counters* counters = &self.ledger.counts
        cdef int64_t growth = self.pool_reference().total_bytes()
        growth -= counters.reserved_bytes
        # The mirror was settled when a lone request began, so a flush since was its own doing.
        cdef bint hit = known or (
            growth < size <= counters.unattributed_reserved_bytes - self.ledger.unplaced_bytes
            and not (alone and self.flush_cause)
        )
        cdef int64_t reserved = 0 if hit else size
        if alone and (self.unsettled or growth != reserved):
            self.settle(size, reserved)
        self.end_flush()
        return hit

    cdef int64_t stream(self) except? -1:
        return cuda_stream_key(self.current_stream(self.device).ptr)

    cdef void freed_unseen(self, int64_t size) noexcept:
        """A block has died whose allocation we did not see."""
        cdef Counters* counters = &self.ledger.counts
        if counters.unattributed_bytes >= size:
            self.ledger.sample(now_ns(), counters.in_use_bytes - size, counters.reserved_bytes)

    cdef void released(self, int64_t address, int64_t size, int cause, uint32_t stack) noexcept:
        """Memory on this device is going back to the driver. It may not be the pool's."""
        if not self.sees_segments:
            return
        cdef PoolLedger ledger = self.ledger
        cdef Segment* segment = ledger.spans.next_segment(address - 1)
        cdef int64_t now = now_ns()
        if segment != NULL and segment.address >= address + size:
            segment = NULL
        if segment == NULL:
            if ledger.counts.unattributed_reserved_bytes == 0:
                return
            if self.earlier_addresses.count:
                self.earlier_addresses.clear()
        elif segment.address == address and segment.size == size and segment.used == 0:
            self.flushed_bytes += size
            ledger.release(now, address)
        else:
            ledger.forget(now)
        self.unsettled = True
        self.flushed_ns, self.flush_cause, self.flush_stack = now, cause, stack

    cdef int settle(self, int64_t allocated, int64_t reserved) except -1:
        """Takes the pool's counters, less what is about to be recorded. Nothing is under way."""
        cdef Counters* counters = &self.ledger.counts
        cdef Counters before = self.ledger.counts
        pool = self.pool_reference()
        if pool is None:
            self.end_flush()
            self.unsettled = False
            return 0
        cdef int64_t total = pool.total_bytes() - reserved
        cdef int64_t used = pool.used_bytes() - allocated
        if memcmp(&before, counters, sizeof(Counters)):
            return 0  # CuPy 13 takes locks for its counters, and another thread came in between
        cdef int64_t now = now_ns()
        if used - counters.in_use_bytes + min(counters.unattributed_bytes, 0) > 0:
            # Something bypassed the tap, and may lie anywhere in what we took to be cached.
            self.ledger.forget(now)
        elif total < counters.reserved_bytes - counters.unattributed_reserved_bytes:
            self.ledger.forget(now)  # a segment went back where no destructor of ours saw it
        if self.flush_cause and total < counters.reserved_bytes:
            self.flushed_bytes += counters.reserved_bytes - total
        if total != counters.reserved_bytes and self.earlier_addresses.count:
            self.earlier_addresses.clear()
        self.end_flush()
        self.ledger.sample(now, used, total)
        # Less than our own blocks means that one was freed by hand, which no event will show.
        self.unsettled = counters.unattributed_bytes < 0
        return 0

    cdef void end_flush(self) noexcept:
        """Releases that no other event came between are one flush."""
        if self.flushed_bytes:
            self.ledger.flush(
                max(self.flushed_ns, self.ledger.counts.changed_ns),
                self.flushed_bytes,
                self.flush_cause,
                self.flush_stack,
            )
        self.flushed_bytes = self.flush_cause = 0
