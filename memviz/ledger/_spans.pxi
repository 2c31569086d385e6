"""Segments and their free spans, with split and merge."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memset


cdef inline int64_t releasable(Segment* segment) noexcept nogil:
    return 0 if segment.used else segment.size


@cython.final
cdef class Spans:
    """A pool picks blocks from these, and the ledger follows what any pool picked.

    A span belongs to the stream that last used it, and merges only within that stream and
    within its segment. A segment's `used` counts the bytes carved out of it. A pointer to a span
    holds until the spans change, and one to a segment until the segments do.
    """

    def __cinit__(self, bint searchable):
        self.segments = Ordered(sizeof(Segment), 1)
        self.by_address = Ordered(sizeof(Span), 1)
        self.by_size = Ordered(sizeof(Fit), 3) if searchable else None

    cdef bint add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept nogil:
        cdef Segment segment = Segment(address, size, stream, 0, 0)
        if self.segments.insert(&segment) == NULL:
            return False
        self.releasable_bytes += size
        self.add_span(Span(address, size, stream))
        return True

    cdef void join(self, int64_t address) noexcept nogil:
        """Makes one of the segments that meet here, if both are expandable."""
        cdef Segment* low = self.segment_at(address - 1)
        cdef Segment* high = self.segment_at(address)
        if low == NULL or high == NULL or low == high or not low.tag & high.tag & EXPANDABLE:
            return
        low.tag = max(low.tag, high.tag)
        self.releasable_bytes -= releasable(low) + releasable(high)
        low.size += high.size
        low.used += high.used
        self.releasable_bytes += releasable(low)
        self.segments.remove(high)
        cdef Span* span = self.span_at(address)
        cdef Span old
        if span != NULL:
            old = span[0]
            self.carve(address, old.size, old.stream)
            self.restore(address, old.size, old.stream)

    cdef void split(self, int64_t address) noexcept nogil:
        """Makes two of the segment that runs across this address."""
        cdef Segment* low = self.segment_at(address)
        if low == NULL or low.address == address:
            return
        cdef int64_t end = low.address + low.size
        cdef Segment upper = Segment(address, end - address, low.stream, end - address, low.tag)
        if self.segments.insert(&upper) == NULL:
            return
        cdef Span* span = self.span_at(address)
        cdef Span old
        if span != NULL and span.address < address:
            old = span[0]
            self.change_span(span, Span(old.address, address - old.address, old.stream))
            self.add_span(Span(address, old.address + old.size - address, old.stream))
        low = self.segment_at(address - 1)
        cdef Segment* high = self.segment_at(address)
        span = self.first_span(address)
        while span != NULL and span.address < end:
            high.used -= span.size
            span = self.next_span(span)
        self.releasable_bytes -= releasable(low)
        low.size -= high.size
        low.used -= high.used
        self.releasable_bytes += releasable(low) + releasable(high)

    cdef void remove_segment(self, Segment* segment) noexcept nogil:
        cdef Span* span = self.first_span(segment.address)
        while span != NULL and span.address < segment.address + segment.size:
            self.remove_span(span)
            span = self.first_span(segment.address)
        self.releasable_bytes -= releasable(segment)
        self.segments.remove(segment)

    cdef Segment* segment_at(self, int64_t address) noexcept nogil:
        cdef Segment* segment = <Segment*>self.segments.floor(&address)
        return segment if segment != NULL and address < segment.address + segment.size else NULL

    cdef Segment* next_segment(self, int64_t address) noexcept nogil:
        """The first segment that starts above this address."""
        address += 1
        return <Segment*>self.segments.ceiling(&address)

    cdef bint overlaps(self, int64_t address, int64_t size) noexcept nogil:
        """Whether any segment lies in this range."""
        cdef int64_t last = address + size - 1
        cdef Segment* segment = <Segment*>self.segments.floor(&last)
        return segment != NULL and segment.address + segment.size > address

    cdef Span* span_at(self, int64_t address) noexcept nogil:
        cdef Span* span = <Span*>self.by_address.floor(&address)
        return span if span != NULL and address < span.address + span.size else NULL

    cdef Span* first_span(self, int64_t address) noexcept nogil:
        """The first that starts at this address or above."""
        return <Span*>self.by_address.ceiling(&address)

    cdef Span* next_span(self, Span* span) noexcept nogil:
        return <Span*>self.by_address.after(span)

    cdef Fit* best_fit(self, int64_t size, int64_t stream) noexcept nogil:
        """The stream's smallest span that holds `size`; of equals, the lowest."""
        cdef Fit key = Fit(stream, size, 0)
        cdef Fit* fit = <Fit*>self.by_size.ceiling(&key)
        return fit if fit != NULL and fit.stream == stream else NULL

    cdef Fit* next_fit(self, Fit* fit) noexcept nogil:
        cdef Fit* after = <Fit*>self.by_size.after(fit)
        return after if after != NULL and after.stream == fit.stream else NULL

    cdef Fit* largest(self, int64_t stream) noexcept nogil:
        cdef Fit key = Fit(stream, INT64_MAX, 0)
        cdef Fit* fit = <Fit*>self.by_size.floor(&key)
        return fit if fit != NULL and fit.stream == stream else NULL

    cdef bint carve(self, int64_t address, int64_t size, int64_t stream) noexcept nogil:
        """Takes a range out of the span that holds it. False if no span does."""
        cdef Span* span = self.span_at(address)
        if span == NULL or address + size > span.address + span.size:
            return False
        if size == 0:
            return True
        cdef Span rest = Span(address + size, span.address + span.size - address - size, stream)
        if span.address < address:
            self.change_span(span, Span(span.address, address - span.address, span.stream))
            self.add_span(rest)
        elif rest.size:
            self.change_span(span, rest)
        else:
            self.remove_span(span)
        cdef Segment* segment = self.segment_at(address)
        self.releasable_bytes -= releasable(segment)
        segment.used += size
        return True

    cdef void restore(self, int64_t address, int64_t size, int64_t stream) noexcept nogil:
        """Puts a carved range back. A file may tell of one that is not, which is passed over."""
        cdef Segment* segment = self.segment_at(address)
        cdef int64_t end = address + size, last = end - 1
        cdef Span* below = <Span*>self.by_address.floor(&last)
        if segment == NULL or size == 0 or end > segment.address + segment.size:
            return
        if below != NULL and below.address + below.size > address:
            return
        segment.used -= size
        self.releasable_bytes += releasable(segment)
        cdef Span* above = NULL
        if end < segment.address + segment.size:
            above = self.first_span(end) if below == NULL else self.next_span(below)
        if above != NULL and above.address == end and above.stream == stream:
            end += above.size
        else:
            above = NULL
        if (
            address > segment.address
            and below != NULL
            and below.address + below.size == address
            and below.stream == stream
        ):
            self.change_span(below, Span(below.address, end - below.address, stream))
            if above != NULL:
                self.remove_span(above)
        elif above != NULL:
            self.change_span(above, Span(address, end - address, stream))
        else:
            self.add_span(Span(address, size, stream))

    cdef void clear(self) noexcept nogil:
        self.segments.clear()
        self.by_address.clear()
        if self.by_size is not None:
            self.by_size.clear()
        self.releasable_bytes = 0
        memset(self.class_spans, 0, sizeof(self.class_spans))
        memset(self.class_bytes, 0, sizeof(self.class_bytes))

    cdef void add_span(self, Span span) noexcept nogil:
        # A span that finds no memory for its row is not reused until its segment is released.
        if span.size and self.by_address.insert(&span) != NULL:
            self.index(&span, 1)

    cdef void change_span(self, Span* span, Span new) noexcept nogil:
        """Moves no span's row."""
        self.index(span, -1)
        self.by_address.replace(span, &new)
        self.index(span, 1)

    cdef void remove_span(self, Span* span) noexcept nogil:
        self.index(span, -1)
        self.by_address.remove(span)

    cdef inline void index(self, Span* span, int sign) noexcept nogil:
        """A pool needs its spans by size, and a ledger only their count in each size class."""
        cdef Fit fit = Fit(span.stream, span.size, span.address)
        cdef int exponent
        if self.by_size is None:
            exponent = size_class(span.size)
            self.class_spans[exponent] += sign
            self.class_bytes[exponent] += sign * span.size
        elif sign > 0:
            self.by_size.insert(&fit)
        else:
            self.by_size.remove(&fit)
