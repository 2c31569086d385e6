"""A pool's ledger as plain data, and back.

The tables are rows of 64-bit integers, as the structs here lay them out. Recordings hold them,
so they change only with the format's version, whatever the ledger's own rows do.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable

import struct

from memviz.model.evidence import FailureContext, stacks_in_evidence

LABEL_ROW = struct.Struct("<6q")

cdef enum:
    BEFORE_WINDOW = 1
    IN_A_SEGMENT = 2
    IS_PENDING = 4
    AT_PEAK = 8
    LABEL_SHIFT = 16

cdef struct SavedBlock:
    int64_t address, requested, size, stream, time_ns, stack, flags

cdef struct SavedSegment:
    int64_t address, size, stream, tag

cdef struct SavedStack:
    int64_t stack, blocks, in_use_bytes, at_peak_bytes, allocations, allocated_bytes

# Its size is an exponent for a size class, and 0 for `other` among the keys.
cdef struct SavedBucket:
    int64_t size, blocks, in_use_bytes, requested_bytes, segments, reserved_bytes
    int64_t hits, misses, earlier_hits, earlier_misses


def dump_together(History history, totals, list ledgers, dict buffers, closed_buffers):
    """Nothing can happen between one ledger and the next."""
    cdef list scans = []
    drain_for_a_reader()
    cdef bint collecting = PyGC_Disable()
    try:
        opened = {
            buffer: buffer.ledger.dump()
            for buffer in [*closed_buffers, *buffers.values()]
            if buffer.ledger.is_opened
        }
        dumped = history.count, totals.dump(), [dump(ledger, scans) for ledger in ledgers], opened
    finally:
        if collecting:
            PyGC_Enable()
    run_scans(scans)
    return dumped


def add_copy(PoolLedger ledger not None, int64_t now, bint with_blocks):
    """Gives a ledger that takes this one's events from now on, with new peaks and counts."""
    cdef Segment* segment
    cdef PoolLedger copy = ledger.empty_like(History(0, live=False))
    cdef list scans = []
    copy.is_watched = ledger.is_watched
    drain()
    cdef bint collecting = PyGC_Disable()
    try:
        if with_blocks:
            state = dump(ledger, scans) | {"scenes": ()}
            (<Scan>scans[0]).run()
            restore(copy, state, False)
        else:
            copy.counts.limit_bytes = ledger.counts.limit_bytes
            segment = ledger.spans.next_segment(0)
            while segment != NULL:
                copy.reserve(now, segment.address, segment.size, segment.stream, 0, segment.tag)
                segment = ledger.spans.next_segment(segment.address)
        copy.metric_counts.is_told = ledger.metric_counts.is_told
        while ledger.copy is not None:
            ledger = ledger.copy
        ledger.copy = copy
        copy.begin_window(now)
        return copy
    finally:
        if collecting:
            PyGC_Enable()


def remove_copy(PoolLedger ledger not None, PoolLedger copy not None):
    drain()
    while ledger.copy is not copy:
        ledger = ledger.copy
    ledger.copy, copy.copy = copy.copy, None


cdef dict dump(PoolLedger ledger, list scans):
    """Its blocks are filled in by the scan that it adds."""
    cdef BlockDump blocks = BlockDump(ledger)
    scans.append(blocks)
    return {
        "counters": ledger.counts,
        "unplaced_bytes": ledger.unplaced_bytes,
        "timeline": ledger.timeline.dump(),
        "segments": dump_segments(ledger),
        "blocks": blocks.table,
        "stacks": dump_stacks(ledger),
        "labels": joined([LABEL_ROW.pack(*row) for row in read_labels(ledger)]),
        "layers_of_stacks": layers_of_stacks(ledger),
        "size_classes": dump_classes(ledger),
        "keys": None if ledger.buckets.keys is None else dump_keys(ledger),
        "scenes": [dict(context) for context in ledger.contexts],
        "floors": ledger.stack_lows.dump(),
    }


cdef bytes dump_segments(PoolLedger ledger):
    cdef Segment* segment = ledger.spans.next_segment(0)
    cdef bytearray rows = bytearray()
    while segment != NULL:
        PyByteArray_Resize(rows, len(rows) + sizeof(SavedSegment))
        (<SavedSegment*>(<char*>rows + len(rows)))[-1] = SavedSegment(
            segment.address, segment.size, segment.stream, segment.tag
        )
        segment = <Segment*>ledger.spans.segments.after(segment)
    return bytes(rows)


@cython.final
cdef class BlockDump(Scan):
    cdef bytes table
    cdef SavedBlock* saved

    def __cinit__(self, PoolLedger ledger not None):
        self.ledger = ledger
        self.table = PyBytes_FromStringAndSize(NULL, ledger.blocks.count * sizeof(SavedBlock))
        self.saved = <SavedBlock*>PyBytes_AS_STRING(self.table)

    cdef void run(self) noexcept nogil:
        cdef Py_ssize_t index, cursor = 0
        cdef BlockRow* block
        for index in range(self.ledger.blocks.count):
            block = <BlockRow*>self.ledger.blocks.next(&cursor)
            self.saved[index] = SavedBlock(
                block.address, block.requested, block.size, block.stream, block.time_ns,
                block.stack,
                BEFORE_WINDOW * (block.serial <= self.ledger.window_serial)
                + IN_A_SEGMENT * (block.layout == self.ledger.layout)
                + IS_PENDING * block.pending
                + AT_PEAK * (block.peak < self.ledger.peak)
                + (<int64_t>block.label << LABEL_SHIFT),
            )


cdef bytes dump_stacks(PoolLedger ledger):
    cdef SavedStack saved
    rows = []
    for row in ledger.read_stacks():
        saved = SavedStack(row[0], row[1], row[2], row[3], row[4], row[5])
        rows.append((<char*>&saved)[:sizeof(saved)])
    return joined(rows)


cdef bytes dump_bucket(int64_t size, BucketRow* row):
    cdef SavedBucket saved = SavedBucket(
        size, row.blocks, row.in_use_bytes, row.requested_bytes, row.segments, row.reserved_bytes,
        row.hits, row.misses, row.earlier_hits, row.earlier_misses,
    )
    return (<char*>&saved)[:sizeof(saved)]


cdef bytes dump_classes(PoolLedger ledger):
    cdef int exponent
    return joined([
        dump_bucket(exponent, &ledger.buckets.classes[exponent])
        for exponent in range(<int>SIZE_CLASSES)
    ])


cdef bytes dump_keys(PoolLedger ledger):
    cdef Py_ssize_t cursor = 0
    cdef BucketRow* row = <BucketRow*>ledger.buckets.keys.next(&cursor)
    rows = [dump_bucket(0, &ledger.buckets.other)]
    while row != NULL:
        rows.append(dump_bucket(row.size, row))
        row = <BucketRow*>ledger.buckets.keys.next(&cursor)
    return joined(rows)


def stacks_in(dict checkpoint):
    """The numbers of the stacks that a checkpoint refers to."""
    cdef bytes table
    cdef Py_ssize_t index
    cdef SavedBlock* blocks
    kept = ("last_stack", "host_stack", "upload_stack", "lending_stack")
    found = {buffer[name] for buffer in checkpoint["buffers"] for name in kept}
    for pool in checkpoint["pools"]:
        found.add(pool["counters"]["failure_stack"])
        found.add(pool["counters"]["forced_stack"])
        found |= stacks_in_evidence(pool)
        table = pool["stacks"]
        for index in range(rows_in(table, sizeof(SavedStack))):
            found.add((<SavedStack*><char*>table)[index].stack)
        if pool["counters"]["pending_bytes"]:
            table = pool["blocks"]
            blocks = <SavedBlock*><char*>table
            for index in range(rows_in(table, sizeof(SavedBlock))):
                if blocks[index].flags & IS_PENDING:
                    found.add(blocks[index].stack)
    return found


def restore(PoolLedger ledger not None, dict state not None, bint may_yield=True):
    """Fills a new ledger. The state may be from any file, so it is checked."""
    cdef dict zeros = ledger.counts
    ledger.counts = {**zeros, **state["counters"]}
    ledger.unplaced_bytes = state["unplaced_bytes"]
    ledger.timeline.restore(state["timeline"])
    restore_segments(ledger, state["segments"])
    restore_blocks(ledger, state["blocks"], may_yield)
    restore_stacks(ledger, state["stacks"])
    restore_labels(ledger, state.get("labels", b""))
    for stack, layer in state.get("layers_of_stacks", ()):
        row = <StackRow*>ledger.stacks.find(stack + 1)
        if row != NULL:
            row.layer = min(layer, 2**28 - 1)
    ledger.stack_lows.restore(state["floors"])
    for context in state.get("scenes", ())[-64:]:
        FailureContext.from_ledger(context)
        ledger.contexts.append(context)
    restore_buckets(ledger, state["size_classes"], False)
    if ledger.buckets.keys is not None:
        restore_buckets(ledger, state["keys"], True)


cdef Py_ssize_t rows_in(bytes table, Py_ssize_t row_bytes) except -1:
    if len(table) % row_bytes:
        raise ValueError("a table ends in the middle of a row")
    return len(table) // row_bytes


cdef restore_segments(PoolLedger ledger, bytes table):
    cdef SavedSegment* saved
    cdef Segment* segment
    cdef int64_t end = 0
    cdef Py_ssize_t index
    for index in range(rows_in(table, sizeof(SavedSegment))):
        saved = <SavedSegment*><char*>table + index
        if not is_range(saved.address, saved.size) or saved.size == 0 or saved.address < end:
            raise ValueError("a segment is out of range")
        if not ledger.spans.add_segment(saved.address, saved.size, 0):
            raise MemoryError
        segment = ledger.spans.segment_at(saved.address)
        segment.stream, segment.tag = saved.stream, saved.tag
        ledger.spans.has_tags |= saved.tag != 0
        end = saved.address + saved.size


cdef restore_blocks(PoolLedger ledger, bytes table, bint may_yield):
    cdef SavedBlock* rows = <SavedBlock*><char*>table
    cdef Py_ssize_t count = rows_in(table, sizeof(SavedBlock))
    ledger.window_serial, ledger.serial = 1, 2
    if may_yield and count > MANY_BLOCKS:
        with nogil:
            add_blocks(ledger, rows, count)
    else:
        add_blocks(ledger, rows, count)


cdef int add_blocks(PoolLedger ledger, SavedBlock* rows, Py_ssize_t count) except -1 nogil:
    cdef SavedBlock* saved
    cdef BlockRow* block
    cdef Py_ssize_t index
    # The rows are in the order of a table's slots, which would pile up in a smaller table.
    if not ledger.blocks.make_room(count):
        raise MemoryError
    for index in range(count):
        saved = rows + index
        if not is_range(saved.address, saved.size):
            raise ValueError("a block is out of range")
        block = <BlockRow*>ledger.blocks.insert(saved.address)
        block[0] = BlockRow(
            saved.address, saved.requested, saved.size, saved.stream, saved.time_ns,
            1 if saved.flags & BEFORE_WINDOW else 2, saved.stack, 0, saved.flags & IS_PENDING != 0,
            saved.flags >> LABEL_SHIFT, 0 if saved.flags & AT_PEAK else ledger.peak,
        )
        if saved.flags & IN_A_SEGMENT and ledger.spans.carve(saved.address, saved.size, 0):
            block.layout = ledger.layout
    return 0


cdef restore_stacks(PoolLedger ledger, bytes table):
    cdef SavedStack* saved
    cdef StackRow* row
    cdef Py_ssize_t index
    for index in range(rows_in(table, sizeof(SavedStack))):
        saved = <SavedStack*><char*>table + index
        if saved.stack >> 32:
            raise ValueError("a stack is out of range")
        row = <StackRow*>ledger.stacks.insert(saved.stack + 1)
        if row == NULL:
            raise MemoryError
        row.blocks, row.in_use_bytes = saved.blocks, saved.in_use_bytes
        row.allocations, row.allocated_bytes = saved.allocations, saved.allocated_bytes
        row.at_peak_bytes, row.peak = saved.at_peak_bytes, ledger.peak
        ledger.allocated_bytes = saturating_sum(ledger.allocated_bytes, saved.allocated_bytes)


cdef restore_labels(PoolLedger ledger, bytes table):
    cdef LabelRow* row
    rows_in(table, LABEL_ROW.size)
    for label, blocks, in_use, requested, at_peak, requested_then in LABEL_ROW.iter_unpack(table):
        if not 0 < label < 2**32:
            raise ValueError("a label is out of range")
        row = <LabelRow*>ledger.labels.insert(label)
        if row == NULL:
            raise MemoryError
        row[0] = LabelRow(label, blocks, in_use, requested, at_peak, requested_then, ledger.peak)


cdef restore_buckets(PoolLedger ledger, bytes table, bint keyed):
    cdef SavedBucket* saved
    cdef BucketRow* row
    cdef Py_ssize_t index
    for index in range(rows_in(table, sizeof(SavedBucket))):
        saved, row = <SavedBucket*><char*>table + index, NULL
        if not keyed:
            if 0 <= saved.size < SIZE_CLASSES:
                row = &ledger.buckets.classes[saved.size]
        elif saved.size == 0:
            row = &ledger.buckets.other
        elif ledger.buckets.keys.count < MAX_KEYS:
            row = <BucketRow*>ledger.buckets.keys.insert(saved.size)
        if row == NULL:
            raise ValueError("a bucket is out of range")
        row[0] = BucketRow(
            saved.size, saved.blocks, saved.in_use_bytes, saved.requested_bytes, saved.segments,
            saved.reserved_bytes, saved.hits, saved.misses, saved.earlier_hits,
            saved.earlier_misses,
        )
