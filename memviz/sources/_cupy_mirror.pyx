"""Works out the segments of CuPy's pool on one device, which CuPy does not announce.

A miss reserves a segment of exactly the block's size, and a flush releases the wholly free
segments of one stream or of all. So a block's address and the pool's `total_bytes()` tell what
happened. Where they don't, the layout is dropped as unknown; the totals are always CuPy's own.
"""

import weakref

cimport cython
from libc.stdint cimport int64_t, uint32_t

from memviz.core._history cimport ASKED, REFUSED
from memviz.core._ledger cimport HIT, MISS, Counters, PoolLedger
from memviz.core._table cimport Table
from memviz.core._tree cimport Node
from memviz.core.interpreter cimport now_ns

cdef struct StreamRow:
    int64_t key, stream, releasable_bytes


@cython.final
cdef class Mirror:
    """Makes no CUDA call, so any thread may bring it up to date."""

    def __cinit__(self, PoolLedger ledger not None, pool, bint used_is_cheap):
        self.ledger, self.used_is_cheap = ledger, used_is_cheap
        self.pool_reference = weakref.ref(pool)  # the very object that its blocks hold
        self.total_bytes, self.used_bytes = pool.total_bytes, pool.used_bytes

    cdef int catch_up(self, bint thorough, int64_t just_freed, int cause) except -1:
        """Records what the pool did since the last event. No request may be under way."""
        cdef int64_t cursor = self.ledger.history.cursor
        cdef int64_t used, total = self.total_bytes()
        if total == self.ledger.counters.reserved_bytes and not thorough:
            return 0
        used = self.used_bytes()
        # CuPy 13 takes locks for its counters, so another thread may have come in between.
        if cursor == self.ledger.history.cursor:
            self.settle(now_ns(), used + just_freed, total, cause)
        return 0

    cdef int64_t allocated(
        self, int64_t address, int64_t requested, int64_t size, int64_t stream, uint32_t stack,
        bint alone,
    ) except -1:
        """Unless this request is `alone`, the pool's counters may include others under way."""
        cdef Counters* counters = &self.ledger.counters
        cdef int64_t cursor = self.ledger.history.cursor
        cdef int64_t total = self.total_bytes()
        cdef int64_t used = counters.in_use_bytes
        if alone and self.must_check_used(size, total - counters.reserved_bytes):
            used = self.used_bytes() - size
        alone = alone and cursor == self.ledger.history.cursor

        cdef bint hit = self.is_hit(address, size, stream, total - counters.reserved_bytes, alone)
        cdef int64_t now = now_ns()
        if not hit:
            total -= size
        if alone:
            self.settle(now, used, total, ASKED if hit else REFUSED)
        elif not hit and total < counters.reserved_bytes:
            self.explain_release(now, self.ledger.spans.releasable_bytes, REFUSED)
        if not hit:
            self.ledger.reserve(now, address, size, stream, stack)
        return self.ledger.allocate(
            now, address, requested, size, stream, stack, HIT if hit else MISS
        )

    cdef bint is_hit(
        self, int64_t address, int64_t size, int64_t stream, int64_t growth, bint alone
    ) noexcept:
        cdef Node* segment = self.ledger.spans.segment_at(address)
        cdef bint steady = growth == 0 if alone else growth >= 0
        if segment == NULL:
            # It can only have come from a segment that we never saw reserved.
            return steady and growth < size <= (
                self.ledger.counters.unattributed_reserved_bytes - self.ledger.unplaced_bytes
            )
        # A wholly free segment may have been released, and its address given out again.
        return segment.used > 0 or (
            steady and segment.stream == stream and address + size <= segment.address + segment.size
        )

    cdef bint would_empty_segment(self, int64_t address, int64_t size) noexcept:
        cdef Node* segment = self.ledger.spans.segment_at(address)
        return segment == NULL or segment.used == size

    cdef bint must_check_used(self, int64_t size, int64_t growth) noexcept:
        """Blocks from before the watch die unseen, and would go on counting towards the peak.

        Before CuPy 14.1, `used_bytes()` walks every block. There it is asked only when the
        answer could matter, and at most once for each 1/4096 that the pool's use has grown.
        """
        cdef Counters* counters = &self.ledger.counters
        cdef int64_t in_use = counters.in_use_bytes + size
        if self.used_is_cheap or (growth != 0 and growth != size):
            return True
        if counters.unattributed_bytes == 0:
            return False
        if in_use > counters.reserved_bytes + growth:
            return True
        if in_use > counters.peak_in_use_bytes:
            self.unchecked_bytes += in_use - counters.peak_in_use_bytes
        if self.unchecked_bytes <= in_use >> 12:
            return False
        self.unchecked_bytes = 0
        return True

    cdef int settle(self, int64_t now, int64_t used, int64_t total, int cause) except -1:
        cdef Counters* counters = &self.ledger.counters
        cdef int64_t growth = total - counters.reserved_bytes
        cdef int64_t unseen = used - counters.in_use_bytes + min(counters.unattributed_bytes, 0)
        if growth < 0:
            self.ledger.sample(now, used, counters.reserved_bytes)
            self.explain_release(now, -growth, cause)
        if unseen > 0:
            # Something bypassed the tap, and may lie anywhere in what we took to be cached.
            self.ledger.forget(now, 0)
        self.ledger.sample(now, used, total)
        return 0

    cdef int explain_release(self, int64_t now, int64_t released, int cause) except -1:
        cdef PoolLedger ledger = self.ledger
        cdef bint everything = released >= ledger.spans.releasable_bytes
        cdef int64_t address, stream = 0
        cdef bint one_stream = not everything and stream_holding(ledger, released, &stream)
        cdef Node* segment = ledger.spans.next_segment(0)
        while segment != NULL:
            address = segment.address
            if segment.used == 0:
                if everything or (one_stream and segment.stream == stream):
                    ledger.release(now, address)
                elif not one_stream:
                    ledger.forget(now, address)
            segment = ledger.spans.next_segment(address)
        if released:
            ledger.flush(now, released, cause, 0)
        return 0


cdef bint stream_holding(PoolLedger ledger, int64_t size, int64_t* stream) except -1:
    """Whether just one stream has exactly this much in wholly free segments, and which."""
    cdef Table streams = Table(sizeof(StreamRow))
    cdef StreamRow* row
    cdef Node* segment = ledger.spans.next_segment(0)
    while segment != NULL:
        row = <StreamRow*>streams.insert(2 * segment.stream + 1)
        if row == NULL:
            return False
        row.stream = segment.stream
        row.releasable_bytes += segment.size if segment.used == 0 else 0
        segment = ledger.spans.next_segment(segment.address)
    cdef Py_ssize_t cursor = 0, matches = 0
    row = <StreamRow*>streams.next(&cursor)
    while row != NULL:
        if row.releasable_bytes == size:
            stream[0] = row.stream
            matches += 1
        row = <StreamRow*>streams.next(&cursor)
    return matches == 1
