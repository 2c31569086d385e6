"""A pool's ledger as plain data, and back.

The tables are rows of 64-bit integers, as the structs here lay them out. Recordings hold them,
so they change only with the format's version, whatever the ledger's own rows do.
"""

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
    """Runs no Python code, so nothing can happen between one ledger and the next."""
    drain()
    cdef bint collecting = PyGC_Disable()
    try:
        opened = {
            buffer: buffer.ledger.dump()
            for buffer in [*closed_buffers, *buffers.values()]
            if buffer.ledger.is_opened
        }
        return history.count, totals.dump(), [dump(ledger) for ledger in ledgers], opened
    finally:
        if collecting:
            PyGC_Enable()


def add_copy(PoolLedger ledger not None, int64_t now, bint with_blocks):
    """Gives a ledger that takes this one's events from now on, with new peaks and counts."""
    cdef Segment* segment
    cdef PoolLedger copy = ledger.empty_like(History(0, live=False))
    drain()
    cdef bint collecting = PyGC_Disable()
    try:
        if with_blocks:
            restore(copy, dump(ledger) | {"scenes": ()})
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


cdef dict dump(PoolLedger ledger):
    return {
        "counters": ledger.counts,
        "unplaced_bytes": ledger.unplaced_bytes,
        "timeline": ledger.timeline.dump(),
        "segments": dump_segments(ledger),
        "blocks": dump_blocks(ledger),
        "stacks": dump_stacks(ledger),
        "labels": b"".join([LABEL_ROW.pack(*row) for row in read_labels(ledger)]),
        "layers_of_stacks": layers_of_stacks(ledger),
        "size_classes": dump_classes(ledger),
        "keys": None if ledger.buckets.keys is None else dump_keys(ledger),
        "scenes": [dict(context) for context in ledger.contexts],
        "floors": ledger.stack_lows.dump(),
    }


cdef bytes dump_segments(PoolLedger ledger):
    cdef Segment* segment = ledger.spans.next_segment(0)
    cdef SavedSegment saved
    rows = []
    while segment != NULL:
        saved = SavedSegment(segment.address, segment.size, segment.stream, segment.tag)
        rows.append((<char*>&saved)[:sizeof(saved)])
        segment = ledger.spans.next_segment(segment.address)
    return b"".join(rows)


cdef bytes dump_blocks(PoolLedger ledger):
    table = PyBytes_FromStringAndSize(NULL, ledger.blocks.count * sizeof(SavedBlock))
    cdef SavedBlock* saved = <SavedBlock*>PyBytes_AS_STRING(table)
    cdef Py_ssize_t index, cursor = 0
    cdef BlockRow* block
    for index in range(ledger.blocks.count):
        block = <BlockRow*>ledger.blocks.next(&cursor)
        saved[index] = SavedBlock(
            block.address, block.requested, block.size, block.stream, block.time_ns, block.stack,
            BEFORE_WINDOW * (block.serial <= ledger.window_serial)
            + IN_A_SEGMENT * (block.layout == ledger.layout)
            + IS_PENDING * block.pending
            + AT_PEAK * (block.peak < ledger.peak)
            + (<int64_t>block.label << LABEL_SHIFT),
        )
    return table


cdef bytes dump_stacks(PoolLedger ledger):
    cdef SavedStack saved
    rows = []
    for row in ledger.read_stacks():
        saved = SavedStack(row[0], row[1], row[2], row[3], row[4], row[5])
        rows.append((<char*>&saved)[:sizeof(saved)])
    return b"".join(rows)


cdef bytes dump_bucket(int64_t size, BucketRow* row):
    cdef SavedBucket saved = SavedBucket(
        size, row.blocks, row.in_use_bytes, row.requested_bytes, row.segments, row.reserved_bytes,
        row.hits, row.misses, row.earlier_hits, row.earlier_misses,
    )
    return (<char*>&saved)[:sizeof(saved)]


cdef bytes dump_classes(PoolLedger ledger):
    cdef int exponent
    return b"".join([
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
    return b"".join(rows)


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


def restore(PoolLedger ledger not None, dict state not None):
    """Fills a new ledger. The state may be from any file, so it is checked."""
    cdef dict zeros = ledger.counts
    ledger.counts = {**zeros, **state["counters"]}
    ledger.unplaced_bytes = state["unplaced_bytes"]
    ledger.timeline.restore(state["timeline"])
    restore_segments(ledger, state["segments"])
    restore_blocks(ledger, state["blocks"])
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


cdef restore_blocks(PoolLedger ledger, bytes table):
    cdef SavedBlock* saved
    cdef BlockRow* block
    cdef Py_ssize_t index, count = rows_in(table, sizeof(SavedBlock))
    # The rows are in the order of a table's slots, which would pile up in a smaller table.
    if not ledger.blocks.make_room(count):
        raise MemoryError
    ledger.window_serial, ledger.serial = 1, 2
    for index in range(count):
        saved = <SavedBlock*><char*>table + index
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
