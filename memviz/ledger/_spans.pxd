cimport cython
from libc.stdint cimport int64_t

from memviz.ledger.processor cimport bit_length

cdef enum:
    SIZE_CLASSES = 64
    # A segment's tag is this bit, plus twice the number of its private pool.
    EXPANDABLE = 1

cdef struct Segment:
    int64_t address, size, stream, used, tag

cdef struct Span:
    int64_t address, size, stream

# A span, in the order that a search for the best fit goes by.
cdef struct Fit:
    int64_t stream, size, address


cdef inline int size_class(int64_t size) noexcept nogil:
    """The exponent of the least power of two that holds `size`."""
    return bit_length(max(size - 1, 0))


@cython.final
cdef class Spans:
    cdef Ordered segments, by_address, by_size
    cdef int64_t releasable_bytes
    cdef bint has_tags
    cdef int64_t class_spans[SIZE_CLASSES]
    cdef int64_t class_bytes[SIZE_CLASSES]

    cdef bint add_segment(self, int64_t address, int64_t size, int64_t stream) noexcept nogil
    cdef void join(self, int64_t address) noexcept nogil
    cdef void split(self, int64_t address) noexcept nogil
    cdef void remove_segment(self, Segment* segment) noexcept nogil
    cdef Segment* segment_at(self, int64_t address) noexcept nogil
    cdef Segment* next_segment(self, int64_t address) noexcept nogil
    cdef bint overlaps(self, int64_t address, int64_t size) noexcept nogil
    cdef Span* span_at(self, int64_t address) noexcept nogil
    cdef Span* first_span(self, int64_t address) noexcept nogil
    cdef Span* next_span(self, Span* span) noexcept nogil
    cdef Fit* best_fit(self, int64_t size, int64_t stream) noexcept nogil
    cdef Fit* next_fit(self, Fit* fit) noexcept nogil
    cdef Fit* largest(self, int64_t stream) noexcept nogil
    cdef bint carve(self, int64_t address, int64_t size, int64_t stream) noexcept nogil
    cdef void restore(self, int64_t address, int64_t size, int64_t stream) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef void add_span(self, Span span) noexcept nogil
    cdef void change_span(self, Span* span, Span new) noexcept nogil
    cdef void remove_span(self, Span* span) noexcept nogil
    cdef inline void index(self, Span* span, int sign) noexcept nogil
