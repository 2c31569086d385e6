"""The free lists of the built-in pools."""

cimport cython
from libc.stdint cimport INT64_MIN, int64_t

from memviz.core._spans cimport Spans
from memviz.core._tree cimport Key, Node, Tree
from memviz.core.streams cimport SHARED_STREAM


cdef inline int64_t round_up(int64_t nbytes, int64_t step) noexcept:
    return (nbytes + step - 1) // step * step


cdef class Cache:
    """One device's free lists. An address of 0 means none."""

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.put(address, size, stream)

    cdef int64_t rounded(self, int64_t nbytes) noexcept:
        return nbytes

    cdef int64_t take(self, int64_t size, int64_t stream) noexcept:
        return 0

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        pass

    cdef int64_t pop_segment(self) noexcept:
        """Gives up a wholly free segment."""
        return 0


@cython.final
cdef class ArenaCache(Cache):
    """Best fit, with split and merge.

    Blocks are cut from the front of a span, so the part of a shared segment that no stream has
    used yet is always its end. Any stream may take from there, whichever span it is part of.
    """

    cdef Spans spans
    cdef int64_t unused_from, unused_to, popped

    def __cinit__(self):
        self.spans = Spans(True)

    cdef void add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.spans.add_segment(address, size, stream)
        if stream == SHARED_STREAM:
            self.unused_from, self.unused_to = address, address + size

    cdef int64_t rounded(self, int64_t nbytes) noexcept:
        return round_up(nbytes, 512)

    cdef int64_t take(self, int64_t size, int64_t stream) noexcept:
        cdef Node* span = self.spans.best_fit(size, stream)
        cdef int64_t address = span.address if span != NULL else 0
        cdef int64_t unused = self.unused_to - self.unused_from
        cdef Node* holder
        if size <= unused and (
            span == NULL
            or unused < span.size
            or (unused == span.size and self.unused_from < address)
        ):
            holder = self.spans.span_at(self.unused_from)
            if holder != NULL and holder.stream != stream:
                address = self.unused_from
        if address == 0 or not self.spans.carve(address, size, stream):
            return 0
        if address <= self.unused_from < address + size <= self.unused_to:
            self.unused_from = address + size
        return address

    cdef void put(self, int64_t address, int64_t size, int64_t stream) noexcept:
        self.spans.restore(address, size, stream)

    cdef int64_t pop_segment(self) noexcept:
        cdef Node* segment
        # The search goes on from the last one found, so that a flush visits each segment once.
        while self.spans.releasable_bytes:
            segment = self.spans.next_segment(self.popped)
            self.popped = segment.address if segment != NULL else 0
            if segment != NULL and segment.used == 0:
                if segment.stream == SHARED_STREAM:
                    self.unused_from = self.unused_to = 0
                self.spans.remove_segment(segment)
                return self.popped
        return 0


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

    cdef int64_t take(self, int64_t size, int64_t stream) noexcept:
        cdef Node* block = self.blocks.ceiling(Key(stream, size, INT64_MIN))
        if block == NULL or block.key.first != stream or block.key.second != size:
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
        cdef Node* block = self.blocks.root
        return self.take(block.key.second, block.key.first) if block != NULL else 0
