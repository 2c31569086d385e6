cdef Span releasable_part(Segment* segment, Span* span) noexcept nogil
cdef tuple stranded_and_largest(Spans spans)
