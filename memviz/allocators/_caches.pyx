"""The free lists of the built-in pools."""

cimport cython
from libc.stdint cimport INT64_MIN, int64_t

from memviz.core._spans cimport Spans
from memviz.core._tree cimport Key, Node, Tree
from memviz.core.streams cimport SHARED_STREAM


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
        cdef Node* span = self.spans.best_fit(size[0], stream)
        cdef Node* recorded
        if span == NULL:
            return 0
        if self.recorded_address and self.recorded_address != span.address:
            recorded = self.spans.span_at(self.recorded_address)
            if recorded != NULL and recorded.size == span.size and recorded.stream == stream:
                span = recorded
        return self.spans.carve_front(span, size[0], stream)

    cdef int64_t take_as_recorded(self, int64_t* size, int64_t list_key) noexcept:
        cdef int64_t nbytes = self.recorded_bytes
        self.recorded_bytes = 0
        if nbytes < size[0] or not self.spans.carve(self.recorded_address, nbytes, list_key):
            return 0
        size[0] = nbytes
        return self.recorded_address

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.spans.restore(address, size, stream)

    cdef bint may_release(self, Node* segment) noexcept:
        """If so, this wholly free segment is about to go."""
        return True

    cdef int64_t pop_segment(self) noexcept:
        cdef Node* segment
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
        cdef Node* span = self.spans.best_fit(size, stream)
        cdef int64_t unused = self.unused_to - self.unused_from
        cdef Node* holder
        if size <= unused and (
            span == NULL
            or unused < span.size
            or (unused == span.size and self.unused_from < span.address)
        ):
            holder = self.spans.span_at(self.unused_from)
            if holder != NULL and holder.stream != stream:
                return self.unused_from if self.spans.carve(self.unused_from, size, stream) else 0
        return self.spans.carve_front(span, size, stream) if span != NULL else 0

    cdef bint may_release(self, Node* segment) noexcept:
        if segment.stream == SHARED_STREAM:
            self.unused_from = self.unused_to = 0
        return True


@cython.final
cdef class BucketCache(Cache):
    """One last-in, first-out list for each stream and size."""

    cdef Tree blocks
    cdef int64_t age, cutoff_bytes
    cdef bint by_page, by_power

    def __cinit__(self, str rounding, int cutoff):
        self.blocks = Tree()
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
        cdef Node* block = self.blocks.ceiling(Key(stream, size[0], INT64_MIN))
        if block == NULL or block.key.first != stream or block.key.second != size[0]:
            return 0
        cdef int64_t address = block.address
        self.blocks.remove(block.key)
        return address

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.age -= 1
        cdef Node* block = self.blocks.insert(Key(stream, size, self.age))
        if block != NULL:
            block.address = address

    cdef int64_t pop_segment(self) noexcept:
        cdef Node* block = self.blocks.ceiling(Key(INT64_MIN, 0, 0))
        if block == NULL:
            return 0
        cdef int64_t size = block.key.second
        return self.take(&size, block.key.first)
