"""How a pool's cache lies at one moment, and whose blocks keep it from being released."""

cimport cython
from libc.stdint cimport INT64_MIN, int64_t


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

cdef struct StreamCache:
    int64_t key, stream, nbytes


cdef Span releasable_part(Segment* segment, Span* span) noexcept nogil:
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


@cython.final
cdef class Survey(Scan):
    """`finish` puts what it found in its `result`."""

    cdef HashTable stranded, streams, holdings, labelled
    cdef int64_t releasable, private, largest
    cdef dict result

    def __cinit__(self, PoolLedger ledger not None):
        self.ledger, self.result = ledger, {}
        self.stranded, self.streams = HashTable(sizeof(Stranded)), HashTable(sizeof(StreamCache))
        self.holdings = HashTable(sizeof(KeyedHolding))
        self.labelled = HashTable(sizeof(KeyedLabelledHolding))

    cdef void run(self) noexcept nogil:
        self.add_cache(self.ledger.spans)
        if not self.add_holdings(self.ledger.blocks, self.ledger.spans, True):
            self.holdings.clear()
            self.add_holdings(self.ledger.blocks, self.ledger.spans, False)
        if self.ledger.labels.count:
            add_labelled_holdings(self.labelled, self.ledger.blocks)

    cdef dict finish(self):
        cdef Py_ssize_t _, cursor = 0
        cdef StreamCache* row
        streams = []
        for _ in range(self.streams.count):
            row = <StreamCache*>self.streams.next(&cursor)
            streams.append([row.stream, row.nbytes])
        self.result.update(
            releasable_bytes=self.releasable,
            private_bytes=self.private,
            largest_free_bytes=self.largest,
            pinned_segments=self.stranded.count,
            streams=sorted(streams),
            holdings=without_keys(self.holdings),
            labelled=without_keys(self.labelled),
        )
        return self.result

    cdef void add_cache(self, Spans spans) noexcept nogil:
        cdef Span* span = spans.first_span(0)
        cdef Segment* segment
        cdef Stranded* row
        cdef int64_t rest
        while span != NULL:
            segment = spans.segment_at(span.address)
            rest = span.size - releasable_part(segment, span).size
            self.releasable += span.size - rest
            if segment.tag >> 1:
                self.private += rest
            else:
                self.largest = max(self.largest, span.size)
                row = <Stranded*>self.stranded.insert(segment.address) if rest else NULL
                if row != NULL:
                    row.nbytes += rest
                self.add_to_stream(segment.stream, span.size)
            span = spans.next_span(span)
        segment = spans.next_segment(0)
        while segment != NULL:
            if not segment.tag >> 1:
                self.add_to_stream(segment.stream, 0)
            segment = spans.next_segment(segment.address)

    cdef void add_to_stream(self, int64_t stream, int64_t nbytes) noexcept nogil:
        cdef int64_t key = stream or INT64_MIN
        cdef StreamCache* row = <StreamCache*>(
            self.streams.insert(key) if self.streams.count < MAX_STREAMS else self.streams.find(key)
        )
        if row != NULL:
            row.stream = stream
            row.nbytes += nbytes

    cdef bint add_holdings(self, HashTable blocks, Spans spans, bint sized) noexcept nogil:
        """By stack and size if `sized`, which fails if that takes too many rows. What a segment has
        stranded is shared among its blocks by their sizes."""
        cdef Py_ssize_t _, cursor = 0
        cdef BlockRow* block
        cdef KeyedHolding* row
        cdef Segment* segment
        cdef Stranded* beside
        cdef double pinned
        cdef int64_t key
        for _ in range(blocks.count):
            block = <BlockRow*>blocks.next(&cursor)
            if block.pending:
                continue
            if sized and (
                block.size >> 40 or block.stack >> 22 or self.holdings.count >= MAX_SIZED_ROWS
            ):
                return False
            key = ((block.size << 22) * sized | block.stack) + 1
            row = <KeyedHolding*>self.holdings.insert(key)
            if row == NULL:
                continue
            row.holding.stack, row.holding.size = block.stack, block.size * sized
            row.holding.blocks += 1
            row.holding.in_use_bytes += block.size
            row.holding.requested_bytes += block.requested
            segment = spans.segment_at(block.address)
            beside = <Stranded*>self.stranded.find(segment.address) if segment != NULL else NULL
            if beside != NULL and segment.used > 0:
                pinned = <double>beside.nbytes * block.size / segment.used
                row.holding.pinned_bytes += <int64_t>pinned
        return True


cdef bytes without_keys(HashTable rows):
    cdef Py_ssize_t _, cursor = 0
    return joined([
        (<char*>rows.next(&cursor))[sizeof(int64_t):rows.stride] for _ in range(rows.count)
    ])


cdef dict survey(PoolLedger ledger):
    """Keeps the GIL, and runs no Python code if collections are off."""
    cdef Survey scan = Survey(ledger)
    scan.run()
    return scan.finish()
