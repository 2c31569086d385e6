cdef Span releasable_part(Segment* segment, Span* span) noexcept
cdef tuple stranded_and_largest(Spans spans)
cdef dict survey(Table blocks, Spans spans)
