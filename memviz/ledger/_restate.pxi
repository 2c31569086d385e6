"""Brings a ledger up to date with what happened where no event showed it.

A block or segment that is lost from sight, or found, moves into or out of the unattributed bytes.
So the totals change only with a sample, and the counts only with a tally.
"""

from libc.stdint cimport int64_t, uint32_t

from memviz.model import events
from memviz.model.events import Tally

cdef uint32_t EARLIER_STACK = events.EARLIER_STACK  # the last of those that have no line
cdef int PEAK_IN_USE = Tally.PEAK_IN_USE, PEAK_RESERVED = Tally.PEAK_RESERVED
cdef int PEAK_SHORTFALL = Tally.PEAK_SHORTFALL, PEAK_REQUESTED = Tally.PEAK_REQUESTED
cdef int ALLOCATIONS = Tally.ALLOCATIONS, FREES = Tally.FREES, HITS = Tally.HITS
cdef int MISSES = Tally.MISSES, FAILURES = Tally.FAILURES, RETRIES = Tally.RETRIES
cdef int GAPS = Tally.GAPS, REQUESTED = Tally.REQUESTED, LIMIT = Tally.LIMIT
cdef int PLAN_CACHE = Tally.PLAN_CACHE


cdef void attribute(PoolLedger ledger, BlockRow* block, int sign) noexcept nogil:
    cdef Counters* counters = &ledger.counts
    counters.unattributed_requested_bytes -= sign * block.requested
    if block.pending:
        counters.pending_bytes += sign * block.size
        return
    counters.unattributed_bytes -= sign * block.size
    counters.live_blocks += sign
    if block.serial <= ledger.window_serial:
        counters.earlier_bytes += sign * block.size
    ledger.buckets.block(sign, block.size, block.requested, UNKNOWN)
    ledger.charge(block.stack, sign, block.size)
    charge_label(ledger, block, sign)


cpdef void lose(PoolLedger ledger, int64_t now, int64_t address) noexcept nogil:
    cdef BlockRow* block = <BlockRow*>ledger.blocks.find(address)
    if block == NULL or not ledger.has_segments:
        return
    if block.layout == ledger.layout:
        ledger.spans.restore(address, block.size, 0)
    else:
        ledger.unplaced_bytes -= block.size
    attribute(ledger, block, -1)
    cdef Record* record = ledger.history.add(LOST, now, ledger.number)
    describe(record, block)
    record.code = block.pending
    ledger.pass_on(record)
    ledger.blocks.remove(block)


cdef void find(PoolLedger ledger, int64_t now, BlockRow found) noexcept nogil:
    """A block that the ledger has already is only put in its segment."""
    if not ledger.has_segments:
        return
    cdef BlockRow* block = <BlockRow*>ledger.blocks.insert(found.address)
    if block == NULL:
        ledger.counts.lost_events += 1
        return
    cdef bint lasted = block.serial != 0
    if not lasted:
        ledger.serial += 1
        found.time_ns, found.serial, found.layout, found.peak = now, ledger.serial, 0, ledger.peak
        block[0] = found
        ledger.unplaced_bytes += block.size
        attribute(ledger, block, 1)
        see_found(ledger, now, block.stack)
    if block.layout != ledger.layout and ledger.spans.carve(block.address, block.size, 0):
        block.layout = ledger.layout
        ledger.unplaced_bytes -= block.size
    cdef Record* record = ledger.history.add(FOUND, now, ledger.number)
    describe(record, block)
    record.code, record.before = block.pending, lasted
    ledger.pass_on(record)
    ledger.changed(now, False)


cdef void see_found(PoolLedger ledger, int64_t now, uint32_t stack) noexcept nogil:
    """For the floors, all that a stack made in one gap counts as one allocation."""
    cdef StackRow* row = <StackRow*>ledger.stacks.find(<int64_t>stack + 1)
    if row == NULL:
        return
    if row.last_ns != now:
        see_allocation(
            ledger.stack_lows, row, now, ledger.counts.allocations, ledger.allocated_bytes
        )
    row.last_in_use_bytes = row.in_use_bytes


cdef void find_segment(
    PoolLedger ledger, int64_t now, int64_t address, int64_t size, int64_t stream, int64_t tag
) noexcept nogil:
    if not ledger.has_segments or ledger.spans.overlaps(address, size):
        return
    if not ledger.add_segment(address, size, stream, tag):
        return
    ledger.counts.unattributed_reserved_bytes -= size
    cdef Record* record = ledger.history.add(FOUND_SEGMENT, now, ledger.number)
    record.address, record.size, record.stream = address, size, stream
    record.code, record.amount = tag & EXPANDABLE, tag >> 1
    ledger.pass_on(record)


cpdef void tally(PoolLedger ledger, int64_t now, int what, int64_t value) noexcept nogil:
    """See events.Tally."""
    cdef Counters* c = &ledger.counts
    cdef Record* record = ledger.history.add(TALLY, now, ledger.number)
    record.code, record.size, c.changed_ns = what, value, now
    # A shortfall is of this ledger's peak, which may be from before its copy began.
    if ledger.copy is not None and (
        what != PEAK_SHORTFALL or ledger.copy.counts.peak_in_use_bytes == c.peak_in_use_bytes
    ):
        ledger.pass_on(record)
    if what == ALLOCATIONS:
        c.allocations += value
    elif what == FREES:
        c.frees += value
    elif what == HITS:
        c.hits += value
    elif what == MISSES:
        c.misses += value
    elif what == FAILURES:
        c.failures += value
    elif what == RETRIES:
        c.retries += value
    elif what == GAPS:
        c.gaps += value
    elif what == LIMIT:
        c.limit_bytes = value
    elif what == PLAN_CACHE:
        c.plan_cache_bytes = value
    elif what == REQUESTED:
        c.unattributed_requested_bytes += value - c.requested_bytes
        c.requested_bytes = value
        c.peak_requested_bytes = max(c.peak_requested_bytes, value)
    elif what == PEAK_REQUESTED:
        c.peak_requested_bytes = max(c.peak_requested_bytes, value)
    elif what == PEAK_SHORTFALL:
        c.peak_in_use_bytes += value
        c.unattributed_at_peak_bytes += value
    elif what == PEAK_RESERVED:
        c.peak_reserved_bytes = max(c.peak_reserved_bytes, value)
        ledger.timeline.add(now, c.in_use_bytes, value, 0)
        see_level(ledger.metric_counts, now, c.in_use_bytes, value)
        ledger.changed(now, False)
    elif what == PEAK_IN_USE:
        if value > c.peak_in_use_bytes:
            c.peak_in_use_bytes = value
            c.unattributed_at_peak_bytes = value - c.in_use_bytes + c.unattributed_bytes
            ledger.peak += 1
        ledger.timeline.add(now, value, max(c.reserved_bytes, value), 0)
        see_level(ledger.metric_counts, now, value, max(c.reserved_bytes, value))
        ledger.changed(now, False)


def keep_only(PoolLedger ledger not None, int64_t now, PoolLedger later not None):
    """Begins a gap: loses the layout, and each block that the `later` state does not have too."""
    cdef Py_ssize_t _, cursor = 0
    cdef BlockRow* block
    cdef BlockRow* same
    drain()
    gone = []
    for _ in range(ledger.blocks.count):
        block = <BlockRow*>ledger.blocks.next(&cursor)
        same = <BlockRow*>later.blocks.find(block.address)
        if (
            same == NULL
            or (same.size, same.requested) != (block.size, block.requested)
            or same.pending != block.pending
            or not may_be_alike(block.stack, same.stack)
        ):
            gone.append(block.address)
    if ledger.spans.next_segment(0) == NULL:
        ledger.history.add(GAP, now, ledger.number)
    ledger.forget(now)
    for address in gone:
        lose(ledger, now, address)


cdef bint may_be_alike(uint32_t stack, uint32_t later) noexcept nogil:
    """A later state that gives no line for a block, or only "earlier", does not rule one out."""
    return later in (0, EARLIER_STACK, stack) or max(stack, later) <= EARLIER_STACK


cdef restate(PoolLedger ledger, int64_t now, PoolLedger later):
    """Ends a gap that `keep_only` began: the ledger then holds what `later` does."""
    cdef Py_ssize_t _, cursor = 0
    ledger.sample(now, later.counts.in_use_bytes, later.counts.reserved_bytes)
    tally(ledger, now, REQUESTED, later.counts.requested_bytes)
    cdef Segment* segment = later.spans.next_segment(0)
    while segment != NULL:
        find_segment(ledger, now, segment.address, segment.size, segment.stream, segment.tag)
        segment = later.spans.next_segment(segment.address)
    # Otherwise rows that come in the order of a table's slots would pile up in a smaller one.
    ledger.blocks.make_room(later.blocks.count)
    for _ in range(later.blocks.count):
        find(ledger, now, (<BlockRow*>later.blocks.next(&cursor))[0])


def restate_as(PoolLedger ledger not None, int64_t now, PoolLedger later not None):
    """Takes on a `later` state, across a gap. False if the ledger held the same already."""
    drain()
    if holds_the_same(ledger, later):
        return False
    keep_only(ledger, now, later)
    restate(ledger, now, later)
    return True


cdef bint holds_the_same(PoolLedger ledger, PoolLedger other) noexcept:
    """Whether two ledgers have the same totals, private pools, and blocks' sizes and places."""
    cdef Segment* segment = other.spans.next_segment(0)
    cdef Segment* own
    while segment != NULL:
        own = ledger.spans.segment_at(segment.address)
        if own == NULL or own.tag != segment.tag:
            return False
        segment = other.spans.next_segment(segment.address)
    cdef Py_ssize_t _, cursor = 0
    cdef BlockRow* block
    cdef BlockRow* same
    for _ in range(ledger.blocks.count):
        block = <BlockRow*>ledger.blocks.next(&cursor)
        same = <BlockRow*>other.blocks.find(block.address)
        if same == NULL or same.size != block.size or same.pending != block.pending:
            return False
    return (
        ledger.blocks.count == other.blocks.count
        and ledger.counts.in_use_bytes == other.counts.in_use_bytes
        and ledger.counts.reserved_bytes == other.counts.reserved_bytes
        and ledger.counts.unattributed_reserved_bytes == 0
    )
