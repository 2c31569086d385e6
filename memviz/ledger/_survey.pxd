cdef Span releasable_part(Segment* segment, Span* span) noexcept
cdef tuple stranded_and_largest(Spans spans)
cdef dict survey(HashTable blocks, Spans spans)
