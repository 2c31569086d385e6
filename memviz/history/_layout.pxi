"""A pool's segments as a bounded list of pieces, in the order of their addresses."""

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc, qsort

from memviz.ledger._native cimport (
    BlockRow, PoolLedger, Scan, Segment, Span, drain_for_a_reader, releasable_part, run_scans,
)
from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable

# The same numbers as layout.State.
cdef enum:
    LIVE, PENDING_FREE, STRANDED, RELEASABLE, PRIVATE, MIXED

cdef struct Piece:
    int64_t address, size, state, stream, blocks, in_use, requested, stack, time_ns, largest, label


cdef int by_address(const void* a, const void* b) noexcept nogil:
    cdef int64_t first = (<BlockRow*>a).address, second = (<BlockRow*>b).address
    return (first > second) - (first < second)


@cython.final
cdef class Writer:
    """Pieces below `grain` run together, and so do segments below `segment_grain`."""

    cdef list segments, pieces
    cdef Piece run
    cdef int64_t grain, segment_grain, address, size, count

    cdef begin_segment(self, int64_t address, int64_t size):
        if self.size >= self.segment_grain or size >= self.segment_grain:
            self.end_segment()
        self.address = self.address if self.count else address
        self.size += size
        self.count += 1

    cdef end_segment(self):
        self.end_run()
        if self.count:
            self.segments.append((self.address, self.size, self.count, self.pieces))
        self.pieces, self.size, self.count = [], 0, 0

    cdef add(self, Piece piece):
        cdef Piece* run = &self.run
        if piece.size <= 0:
            return
        if run.size >= self.grain or piece.size >= self.grain:
            self.end_run()
        if run.size == 0:
            self.run = piece
            return
        if piece.largest > run.largest:
            run.largest, run.stack, run.time_ns = piece.largest, piece.stack, piece.time_ns
            run.label = piece.label
        run.state = piece.state if piece.state == run.state else MIXED
        run.size += piece.size
        run.blocks += piece.blocks
        run.in_use += piece.in_use
        run.requested += piece.requested

    cdef end_run(self):
        cdef Piece* p = &self.run
        if p.size:
            self.pieces.append((
                p.address, p.size, p.state, p.stream, p.blocks, p.in_use, p.requested, p.stack,
                p.label, p.time_ns,
            ))
        p.size = 0

    cdef add_block(self, BlockRow* b):
        self.add(Piece(
            b.address, b.size, PENDING_FREE if b.pending else LIVE, b.stream, 1,
            b.size * (not b.pending), b.requested, b.stack, b.time_ns, b.size, b.label,
        ))

    cdef add_free(self, Segment* segment, int64_t address, int64_t end):
        cdef Span span = Span(address, end - address, 0)
        if end <= address:
            return
        cdef Span part = releasable_part(segment, &span)
        cdef int kept = PRIVATE if segment.tag >> 1 else STRANDED
        cdef int64_t after = part.address + part.size
        self.add(Piece(address, part.address - address, kept, segment.stream, 0, 0, 0, 0, 0, 0, 0))
        self.add(Piece(part.address, part.size, RELEASABLE, segment.stream, 0, 0, 0, 0, 0, 0, 0))
        self.add(Piece(after, end - after, kept, segment.stream, 0, 0, 0, 0, 0, 0, 0))


cdef class BlockCopy(Scan):
    cdef BlockRow* blocks
    cdef Py_ssize_t count

    def __cinit__(self, PoolLedger ledger not None):
        self.ledger, self.count = ledger, ledger.blocks.count
        self.blocks = <BlockRow*>malloc(max(self.count, 1) * sizeof(BlockRow))
        if self.blocks == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.blocks)

    cdef void run(self) noexcept nogil:
        cdef Py_ssize_t index, place = 0
        for index in range(self.count):
            self.blocks[index] = (<BlockRow*>self.ledger.blocks.next(&place))[0]


def lay_out(PoolLedger ledger not None, Py_ssize_t most_pieces, Py_ssize_t most_segments):
    """(address, size, count, pieces) of each segment or run of them, with the fields of
    layout.Piece. Blocks in no known segment come last, as a run of no segments."""
    cdef BlockCopy copy
    drain_for_a_reader()
    loose = ledger.unplaced_bytes if ledger.has_segments else ledger.counts.reserved_bytes
    cdef bint collecting = PyGC_Disable()
    try:
        copy, segments = BlockCopy(ledger), segments_of(ledger)
        scans = [copy]
    finally:
        if collecting:
            PyGC_Enable()
    run_scans(scans)
    with nogil:
        qsort(copy.blocks, copy.count, sizeof(BlockRow), by_address)
    return write(copy.blocks, copy.count, segments, loose, most_pieces, most_segments)


cdef list write(
    BlockRow* blocks, Py_ssize_t count, Rows rows, int64_t loose_bytes,
    Py_ssize_t most_pieces, Py_ssize_t most_segments,
):
    cdef Writer writer = Writer()
    cdef Py_ssize_t _, index, segments = rows.count
    cdef int64_t at, end, total = loose_bytes
    cdef Segment* segment = <Segment*>rows.data
    for index in range(segments):
        total += segment[index].size
    writer.segments, writer.pieces = [], []
    writer.grain = 2 * total // most_pieces + 1 if 2 * count + segments > most_pieces else 0
    writer.segment_grain = 2 * total // most_segments + 1 if segments > most_segments else 0

    index = 0
    for _ in range(segments):
        at, end = segment.address, segment.address + segment.size
        writer.begin_segment(at, segment.size)
        while index < count and blocks[index].address < end:
            if blocks[index].address >= at and blocks[index].size <= end - blocks[index].address:
                writer.add_free(segment, at, blocks[index].address)
                writer.add_block(blocks + index)
                at, blocks[index].size = blocks[index].address + blocks[index].size, 0
            index += 1
        writer.add_free(segment, at, end)
        segment += 1
    writer.end_segment()

    total = 0
    for index in range(count):
        writer.add_block(blocks + index)
        total += blocks[index].size
    writer.end_run()
    if total:
        writer.segments.append((writer.pieces[0][0], total, 0, writer.pieces))
    return writer.segments
