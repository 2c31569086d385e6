"""Plays a rewound device of a PyTorch snapshot into a ledger."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint32_t

from memviz.ledger._native cimport (
    EXPANDABLE, HIT, MISS, REFUSED, UNKNOWN, PoolLedger, Segment, Sizes, Span, relabel,
)


cdef list addresses_in(TraceDevice device):
    cdef Py_ssize_t cursor = 0, count = device.blocks.count
    return sorted([(<TraceBlock*>device.blocks.next(&cursor)).address for _ in range(count)])


def could_have_begun(TraceDevice device not None):
    """False if blocks overlap at the start, as when a trace has frees but no allocations."""
    cdef int64_t address, end = 0
    for address in addresses_in(device):
        if address < end:
            return False
        end = address + (<TraceBlock*>device.blocks.find(address)).requested
    return True


cdef inline bint ends_at_once(TraceStep* free_requested) noexcept:
    """A free that a later request completes has that request's stack."""
    cdef TraceStep* after = free_requested + 1
    return (
        after.action == FREE_COMPLETED
        and after.address == free_requested.address
        and after.stack == free_requested.stack
    )


cdef bint was_refused(TraceStep* last_release) noexcept:
    """Releases that make room carry the request's stack. It then fails, or gets a segment unlike
    the one released, which it would have used."""
    cdef TraceStep* after = last_release + 1
    return after.action == OOM or (
        after.action == SEGMENT_ALLOC
        and after.stack == last_release.stack
        and not (after.stream == last_release.stream and after.size == last_release.size)
        and 0 < after.time_ns - last_release.time_ns < 50_000_000
    )


@cython.final
cdef class TracePlayer:
    """`guessed` says that the size of some block, and so the peak in use, is not certain."""

    cdef TraceDevice device
    cdef PoolLedger ledger
    cdef Sizes sizes
    cdef readonly bint guessed, began_empty

    def __cinit__(
        self, TraceDevice device not None, PoolLedger ledger not None, Sizes sizes not None
    ):
        self.device, self.ledger, self.sizes = device, ledger, sizes

    def load_start(self, int64_t now, uint32_t no_stack):
        """Blocks with no stack of their own get `no_stack`."""
        cdef Segment* segment = self.device.layout.spans.next_segment(0)
        cdef list addresses = addresses_in(self.device)
        cdef Py_ssize_t index
        self.began_empty = segment == NULL and not addresses
        while segment != NULL:
            self.ledger.reserve(now, segment.address, segment.size, segment.stream, 0, segment.tag)
            segment = self.device.layout.spans.next_segment(segment.address)
        addresses.append(INT64_MAX)
        for index in range(len(addresses) - 1):
            block = <TraceBlock*>self.device.blocks.find(addresses[index])
            self.load_block(now, block, addresses[index + 1], no_stack)

    cdef void load_block(
        self, int64_t now, TraceBlock* block, int64_t next_address, uint32_t no_stack
    ) noexcept:
        cdef int64_t size = block.size
        cdef uint32_t stack = block.stack
        if size == 0:
            size = self.earlier_size(block, next_address)
            # Only when recorded with context="alloc" does a free say where its block was made.
            if self.device.saw_other_stack or not self.device.saw_same_stack:
                stack = 0
        self.ledger.allocate(
            now, block.address, block.requested, size, block.stream, stack or no_stack, UNKNOWN
        )
        if block.pending:
            self.ledger.defer(now, block.address)

    cdef int64_t earlier_size(self, TraceBlock* block, int64_t next_address) noexcept:
        """For a block of which the trace has only the free."""
        cdef Segment* segment = self.ledger.spans.segment_at(block.address)
        cdef int64_t rounded = self.sizes.rounded(block.requested)
        self.guessed |= segment == NULL or not self.sizes.known
        if segment == NULL:
            return rounded
        if self.sizes.never_splits(segment.tag >> 1) and not segment.tag & EXPANDABLE:
            return max(segment.size, block.requested)
        cdef int64_t room = min(next_address, segment.address + segment.size) - block.address
        cdef bint expandable = segment.tag & EXPANDABLE
        cdef int64_t size = self.sizes.taken(rounded, room, expandable)
        # A large block may have kept a remainder, and the free block after it have come later.
        self.guessed |= size < room and not self.sizes.always_splits(rounded, expandable)
        return max(size, block.requested)

    cdef int64_t size_of(self, TraceStep* step) noexcept:
        """The allocator takes from the start of a free block. All that we can check is checked."""
        cdef Span* span = self.ledger.spans.span_at(step.address)
        cdef int64_t size = self.sizes.rounded(step.size)
        cdef Segment* segment = self.ledger.spans.segment_at(step.address)
        if span == NULL or span.address != step.address:
            self.guessed = True
        elif self.sizes.never_splits(segment.tag >> 1):
            size = span.size
        elif span.size < size:
            self.guessed = True
        else:
            size = self.sizes.taken(size, span.size, segment.tag & EXPANDABLE)
        self.guessed |= step.extra != size if step.extra else not self.sizes.known
        return step.extra or size

    def play(self, int64_t now, int64_t step_ns):
        """Gives the time of the last event. With a `step_ns`, the trace's times are not used."""
        cdef PoolLedger ledger = self.ledger
        cdef TraceStep* step = self.device.steps + self.device.first
        cdef TraceStep* end = self.device.steps + self.device.end  # there is an empty step here
        cdef int64_t released = 0
        cdef bint missed = False
        while step != end:
            now = now + step_ns if step_ns else max(now, step.time_ns)
            if step.action == ALLOC or step.action == ALLOC_UNENDED:
                ledger.allocate(
                    now, step.address, step.size, self.size_of(step), step.stream, step.stack,
                    MISS if missed else HIT, step.label,
                )
                if step.action == ALLOC_UNENDED:
                    ledger.free(now, step.address, 0)
                missed = False
            elif step.action == FREE_REQUESTED:
                if not ends_at_once(step):
                    ledger.defer(now, step.address)
            elif step.action == FREE_COMPLETED:
                ledger.free(now, step.address, 0)
                self.guessed |= not self.device.has_free_requests
            elif step.action == SEGMENT_ALLOC:
                ledger.reserve(now, step.address, step.size, step.stream, step.stack, step.extra)
                missed = True
            elif step.action == SEGMENT_FREE:
                ledger.release(now, step.address, step.size)
                released += step.size
                if step[1].action != SEGMENT_FREE:
                    ledger.flush(now, released, REFUSED * was_refused(step), step.stack)
                    released = 0
            elif step.action == ANNOTATE and step.label:
                relabel(ledger, now, step.address, step.label, False)
            elif step.action == OOM:
                ledger.failure(now, step.size, step.stream, step.stack, step.extra)
                missed = False
            step += 1
        cdef int64_t address, pending = ledger.counts.pending_bytes
        for address in self.device.pending_at_end:  # in case `free_requested` was skipped
            ledger.defer(now, address)
        self.guessed |= ledger.counts.pending_bytes != pending
        return now
