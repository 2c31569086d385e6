"""How a pool's cache lies at one moment, and whose blocks keep it from being released."""

from libc.stdint cimport int64_t


cdef enum:
    MAX_SIZED_ROWS = 4096
    MAX_STREAMS = 256
    SMALL_PAGE = 2 << 20
    LARGE_PAGE = 20 << 20

# Recordings hold these, but for their keys.
cdef struct Holding:
    int64_t stack, size, blocks, in_use_bytes, requested_bytes, pinned_bytes

cdef struct KeyedHolding:
    int64_t key
    Holding holding

cdef struct Stranded:
    int64_t address, nbytes


cdef Span releasable_part(Segment* segment, Span* span) noexcept:
    """PyTorch gives an expandable segment back by the page, and no private pool at all."""
    if segment.tag >> 1 or (segment.used and not segment.tag & EXPANDABLE):
        return Span(span.address, 0, 0)
    if segment.used == 0:
        return span[0]
    cdef int64_t page = SMALL_PAGE if segment.size % LARGE_PAGE else LARGE_PAGE
    cdef int64_t start = span.address - segment.address
    cdef int64_t first = (start + page - 1) // page, pages = (start + span.size) // page - first
    if pages <= 0:
        return Span(span.address, 0, 0)
    return Span(segment.address + first * page, pages * page, 0)


cdef tuple stranded_and_largest(Spans spans):
    """As a survey gives them, but with no walk unless a segment is expandable or private."""
    cdef int64_t stranded = 0, largest = 0
    cdef int exponent
    if not spans.has_tags:
        for exponent in range(<int>SIZE_CLASSES):
            stranded += spans.class_bytes[exponent]
        return stranded - spans.releasable_bytes, spans.by_address.most()
    cdef Span* span = spans.first_span(0)
    cdef Segment* segment
    while span != NULL:
        segment = spans.segment_at(span.address)
        if not segment.tag >> 1:
            stranded += span.size - releasable_part(segment, span).size
            largest = max(largest, span.size)
        span = spans.next_span(span)
    return stranded, largest


cdef tuple releasable_and_private(Spans spans):
    """The bytes of the wholly free segments that are no private pool's, and of those that are."""
    cdef int64_t releasable = spans.releasable_bytes, private = 0
    cdef Segment* segment = spans.next_segment(0) if spans.has_tags else NULL
    while segment != NULL:
        if segment.tag >> 1:
            private += segment.size
            releasable -= segment.size * (segment.used == 0)
        segment = spans.next_segment(segment.address)
    return releasable, private


cdef dict survey(HashTable blocks, Spans spans):
    """Runs no Python code, if collections are off."""
    cdef HashTable stranded = HashTable(sizeof(Stranded))
    cdef int64_t releasable = 0, private = 0, largest = 0, rest
    cdef Span* span = spans.first_span(0)
    cdef Segment* segment
    cdef Stranded* row
    cdef dict by_stream = {}
    while span != NULL:
        segment = spans.segment_at(span.address)
        rest = span.size - releasable_part(segment, span).size
        releasable += span.size - rest
        if segment.tag >> 1:
            private += rest
        else:
            largest = max(largest, span.size)
            row = <Stranded*>stranded.insert(segment.address) if rest else NULL
            if row != NULL:
                row.nbytes += rest
            if segment.stream in by_stream or len(by_stream) < MAX_STREAMS:
                by_stream[segment.stream] = by_stream.get(segment.stream, 0) + span.size
        span = spans.next_span(span)
    segment = spans.next_segment(0)
    while segment != NULL and len(by_stream) < MAX_STREAMS:
        if not segment.tag >> 1:
            by_stream.setdefault(segment.stream, 0)
        segment = spans.next_segment(segment.address)
    return {
        "releasable_bytes": releasable,
        "private_bytes": private,
        "largest_free_bytes": largest,
        "pinned_segments": stranded.count,
        "streams": sorted([[stream, cached] for stream, cached in by_stream.items()]),
        "holdings": holdings(blocks, spans, stranded),
        "labelled": labelled_holdings(blocks),
    }


cdef bytes holdings(HashTable blocks, Spans spans, HashTable stranded):
    """By stack and size, or by stack alone if that is too many rows. What a segment has stranded
    is shared among its blocks by their sizes."""
    cdef HashTable rows = HashTable(sizeof(KeyedHolding))
    cdef Py_ssize_t _, cursor = 0
    cdef bint sized = add_holdings(rows, blocks, spans, stranded, True)
    if not sized:
        rows.clear()
        add_holdings(rows, blocks, spans, stranded, False)
    return b"".join([
        (<char*>&(<KeyedHolding*>rows.next(&cursor)).holding)[:sizeof(Holding)]
        for _ in range(rows.count)
    ])


cdef bint add_holdings(
    HashTable rows, HashTable blocks, Spans spans, HashTable stranded, bint sized
) noexcept:
    cdef Py_ssize_t _, cursor = 0
    cdef BlockRow* block
    cdef KeyedHolding* row
    cdef Segment* segment
    cdef Stranded* beside
    for _ in range(blocks.count):
        block = <BlockRow*>blocks.next(&cursor)
        if block.pending:
            continue
        if sized and (block.size >> 40 or block.stack >> 22 or rows.count >= MAX_SIZED_ROWS):
            return False
        row = <KeyedHolding*>rows.insert(((block.size << 22) * sized | block.stack) + 1)
        if row == NULL:
            continue
        row.holding.stack, row.holding.size = block.stack, block.size * sized
        row.holding.blocks += 1
        row.holding.in_use_bytes += block.size
        row.holding.requested_bytes += block.requested
        segment = spans.segment_at(block.address)
        beside = <Stranded*>stranded.find(segment.address) if segment != NULL else NULL
        if beside != NULL and segment.used > 0:
            row.holding.pinned_bytes += <int64_t>(<double>beside.nbytes * block.size / segment.used)
    return True
