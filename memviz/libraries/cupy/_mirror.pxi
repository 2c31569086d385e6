"""Follows one of CuPy's pools or allocators on one device.

A miss reserves a segment of exactly the block's size, so a block outside every known segment is
either a miss or a hit in memory from before. CuPy's counters tell which, and win for the totals.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcmp

from memviz.ledger._native cimport (
    ALLOCATE, HIT, MISS, RAW, UNKNOWN, BlockRow, Counters, HashTable, PoolLedger, Record, Segment,
    Translator, drain, submit,
)
from memviz.ledger.interpreter cimport now_ns
from memviz.ledger.streams cimport cuda_stream_key

cdef enum:
    MAX_KNOWN_ADDRESSES = 65536
    FROM_BEFORE = 0

# An address that was found to lie in a segment. That holds while the `layout` does or, for a
# segment FROM_BEFORE, until any such is released.
cdef struct KnownAddress:
    int64_t address, stream, layout


@cython.final
@cython.no_gc
cdef class Mirror(Translator):
    """It is `unsettled` when the pool's counters may have news.

    `pool_reference()` gives what has `used_bytes()` and `total_bytes()`, or None if nothing does.
    For a MemoryPool it is the very weak reference that its blocks hold.

    Frees, and hits at known addresses, go through the queue. So whatever reads the ledger here
    drains that first, and again after each call to CuPy.
    """

    def __cinit__(
        self, PoolLedger ledger not None, pool_reference, int device, current_stream,
        bint sees_segments,
    ):
        self.ledger, self.pool_reference, self.device = ledger, pool_reference, device
        self.current_stream, self.sees_segments = current_stream, sees_segments
        self.known_addresses = HashTable(sizeof(KnownAddress))
        self.segment_starts = HashTable(sizeof(int64_t))  # which can be read with no drain

    def __dealloc__(self):
        drain()

    cdef inline int64_t layout(self) noexcept:
        return self.ledger.layout + self.releases

    cdef int64_t allocated(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack, bint alone
    ) except -1:
        """Gives the block's time. Unless this request is `alone`, the pool's counters may include
        others under way."""
        if not self.sees_segments:
            return self.allocated_anywhere(address, requested, size, stack)
        cdef KnownAddress* known = <KnownAddress*>self.known_addresses.find(address)
        if known == NULL or self.unsettled or known.layout not in (FROM_BEFORE, self.layout()):
            return self.allocated_elsewhere(address, requested, size, stack, alone)
        cdef Record hit = Record(
            0, address, size, requested, known.stream, 0, stack, 0, ALLOCATE, HIT, 0, 0, 0, 0
        )
        submit(<PyObject*>self.ledger, &hit)
        return hit.time_ns

    cdef void freed(self, int64_t address, int64_t made_ns) noexcept:
        cdef Record event = Record(0, address, 0, made_ns, 0, 0, 0, 0, RAW, 0, 0, 0, 0, 0)
        self.end_flush()
        self.live_blocks -= 1
        submit(<PyObject*>self, &event)

    cdef void take(self, const Record* record, const Record* following) noexcept nogil:
        """After a free by hand, another block may have the address by the time that this dies."""
        cdef BlockRow* block = <BlockRow*>self.ledger.blocks.find(record.address)
        self.ledger.counts.lost_events += record.after
        if block != NULL and block.time_ns == record.amount:
            self.ledger.free(record.time_ns, record.address, 0)

    cdef int64_t allocated_elsewhere(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack, bint alone
    ) except -1:
        cdef Segment* segment = self.segment_at(address)
        cdef KnownAddress* row = <KnownAddress*>self.known_addresses.find(address)
        cdef KnownAddress found = KnownAddress(address, 0, FROM_BEFORE)
        cdef bint hit = True, known = segment != NULL or (row != NULL and row.layout == FROM_BEFORE)
        if segment != NULL:
            found.stream, found.layout = segment.stream, self.layout()
        else:
            found.stream = row.stream if known else self.stream()
        if self.unsettled or not known:
            hit = self.look_closer(size, known, alone)

        cdef int64_t now = now_ns()
        if not hit:
            self.ledger.reserve(now, address, size, found.stream, stack)
            self.segment_starts.insert(address)
            found.layout = self.layout()
        if segment != NULL or not known:
            if self.known_addresses.count >= MAX_KNOWN_ADDRESSES:
                self.forget_addresses()
            if (row := <KnownAddress*>self.known_addresses.insert(address)) != NULL:
                row[0] = found
        self.ledger.allocate(
            now, address, requested, size, found.stream, stack, HIT if hit else MISS
        )
        return now

    cdef int64_t allocated_anywhere(
        self, int64_t address, int64_t requested, int64_t size, uint32_t stack
    ) except -1:
        cdef Counters* counters = &self.ledger.counts
        cdef int64_t now, total, stream = self.stream()
        cdef int outcome = UNKNOWN
        pool = self.pool_reference()
        if pool is not None:
            total = pool.total_bytes()
            drain()
            outcome = MISS if total > counters.reserved_bytes else HIT
            total = max(total, counters.in_use_bytes + size)
            self.ledger.sample(now_ns(), counters.in_use_bytes, total)
        now = now_ns()
        self.ledger.allocate(now, address, requested, size, stream, stack, outcome)
        return now

    cdef void forget_addresses(self) noexcept:
        if self.known_addresses.count:
            self.known_addresses.clear()

    cdef Segment* segment_at(self, int64_t address) noexcept:
        drain()
        return self.ledger.spans.segment_at(address)

    cdef bint may_own(self, int64_t address, int64_t size) noexcept:
        """False if this is only a view into a segment."""
        cdef Segment* segment = self.segment_at(address)
        return segment == NULL or (segment.size == size and segment.used == 0)

    cdef bint look_closer(self, int64_t size, bint known, bint alone) except -1:
        """Whether a block was a hit. Records what the pool did before it, such as a flush."""
        cdef Counters* counters = &self.ledger.counts
        cdef int64_t growth = self.pool_reference().total_bytes()
        drain()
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
        drain()
        if counters.unattributed_bytes >= size:
            self.ledger.sample(now_ns(), counters.in_use_bytes - size, counters.reserved_bytes)

    cdef void released(self, int64_t address, int64_t size, int cause, uint32_t stack) noexcept:
        """Memory on this device is going back to the driver. It may not be the pool's."""
        if not self.sees_segments:
            return
        cdef void* start = self.segment_starts.find(address)
        if start != NULL:
            self.segment_starts.remove(start)
        drain()
        cdef PoolLedger ledger = self.ledger
        cdef Segment* segment = ledger.spans.next_segment(address - 1)
        cdef int64_t now = now_ns()
        if segment != NULL and segment.address >= address + size:
            segment = NULL
        if segment == NULL:
            if ledger.counts.unattributed_reserved_bytes == 0:
                return
            self.forget_addresses()
        elif segment.address == address and segment.size == size and segment.used == 0:
            self.flushed_bytes += size
            self.releases += 1
            ledger.release(now, address)
        else:
            ledger.forget(now)
        self.unsettled = True
        self.flushed_ns, self.flush_cause, self.flush_stack = now, cause, stack

    cdef int settle(self, int64_t allocated, int64_t reserved) except -1:
        """Takes the pool's counters, less what is about to be recorded. Nothing is under way."""
        drain()
        cdef Counters* counters = &self.ledger.counts
        cdef Counters before = self.ledger.counts
        pool = self.pool_reference()
        if pool is None:
            self.end_flush()
            self.unsettled = False
            return 0
        cdef int64_t total = pool.total_bytes() - reserved
        cdef int64_t used = pool.used_bytes() - allocated
        drain()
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
        if total != counters.reserved_bytes:
            self.forget_addresses()
        self.end_flush()
        self.ledger.sample(now, used, total)
        # Less than our own blocks means that one was freed by hand, which no event will show.
        self.unsettled = counters.unattributed_bytes < 0
        return 0

    cdef void end_flush(self) noexcept:
        """Releases that no other event came between are one flush."""
        if self.flushed_bytes:
            drain()
            self.ledger.flush(
                max(self.flushed_ns, self.ledger.counts.changed_ns),
                self.flushed_bytes,
                self.flush_cause,
                self.flush_stack,
            )
        self.flushed_bytes = self.flush_cause = 0
