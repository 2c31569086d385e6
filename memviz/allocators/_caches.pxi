"""The free lists of the built-in pools."""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t

from memviz.ledger._native cimport Fit, Ordered, Segment, Span, Spans
from memviz.ledger.streams cimport SHARED_STREAM


cdef class Cache:
    """One device's free lists. An address of 0 means none.

    Only a replay sets the attributes, before a request: the private pool that it is made to, where
    the recorded run put it, and, if it must go exactly there, the size that it had.
    """

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.put(address, size, stream)

    cdef int64_t rounded(self, int64_t nbytes) noexcept:
        return nbytes

    cdef int64_t take(self, int64_t* size, int64_t stream) noexcept:
        """Raises the size, if the block keeps more than was asked for."""
        return 0

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        pass

    cdef int64_t pop_segment(self) noexcept:
        """Gives up a wholly free segment."""
        return 0


cdef class SpanCache(Cache):
    """Best fit, with split and merge. This alone is CuPy's pool.

    CuPy picks any of the spans that fit equally well, so this picks the recorded one.
    """

    def __cinit__(self):
        self.spans = Spans(True)

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.spans.add_segment(address, size, stream)

    cdef int64_t rounded(self, int64_t nbytes) noexcept:
        return round_up(nbytes, 512)

    cdef int64_t take(self, int64_t* size, int64_t stream) noexcept:
        if self.recorded_bytes:
            return self.take_as_recorded(size, stream)
        cdef Fit* fit = self.spans.best_fit(size[0], stream)
        if fit == NULL:
            return 0
        cdef Span* recorded
        if self.recorded_address and self.recorded_address != fit.address:
            recorded = self.spans.span_at(self.recorded_address)
            if recorded != NULL and recorded.size == fit.size and recorded.stream == stream:
                return self.carve(recorded.address, size[0], stream)
        return self.carve(fit.address, size[0], stream)

    cdef int64_t carve(self, int64_t address, int64_t size, int64_t stream) noexcept:
        return address if self.spans.carve(address, size, stream) else 0

    cdef int64_t take_as_recorded(self, int64_t* size, int64_t list_key) noexcept:
        cdef int64_t nbytes = self.recorded_bytes
        self.recorded_bytes = 0
        if nbytes < size[0] or not self.spans.carve(self.recorded_address, nbytes, list_key):
            return 0
        size[0] = nbytes
        return self.recorded_address

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.spans.restore(address, size, stream)

    cdef bint may_release(self, Segment* segment) noexcept:
        """If so, this wholly free segment is about to go."""
        return True

    cdef int64_t pop_segment(self) noexcept:
        cdef Segment* segment
        cdef int laps = 0
        # The search goes on from the last one found, so that a flush visits each segment once.
        while self.spans.releasable_bytes and laps < 2:
            segment = self.spans.next_segment(self.popped)
            self.popped = segment.address if segment != NULL else 0
            laps += segment == NULL
            if segment != NULL and segment.used == 0 and self.may_release(segment):
                self.spans.remove_segment(segment)
                return self.popped
        return 0


@cython.final
cdef class ArenaCache(SpanCache):
    """Ties go to the lowest address, and one segment is shared between streams.

    Blocks are cut from the front of a span, so the part of a shared segment that no stream has
    used yet is always its end. Any stream may take from there, whichever span it is part of.
    """

    cdef int64_t unused_from, unused_to

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.spans.add_segment(address, size, stream)
        if stream == SHARED_STREAM:
            self.unused_from, self.unused_to = address, address + size

    cdef int64_t take(self, int64_t* size, int64_t stream) noexcept:
        cdef int64_t address = (
            self.take_as_recorded(size, stream) if self.recorded_bytes
            else self.take_best(size[0], stream)
        )
        if address and self.unused_from < address + size[0] <= self.unused_to:
            self.unused_from = address + size[0]
        return address

    cdef int64_t take_best(self, int64_t size, int64_t stream) noexcept:
        cdef Fit* span = self.spans.best_fit(size, stream)
        cdef int64_t unused = self.unused_to - self.unused_from
        cdef Span* holder
        if size <= unused and (
            span == NULL
            or unused < span.size
            or (unused == span.size and self.unused_from < span.address)
        ):
            holder = self.spans.span_at(self.unused_from)
            if holder != NULL and holder.stream != stream:
                return self.carve(self.unused_from, size, stream)
        return self.carve(span.address, size, stream) if span != NULL else 0

    cdef bint may_release(self, Segment* segment) noexcept:
        if segment.stream == SHARED_STREAM:
            self.unused_from = self.unused_to = 0
        return True


cdef struct Cached:
    int64_t stream, size, age, address


@cython.final
cdef class BucketCache(Cache):
    """One last-in, first-out list for each stream and size."""

    cdef Ordered blocks
    cdef int64_t age, cutoff_bytes
    cdef bint by_page, by_power

    def __cinit__(self, str rounding, int cutoff):
        self.blocks = Ordered(sizeof(Cached), 3)
        self.by_page, self.by_power = rounding == "page", rounding == "round"
        self.cutoff_bytes = <int64_t>1 << cutoff

    cdef int64_t rounded(self, int64_t nbytes) noexcept:
        cdef int64_t size = 4096
        if self.by_page:
            return round_up(nbytes, 2 << 20 if nbytes > 2 << 20 else size)
        if not self.by_power:
            return nbytes + 32
        if nbytes > self.cutoff_bytes:
            return round_up(nbytes, self.cutoff_bytes)
        while size < nbytes:
            size <<= 1
        return size

    cdef int64_t take(self, int64_t* size, int64_t stream) noexcept:
        cdef Cached key = Cached(stream, size[0], INT64_MIN, 0)
        cdef Cached* block = <Cached*>self.blocks.ceiling(&key)
        if block == NULL or block.stream != stream or block.size != size[0]:
            return 0
        cdef int64_t address = block.address
        self.blocks.remove(block)
        return address

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.age -= 1
        cdef Cached block = Cached(stream, size, self.age, address)
        self.blocks.insert(&block)

    cdef int64_t pop_segment(self) noexcept:
        cdef Cached last = Cached(INT64_MAX, INT64_MAX, 0, 0)
        cdef Cached* block = <Cached*>self.blocks.floor(&last)
        if block == NULL:
            return 0
        last = block[0]
        self.blocks.remove(block)
        return last.address
