"""A pool's bytes by label, now and at its peak. See model/labels.py.

What a block is for often shows only later, so a new label also holds for the block's past.
"""

from libc.stdint cimport int64_t, uint32_t

# Recordings hold these.
cdef struct LabelledHolding:
    int64_t stack, label, blocks, in_use_bytes, requested_bytes

cdef struct KeyedLabelledHolding:
    int64_t key
    LabelledHolding holding


cdef LabelRow* charge_label(PoolLedger ledger, BlockRow* block, int sign) noexcept nogil:
    if block.label == 0:
        return NULL
    cdef LabelRow* row = <LabelRow*>ledger.labels.insert(block.label)
    if row == NULL:
        ledger.counts.lost_events += 1
        return NULL
    if row.peak != ledger.peak:  # as for a stack's row
        row.at_peak_bytes, row.requested_at_peak_bytes = row.in_use_bytes, row.requested_bytes
        row.peak = ledger.peak
    row.blocks += sign
    row.in_use_bytes += sign * block.size
    row.requested_bytes += sign * block.requested
    return row


cdef void move_label(PoolLedger ledger, BlockRow* block, int sign, bint at_peak) noexcept nogil:
    cdef LabelRow* row = charge_label(ledger, block, sign)
    if row != NULL and at_peak:
        row.at_peak_bytes += sign * block.size
        row.requested_at_peak_bytes += sign * block.requested


cdef void relabel(
    PoolLedger ledger, int64_t now, int64_t address, uint32_t label, bint is_from_now
) noexcept nogil:
    cdef BlockRow* block = <BlockRow*>ledger.blocks.find(address)
    if block == NULL or block.pending or block.label == label:
        return
    cdef uint32_t before = block.label
    cdef bint at_peak = block.peak < ledger.peak and not is_from_now
    move_label(ledger, block, -1, at_peak)
    block.label = label
    move_label(ledger, block, 1, at_peak)
    if is_from_now:
        block.peak = ledger.peak
    cdef Record* record = ledger.history.add(RELABEL, now, ledger.number)
    describe(record, block)
    record.stream, record.old_label, record.code = block.time_ns, before, is_from_now
    ledger.pass_on(record)


cdef list read_labels(PoolLedger ledger):
    """As readings.LabelRow."""
    cdef Py_ssize_t _, cursor = 0
    cdef LabelRow row
    rows = []
    for _ in range(ledger.labels.count):
        row = (<LabelRow*>ledger.labels.next(&cursor))[0]
        if row.peak != ledger.peak:
            row.at_peak_bytes, row.requested_at_peak_bytes = row.in_use_bytes, row.requested_bytes
        if row.blocks or row.at_peak_bytes:
            rows.append((
                row.label, row.blocks, row.in_use_bytes, row.requested_bytes, row.at_peak_bytes,
                row.requested_at_peak_bytes,
            ))
    return rows


cdef list layers_of_stacks(PoolLedger ledger):
    """Pairs of a stack and its row's layer, where it has had one."""
    cdef Py_ssize_t _, cursor = 0
    cdef StackRow* row
    pairs = []
    for _ in range(ledger.stacks.count if ledger.labels.count else 0):
        row = <StackRow*>ledger.stacks.next(&cursor)
        if row.layer and row.allocations:
            pairs.append([row.key - 1, row.layer])
    return pairs


cdef tuple bytes_by_role(PoolLedger ledger):
    """In the order of the roles' numbers, or empty if no block has a label."""
    cdef int64_t totals[ROLE_MASK + 1]
    cdef Py_ssize_t _, cursor = 0
    cdef LabelRow* row
    cdef int64_t blocks = 0
    memset(totals, 0, sizeof(totals))
    for _ in range(ledger.labels.count):
        row = <LabelRow*>ledger.labels.next(&cursor)
        totals[row.label & ROLE_MASK] += row.in_use_bytes
        blocks += row.blocks
    return tuple([totals[_] for _ in range(PARAMETER, OTHER_ROLE + 1) if blocks])


cdef void add_labelled_holdings(HashTable rows, HashTable blocks) noexcept nogil:
    """The live blocks that have a label, by stack and label."""
    cdef Py_ssize_t _, cursor = 0
    cdef BlockRow* block
    cdef KeyedLabelledHolding* row
    for _ in range(blocks.count):
        block = <BlockRow*>blocks.next(&cursor)
        if block.label and not block.pending:
            row = <KeyedLabelledHolding*>rows.insert(<uint64_t>block.stack << 32 | block.label)
            if row != NULL:
                row.holding.stack, row.holding.label = block.stack, block.label
                row.holding.blocks += 1
                row.holding.in_use_bytes += block.size
                row.holding.requested_bytes += block.requested
