"""Segments and their free spans, with split and merge."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memset

from memviz.core._tree cimport Key, Node, Tree


cdef inline Node* containing(Tree tree, int64_t address) noexcept:
    cdef Node* node = tree.floor(Key(address, 0, 0))
    return node if node != NULL and address < node.address + node.size else NULL


cdef inline int64_t releasable(Node* segment) noexcept:
    return 0 if segment.used else segment.size


@cython.final
cdef class Spans:
    """A pool picks blocks from these, and the ledger follows what any pool picked.

    A span belongs to the stream that last used it, and merges only within that stream and
    within its segment. A segment's `used` counts the bytes carved out of it.
    """

    def __cinit__(self, bint searchable):
        self.segments = Tree()
        self.by_address = Tree()
        self.by_size = Tree() if searchable else None

    cdef bint add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept:
        cdef Node* segment = self.segments.insert(Key(address, 0, 0))
        if segment == NULL:
            return False
        segment.address, segment.size, segment.stream = address, size, stream
        self.releasable_bytes += size
        self.add_span(address, size, stream)
        return True

    cdef void join(self, int64_t address) noexcept:
        """Makes one of the segments that meet here, if both are expandable."""
        cdef Node* low = self.segment_at(address - 1)
        cdef Node* high = self.segment_at(address)
        if low == NULL or high == NULL or low == high or not low.tag & high.tag & EXPANDABLE:
            return
        low.tag = max(low.tag, high.tag)
        self.releasable_bytes -= releasable(low) + releasable(high)
        low.size += high.size
        low.used += high.used
        self.releasable_bytes += releasable(low)
        self.segments.remove(high.key)
        cdef Node* span = self.span_at(address)
        cdef Node old
        if span != NULL:
            old = span[0]
            self.carve(address, old.size, old.stream)
            self.restore(address, old.size, old.stream)

    cdef void split(self, int64_t address) noexcept:
        """Makes two of the segment that runs across this address."""
        cdef Node* low = self.segment_at(address)
        if low == NULL or low.address == address:
            return
        cdef Node* high = self.segments.insert(Key(address, 0, 0))
        if high == NULL:
            return
        cdef int64_t end = low.address + low.size
        cdef Node* span = self.span_at(address)
        cdef Node old
        if span != NULL:
            old = span[0]
            self.remove_span(span)
            self.add_span(old.address, address - old.address, old.stream)
            self.add_span(address, old.address + old.size - address, old.stream)
        high.address, high.stream, high.tag = address, low.stream, low.tag
        high.size = high.used = end - address
        span = self.by_address.ceiling(high.key)
        while span != NULL and span.address < end:
            high.used -= span.size
            span = self.by_address.ceiling(Key(span.address + 1, 0, 0))
        self.releasable_bytes -= releasable(low)
        low.size -= high.size
        low.used -= high.used
        self.releasable_bytes += releasable(low) + releasable(high)

    cdef void remove_segment(self, Node* segment) noexcept:
        cdef Node* span = self.by_address.ceiling(segment.key)
        while span != NULL and span.address < segment.address + segment.size:
            self.remove_span(span)
            span = self.by_address.ceiling(segment.key)
        self.releasable_bytes -= releasable(segment)
        self.segments.remove(segment.key)

    cdef Node* segment_at(self, int64_t address) noexcept:
        return containing(self.segments, address)

    cdef Node* next_segment(self, int64_t address) noexcept:
        """The first segment that starts above this address."""
        return self.segments.ceiling(Key(address + 1, 0, 0))

    cdef bint overlaps(self, int64_t address, int64_t size) noexcept:
        """Whether any segment lies in this range."""
        cdef Node* segment = self.segments.floor(Key(address + size - 1, 0, 0))
        return segment != NULL and segment.address + segment.size > address

    cdef Node* span_at(self, int64_t address) noexcept:
        return containing(self.by_address, address)

    cdef Node* best_fit(self, int64_t size, int64_t stream) noexcept:
        """The stream's smallest span that holds `size`; of equals, the lowest."""
        cdef Node* span = self.by_size.ceiling(Key(stream, size, 0))
        return span if span != NULL and span.stream == stream else NULL

    cdef Node* next_fit(self, Node* span) noexcept:
        """The span that comes after this one, in the order that `best_fit` goes by."""
        cdef Node* after = self.by_size.ceiling(Key(span.stream, span.size, span.address + 1))
        return after if after != NULL and after.stream == span.stream else NULL

    cdef Node* largest(self, int64_t stream) noexcept:
        cdef Node* span = self.by_size.floor(Key(stream, INT64_MAX, 0))
        return span if span != NULL and span.stream == stream else NULL

    cdef bint carve(self, int64_t address, int64_t size, int64_t stream) noexcept:
        """Takes a range out of the span that holds it. False if no span does."""
        cdef Node* span = self.span_at(address)
        if span == NULL or address + size > span.address + span.size:
            return False
        cdef Node old = span[0]
        self.remove_span(span)
        self.add_span(old.address, address - old.address, old.stream)
        self.add_span(address + size, old.address + old.size - address - size, stream)
        cdef Node* segment = self.segment_at(address)
        self.releasable_bytes -= releasable(segment)
        segment.used += size
        return True

    cdef int64_t carve_front(self, Node* span, int64_t size, int64_t stream) noexcept:
        cdef int64_t address = span.address
        return address if self.carve(address, size, stream) else 0

    cdef void restore(self, int64_t address, int64_t size, int64_t stream) noexcept:
        """Puts a carved range back."""
        cdef Node* segment = self.segment_at(address)
        cdef int64_t end = address + size
        cdef Node* span
        if segment == NULL:
            return
        segment.used -= size
        self.releasable_bytes += releasable(segment)
        if address > segment.address:
            span = self.span_at(address - 1)
            if span != NULL and span.stream == stream:
                address = span.address
                self.remove_span(span)
        if end < segment.address + segment.size:
            span = self.span_at(end)
            if span != NULL and span.stream == stream:
                end = span.address + span.size
                self.remove_span(span)
        self.add_span(address, end - address, stream)

    cdef void clear(self) noexcept:
        self.segments.clear()
        self.by_address.clear()
        if self.by_size is not None:
            self.by_size.clear()
        self.releasable_bytes = 0
        memset(self.class_spans, 0, sizeof(self.class_spans))
        memset(self.class_bytes, 0, sizeof(self.class_bytes))

    cdef void add_span(self, int64_t address, int64_t size, int64_t stream) noexcept:
        # A span that finds no memory for its node is not reused until its segment is released.
        if size == 0:
            return
        cdef Node* span = self.by_address.insert(Key(address, 0, 0))
        if span == NULL:
            return
        span.address, span.size, span.stream = address, size, stream
        cdef int exponent = size_class(size)
        self.class_spans[exponent] += 1
        self.class_bytes[exponent] += size
        if self.by_size is not None:
            span = self.by_size.insert(Key(stream, size, address))
            if span != NULL:
                span.address, span.size, span.stream = address, size, stream

    cdef void remove_span(self, Node* span) noexcept:
        cdef int exponent = size_class(span.size)
        self.class_spans[exponent] -= 1
        self.class_bytes[exponent] -= span.size
        if self.by_size is not None:
            self.by_size.remove(Key(span.stream, span.size, span.address))
        self.by_address.remove(span.key)
