"""Turns one pool's events into steps, and works out the state that they start from."""

cimport cython
from cpython.array cimport array
from libc.stdint cimport int64_t, uint32_t

from memviz.ledger cimport _native as events
from memviz.ledger._native cimport (
    EXPANDABLE, BlockRow, PoolLedger, Record, RecordBuffer, Segment, HashTable, effect_of,
)
from memviz.devices._native cimport is_small

from memviz.ledger._native import scratch_ledger
from memviz.devices._native import FOR_RECORDED

cdef struct Live:
    int64_t address, nbytes
    uint32_t slot, number
    bint pending


cdef inline int64_t bounded(int64_t nbytes) noexcept:
    return min(max(nbytes, 0), MOST_BYTES)


cdef inline int64_t stream_of(int64_t recorded) noexcept:
    """An allocator takes no negative stream, and a thread's own default stream is one."""
    return recorded if recorded >= 0 else ~recorded


@cython.final
cdef class Extraction:
    """Give it the events that lead up to a ledger's state, then call `finish()`.

    `earlier` has the fields of requests.Earlier for each block that was live at the start. Across a
    gap, what was lost is freed, and what was found is allocated. `change` is that of the bytes
    reserved since the start, and `highest` its peak. `labels` has each allocation's last one.
    """

    cdef PoolLedger end, layout
    cdef HashTable live
    cdef list spare_slots
    cdef readonly Steps steps
    cdef readonly list earlier
    cdef readonly array labels
    cdef readonly int64_t requests, gaps, change, highest
    cdef bint has_private_pools
    cdef readonly bint has_pages

    def __cinit__(self, PoolLedger end not None, int64_t event_count):
        self.end, self.steps, self.live = end, Steps(), HashTable(sizeof(Live))
        self.earlier, self.spare_slots, self.labels = [], [], array("I")
        # Room that is not used takes no memory, but to grow would copy the steps so far.
        cdef int64_t requests = min(max(end.counts.allocations, 0), event_count)
        self.steps.make_room(min(event_count, 4 * requests) + 2)

    def read(self, data):
        cdef RecordBuffer records = RecordBuffer(data)
        cdef const Record* record
        cdef Py_ssize_t offset
        for offset in range(records.count):
            record = records.first + offset
            if record.subject != self.end.number:
                continue
            if record.kind == events.ALLOCATE:
                self.allocate(record)
            elif record.kind == events.FREE or (record.kind == events.LOST and self.steps.count):
                self.free(record)
            elif record.kind == events.PENDING:
                self.defer(record)
            else:
                self.read_other(record)
            if self.steps.count:
                self.change += effect_of(record, self.end.has_segments).reserved
                self.highest = max(self.highest, self.change)

    cdef int read_other(self, const Record* record) except -1:
        cdef Step* step
        cdef Live* block
        if record.kind == events.RELABEL:
            block = <Live*>self.live.find(record.address)
            if block != NULL and block.number and not record.code:
                self.labels[block.number - 1] = record.label
        elif record.kind == events.RESERVE or record.kind == events.RELEASE:
            self.segment(record)
        elif record.kind == events.FLUSH:
            step = self.steps.add(FLUSH, record.time_ns, 0)
            step.code, step.stack = record.code, record.stack
        elif record.kind == events.FAILURE and record.amount > 0:
            step = self.steps.add(ATTEMPT, record.time_ns, bounded(record.amount))
            step.stream, step.stack = stream_of(record.stream), record.stack
            step.address = record.address if record.code else -1
            self.requests += 1
        elif not self.steps.count:
            return 0  # what was found before the first step is part of the start
        elif record.kind == events.GAP:
            self.gaps += 1
        elif record.kind == events.FOUND and not record.before:
            self.allocate(record)
            self.requests -= 1
            if record.code:
                self.defer(record)
        elif record.kind == events.SAMPLE and record.stream:
            self.steps.add(SAMPLED, record.time_ns, record.stream)
        return 0

    cdef int segment(self, const Record* record) except -1:
        cdef bint is_new = record.kind == events.RESERVE
        if record.amount and not is_new:
            self.steps.add(END_POOL, record.time_ns, 0).pool = record.amount
        cdef Step* step = self.steps.add(
            RESERVED if is_new else RELEASED, record.time_ns, record.size
        )
        step.address, step.stream, step.stack = record.address, record.stream, record.stack
        step.code, step.pool = record.code & EXPANDABLE, record.amount
        self.has_private_pools |= record.amount != 0
        self.has_pages |= step.code
        return 0

    cdef Live* hold(self, int64_t address, int64_t nbytes, uint32_t slot) except NULL:
        cdef Live* block = <Live*>self.live.insert(address)
        if block == NULL:
            raise MemoryError
        block[0] = Live(address, bounded(nbytes), slot, 0, False)
        return block

    cdef uint32_t new_slot(self) noexcept:
        self.steps.slots += 1
        return self.steps.slots - 1

    cdef int allocate(self, const Record* record) except -1:
        cdef uint32_t slot = self.spare_slots.pop() if self.spare_slots else self.new_slot()
        cdef Live* block = self.hold(record.address, record.amount, slot)
        cdef Step* step = self.steps.add(ALLOCATE, record.time_ns, block.nbytes)
        self.labels.append(record.label)
        block.number = len(self.labels)
        step.address, step.stream = record.address, stream_of(record.stream)
        step.slot, step.stack = slot, record.stack
        self.requests += 1
        return 0

    cdef Live* find(self, const Record* record, bint was_pending) except NULL:
        cdef Live* block = <Live*>self.live.find(record.address)
        if block == NULL:
            block = self.hold(record.address, record.amount, self.new_slot())
            block.pending = was_pending
            self.earlier.append((
                record.address, block.nbytes, record.size, stream_of(record.stream), record.stack,
                block.slot, was_pending,
            ))
        return block

    cdef int defer(self, const Record* record) except -1:
        cdef Live* block = self.find(record, False)
        if not block.pending:
            block.pending = True
            self.steps.add(DEFER, record.time_ns, block.nbytes).slot = block.slot
        return 0

    cdef int free(self, const Record* record) except -1:
        cdef Live* block = self.find(record, record.code != 0)
        cdef Step* step = self.steps.add(FREE, record.time_ns, block.nbytes)
        step.slot, step.code = block.slot, block.pending
        # A flush may free a pending block early, and this step must then find its slot empty.
        if not block.pending:
            self.spare_slots.append(block.slot)
        self.live.remove(block)
        return 0

    def finish(self, bint with_block_addresses):
        """Gives the fields of requests.Segment for the start. A gap makes them unsure."""
        cdef Py_ssize_t _, cursor = 0
        cdef BlockRow* block
        for _ in range(self.end.blocks.count):
            block = <BlockRow*>self.end.blocks.next(&cursor)
            if self.live.find(block.address) == NULL:
                self.earlier.append((
                    block.address, bounded(block.requested), block.size, stream_of(block.stream),
                    block.stack, self.new_slot(), block.pending,
                ))
        self.rewind()
        segments = []
        cdef Segment* segment = self.layout.spans.next_segment(0)
        while segment != NULL:
            segments.append((
                segment.address, segment.size, segment.stream, segment.tag >> 1,
                segment.tag & EXPANDABLE != 0,
            ))
            segment = self.layout.spans.next_segment(segment.address)
        places, width = self.places_for(segments)
        self.place_blocks(places if with_block_addresses else None)
        self.place_segments(places, width)
        return [(*fields, places.get(fields[0], 0)) for fields in segments]

    cdef tuple places_for(self, list segments):
        """Spreads the recorded segments out, so that larger and more can be had in their order."""
        cdef Py_ssize_t index
        addresses = {segment[0] for segment in segments}
        for index in range(self.steps.count):
            if self.steps.steps[index].action == RESERVED:
                addresses.add(self.steps.steps[index].address)
        width = 1 << (len(FOR_RECORDED) // (len(addresses) + 1)).bit_length() - 1
        return dict(zip(sorted(addresses), FOR_RECORDED[width::width])), width

    cdef int place_segments(self, dict places, int64_t width) except -1:
        """More segments than were recorded go on in the direction of the next that was."""
        cdef int64_t[2] later = [0, 0]
        cdef Py_ssize_t index
        cdef Step* step
        for index in range(self.steps.count - 1, -1, -1):
            step = self.steps.steps + index
            if step.action == RESERVED and not step.code:
                step.address = places[step.address]
                upward = later[is_small(step.nbytes)] > step.address
                step.stream = step.address + (width // 4 if upward else -width // 4)
                later[is_small(step.nbytes)] = step.address
        return 0

    @property
    def start_ns(self):
        return self.steps.steps[0].time_ns if self.steps.count else 0

    def new_slot_for_the_start(self):
        return self.new_slot()

    cdef void rewind(self) noexcept:
        self.layout = scratch_ledger()
        cdef Segment* segment = self.end.spans.next_segment(0)
        cdef Py_ssize_t index
        while segment != NULL:
            self.layout.reserve(0, segment.address, segment.size, segment.stream, 0, segment.tag)
            self.has_private_pools |= segment.tag > EXPANDABLE
            self.has_pages |= segment.tag & EXPANDABLE
            segment = self.end.spans.next_segment(segment.address)
        for index in range(self.steps.count - 1, -1, -1):
            self.apply(self.steps.steps + index, RELEASED, RESERVED)

    cdef inline void apply(self, Step* step, int adds, int removes) noexcept:
        cdef int64_t tag = <int64_t>step.pool << 1 | step.code
        if step.action == adds and not self.layout.spans.overlaps(step.address, step.nbytes):
            self.layout.reserve(0, step.address, step.nbytes, step.stream, 0, tag)
        elif step.action == removes:
            self.layout.release(0, step.address, step.nbytes)

    cdef int place_blocks(self, dict places) except -1:
        """A request does not name its private pool, but the segment that it went to does. One
        that failed is taken to be for the same pool as the last on its stream."""
        cdef dict pools = {}
        cdef Py_ssize_t index
        cdef Step* step
        cdef Segment* segment
        cdef bint looks = self.has_private_pools or places is not None
        for index in range(self.steps.count):
            step = self.steps.steps + index
            if looks:
                self.apply(step, RESERVED, RELEASED)
            if step.action == ALLOCATE:
                segment = self.layout.spans.segment_at(step.address) if looks else NULL
                step.pool = segment.tag >> 1 if segment != NULL else 0
                if self.has_private_pools:
                    pools[step.stream] = step.pool
                if segment != NULL and places is not None:
                    step.address += places.get(segment.address, 0) - segment.address
                else:
                    step.address = 0
            elif step.action == ATTEMPT:
                step.pool = pools.get(step.stream, 0)
        return 0
