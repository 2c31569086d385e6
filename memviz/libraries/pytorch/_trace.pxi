"""Turns one device's trace entries, as they come out of the queue, into its ledger's events."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free, realloc

from memviz.ledger._native cimport (
    BUFFER, EXPANDABLE, HIT, MISS, OPTIMIZER_STATE, OTHER_ROLE, PARAMETER, RAW, REFUSED, ROLE_MASK,
    BlockRow, LabelRow, PoolLedger, Record, Segment, Sizes, Span, Translator, drain, enqueue,
    relabel, translate_at_once,
)

cdef enum:
    # A release that makes room is followed by its request's segment within this time.
    REFILL_NS = 50_000_000


@cython.final
cdef class DeviceTrace(Translator):
    """It drops entries until it has been told where they start: `mark_snapshot` puts a mark among
    them, and those after the mark are held until `resume()`. In between, the caller brings the
    ledger to the snapshot's state."""

    def __cinit__(self, int index, PoolLedger ledger not None):
        self.index, self.ledger, self.passes = index, ledger, Passes(ledger)
        self.sizes, self.is_dropping = Sizes(None), True

    cdef void take(self, const Record* record, const Record* following) noexcept nogil:
        self.ledger.counts.lost_events += record.after
        if record.code == TRACE_SNAPSHOT:
            self.end_flush(record)
            self.is_dropping, self.is_holding, self.held_count = False, True, 0
        elif self.is_holding:
            self.hold(record)
        elif not self.is_dropping:
            self.translate(record, following)
            self.latest_ns = record.time_ns

    cdef void hold(self, const Record* record) noexcept nogil:
        cdef void* more
        if self.held_count == self.held_room:
            more = realloc(self.held, (2 * self.held_room + 64) * sizeof(Record))
            if more == NULL:
                self.ledger.counts.lost_events += 1
                return
            self.held, self.held_room = <Record*>more, 2 * self.held_room + 64
        self.held[self.held_count] = record[0]
        self.held_count += 1

    cdef void translate(self, const Record* record, const Record* following) noexcept nogil:
        cdef int action = record.code
        cdef int64_t now = record.time_ns, address = record.address
        cdef BlockRow* block
        if action == TRACE_FREE_COMPLETED:
            self.ledger.free(now, address, 0)
            return
        if action == ASSIGNMENT:
            block = <BlockRow*>self.ledger.blocks.find(address)
            if block != NULL and block.time_ns <= record.amount:
                self.passes.forget(address)
                relabel(self.ledger, now, address, record.label, record.size)
            return
        if action == NO_MORE_GRADIENTS:
            self.passes.judge(&self.passes.backward, now, False, False)
            return
        if action == TRACE_SEGMENT_FREE or action == TRACE_SEGMENT_UNMAP:
            self.ledger.release(now, address, record.size)
            self.released_bytes += record.size
            self.last_release = record[0]
            return
        if action != POSITION or record.thread == self.last_release.thread:
            self.end_flush(record)
        self.passes.follow(record)
        if action == TRACE_ALLOC:
            self.passes.allocate(record, self.size_of(record), MISS if self.has_missed else HIT)
            self.has_missed = False
        elif action == TRACE_FREE_REQUESTED:
            self.passes.before_free(record)
            if not (
                following != NULL
                and following.code == TRACE_FREE_COMPLETED
                and following.address == address
            ):
                self.ledger.defer(now, address)
            else:
                self.ledger.free(now, address, 0)
        elif action == TRACE_SEGMENT_ALLOC or action == TRACE_SEGMENT_MAP:
            self.ledger.reserve(
                now, address, record.size, record.stream, record.stack,
                record.amount << 1 | EXPANDABLE * (action == TRACE_SEGMENT_MAP),
            )
            self.has_missed = True
        elif action == TRACE_OOM:
            self.passes.at_failure(now)
            self.failures[min(self.failure_count, MAX_FAILURES - 1)] = record[0]
            self.failure_count, self.has_missed = min(self.failure_count + 1, MAX_FAILURES), False

    cdef void end_flush(self, const Record* following) noexcept nogil:
        """Releases that make room have the stack of the request, which then fails or gets a
        segment unlike the one released."""
        if self.released_bytes == 0:
            return
        cdef Record* last = &self.last_release
        cdef bint was_refused = following != NULL and (
            following.code == TRACE_OOM
            or following.code in (TRACE_SEGMENT_ALLOC, TRACE_SEGMENT_MAP)
            and following.thread == last.thread and following.stack == last.stack
            and (following.stream != last.stream or following.size != last.size)
            and (last.stack != 0 or following.time_ns - last.time_ns < REFILL_NS)
        )
        self.ledger.flush(self.latest_ns, self.released_bytes, REFUSED * was_refused, last.stack)
        self.released_bytes = 0

    cdef int64_t size_of(self, const Record* record) noexcept nogil:
        """An entry has only the request. The allocator takes from the start of a free block."""
        cdef Span* span = self.ledger.spans.span_at(record.address)
        cdef int64_t size = self.sizes.rounded(record.size)
        if span == NULL or span.address != record.address or span.size < size:
            return size
        cdef Segment* segment = self.ledger.spans.segment_at(record.address)
        if self.sizes.never_splits(segment.tag >> 1):
            return span.size
        return self.sizes.taken(size, span.size, segment.tag & EXPANDABLE)

    def set_sizes(self, Sizes sizes not None):
        drain()
        self.sizes = sizes

    def has_its_mark(self):
        drain()
        return self.is_holding

    def resume(self):
        drain()
        self.is_holding = False
        translate_at_once(self, self.held, self.held_count)
        free(self.held)
        self.held, self.held_count, self.held_room = NULL, 0, 0

    def stop(self):
        drain()
        self.passes.clear()
        self.is_dropping, self.is_holding, self.has_missed = True, False, False
        self.released_bytes = self.failure_count = self.held_count = 0

    def finish_flush(self):
        """For when no thread is in the allocator."""
        drain()
        if not self.is_holding:
            self.end_flush(NULL)

    def take_failures(self):
        """Each is (requested, stream, stack, the device's free bytes, label)."""
        drain()
        cdef int count = self.failure_count
        cdef Record* rows = self.failures
        self.failure_count = 0
        return [
            (rows[n].size, rows[n].stream, rows[n].stack, rows[n].address, rows[n].label)
            for n in range(count)
        ]

    @property
    def is_in_backward(self):
        drain()
        return self.passes.backward.lasting_role != 0

    def give_up_on_gradients(self):
        cdef Record record = Record(0, 0, 0, 0, 0, 0, 0, 0, RAW, NO_MORE_GRADIENTS, 0, 0, 0, 0)
        enqueue(<PyObject*>self, &record)

    def bytes_of_role(self, int role):
        cdef Py_ssize_t _, cursor = 0
        cdef LabelRow* row
        cdef int64_t total = 0
        drain()
        for _ in range(self.ledger.labels.count):
            row = <LabelRow*>self.ledger.labels.next(&cursor)
            total += row.in_use_bytes * (row.label & ROLE_MASK == role)
        return total

    def drop_labels(self):
        """For when new blocks get none, and the rest would be taken for the whole."""
        cdef BlockRow* block
        cdef Py_ssize_t _, cursor = 0
        drain()
        for _ in range(self.ledger.blocks.count):
            block = <BlockRow*>self.ledger.blocks.next(&cursor)
            if block.label:
                send_label(self, block.address, 0, block.time_ns, True)

    def assign(self, dict labels, dict earlier, int64_t looked_ns):
        """Gives blocks the labels that their owners were seen to give them, by their addresses.
        A block that is no owner's loses a role that only an owner can give: from now on, if it was
        among the `earlier` labels."""
        cdef BlockRow* block
        cdef LabelRow* row
        cdef Py_ssize_t _, cursor = 0, owned = 0
        cdef uint32_t label
        drain()
        for address, label in labels.items():
            block = <BlockRow*>self.ledger.blocks.find(address) if address else NULL
            if block != NULL and not block.pending:
                owned += needs_an_owner(block.label)
                if block.label != label:
                    send_label(self, block.address, label, looked_ns, False)
        for _ in range(self.ledger.labels.count):
            row = <LabelRow*>self.ledger.labels.next(&cursor)
            owned -= row.blocks * needs_an_owner(row.label)
        cursor = 0
        for _ in range(self.ledger.blocks.count if owned else 0):
            block = <BlockRow*>self.ledger.blocks.next(&cursor)
            if needs_an_owner(block.label) and block.address not in labels:
                send_label(self, block.address, OTHER_ROLE, looked_ns, block.address in earlier)


cdef inline bint needs_an_owner(uint32_t label) noexcept:
    return label & ROLE_MASK in (PARAMETER, BUFFER, OPTIMIZER_STATE)


cdef void send_label(
    DeviceTrace trace, int64_t address, uint32_t label, int64_t looked_ns, bint is_from_now
) noexcept:
    cdef Record record = Record(
        0, address, is_from_now, looked_ns, 0, 0, 0, 0, RAW, ASSIGNMENT, 0, 0, label, 0
    )
    enqueue(<PyObject*>trace, &record)
