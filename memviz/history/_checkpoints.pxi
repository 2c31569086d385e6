"""A pool's blocks and segments at points along its events, so that any moment is near one."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport qsort

from memviz.ledger._native cimport (
    ALLOCATE, EXPANDABLE, FOUND, FOUND_SEGMENT, FREE, GAP, LOST, PENDING, RELEASE, RESERVE, UNKNOWN,
    BlockRow, Effect, PoolLedger, Record, RecordBuffer, Segment, HashTable, apply, effect_of,
    is_of_a_pool, relabel, RELABEL,
)

from memviz.ledger._native import scratch_ledger

cdef enum:
    MAX_BYTES = 200 << 20
    AHEAD = 12
    EVENTS_FOR_A_BLOCK = 4

cdef struct SavedBlock:
    int64_t address, requested, size, stream, time_ns
    uint32_t stack, label
    bint pending

cdef struct NewLabel:
    int64_t cursor, address, made_ns
    uint32_t label

# One that was there before the first event, and that no event tells of up to the cursor `until`.
cdef struct EarlierBlock:
    SavedBlock block
    int64_t until

cdef struct SegmentChange:
    int64_t cursor, address, size, stream, tag, kind


@cython.final
cdef class PoolCheckpoint:
    """Its totals are changes since the first event."""

    cdef readonly int64_t cursor
    cdef int64_t in_use, reserved
    cdef Rows blocks, segments


@cython.final
cdef class PoolCheckpoints:
    """Give it the events that lead up to a ledger's state, with a `drop` before the first and now
    and then between. Then `finish()`. Past a bound on their size, every other one goes."""

    cdef PoolLedger end
    cdef HashTable live
    cdef Rows earlier, changes, new_labels
    cdef readonly list points
    cdef int64_t in_use, reserved, nbytes, drops, every
    cdef bint has_gap

    def __cinit__(self, PoolLedger end not None):
        self.end, self.live, self.points, self.every = end, HashTable(sizeof(SavedBlock)), [], 1
        self.earlier, self.changes = Rows(sizeof(EarlierBlock)), Rows(sizeof(SegmentChange))
        self.new_labels = Rows(sizeof(NewLabel))

    def read(self, data, int64_t first, bint without_gil):
        cdef RecordBuffer records = RecordBuffer(data)
        if without_gil:
            with nogil:
                self.take_all(records.first, records.count, first)
        else:
            self.take_all(records.first, records.count, first)

    cdef int take_all(self, const Record* records, Py_ssize_t count, int64_t first) except -1 nogil:
        cdef Py_ssize_t index
        for index in range(count):
            if index + AHEAD < count and records[index + AHEAD].subject == self.end.number:
                self.live.expect(records[index + AHEAD].address)
            if records[index].subject == self.end.number:
                self.take(records + index, first + index)
        return 0

    cdef inline int take(self, const Record* record, int64_t cursor) except -1 nogil:
        cdef SavedBlock* block
        cdef int kind = record.kind
        if kind == ALLOCATE or (kind == FOUND and not record.before):
            self.hold(record, record.time_ns, kind == FOUND and record.code != 0)
        elif kind == FREE or kind == LOST or kind == PENDING:
            block = <SavedBlock*>self.live.find(record.address)
            if block == NULL:
                block = self.hold(record, 0, kind != PENDING and record.code != 0)
                earlier = <EarlierBlock*>self.earlier.append()
                earlier[0] = EarlierBlock(block[0], cursor)
            if kind == PENDING:
                block.pending = True
            else:
                self.live.remove(block)
        elif kind == RELABEL:
            block = <SavedBlock*>self.live.find(record.address)
            if block != NULL:
                block.label = record.label
            if not record.code:
                (<NewLabel*>self.new_labels.append())[0] = NewLabel(
                    cursor, record.address, record.stream, record.label
                )
        elif kind in (RESERVE, RELEASE, FOUND_SEGMENT, GAP):
            (<SegmentChange*>self.changes.append())[0] = SegmentChange(
                cursor, record.address, record.size, record.stream,
                record.amount << 1 | record.code & EXPANDABLE, kind,
            )
            self.has_gap |= kind == GAP
        cdef Effect effect = effect_of(record, self.end.has_segments)
        self.in_use += effect.in_use
        self.reserved += effect.reserved
        return 0

    cdef inline SavedBlock* hold(
        self, const Record* record, int64_t time_ns, bint pending
    ) except NULL nogil:
        cdef SavedBlock* block = <SavedBlock*>self.live.insert(record.address)
        if block == NULL:
            with gil:
                raise MemoryError
        block[0] = SavedBlock(
            record.address, record.amount, record.size, record.stream, time_ns, record.stack,
            record.label, pending,
        )
        return block

    def drop(self, int64_t cursor):
        """Passes if the last point is so near that this one would save less than it costs."""
        if self.points and cursor - self.points[-1].cursor < EVENTS_FOR_A_BLOCK * self.live.count:
            return
        self.drops += 1
        if (self.drops - 1) % self.every:
            return
        cdef PoolCheckpoint point = PoolCheckpoint()
        point.cursor, point.in_use, point.reserved = cursor, self.in_use, self.reserved
        point.blocks = rows_of(self.live)
        self.points.append(point)
        self.nbytes += point.blocks.count * sizeof(SavedBlock)
        if self.nbytes > MAX_BYTES:
            self.points, self.every = self.points[::2], 2 * self.every
            blocks = sum([(<PoolCheckpoint>kept).blocks.count for kept in self.points])
            self.nbytes = blocks * sizeof(SavedBlock)

    def finish(self, int64_t cursor):
        cdef Py_ssize_t _, place = 0
        cdef BlockRow* row
        cdef bint saw_all = self.end.blocks.count == self.live.count and not self.has_gap
        for _ in range(0 if saw_all else self.end.blocks.count):
            row = <BlockRow*>self.end.blocks.next(&place)
            if self.live.find(row.address) == NULL:
                (<EarlierBlock*>self.earlier.append())[0] = EarlierBlock(
                    SavedBlock(
                        row.address, row.requested, row.size, row.stream, row.time_ns, row.stack,
                        row.label, row.pending,
                    ),
                    cursor,
                )
        self.find_segments()
        self.live = self.changes = None

    cdef find_segments(self):
        """Back from the end, unless a gap is in the way. Then none is known up to the first gap,
        but for those that events tell of."""
        cdef PoolLedger layout = scratch_ledger()
        cdef SegmentChange* changes = <SegmentChange*>self.changes.data
        cdef Py_ssize_t count = self.changes.count
        cdef Py_ssize_t index = 0 if self.has_gap else count
        cdef PoolCheckpoint point
        if not self.has_gap:
            add_segments(layout, segments_of(self.end))
        for point in self.points if self.has_gap else reversed(self.points):
            while self.has_gap and index < count and changes[index].cursor < point.cursor:
                change_layout(layout, changes + index, changes[index].kind != RELEASE)
                index += 1
            while not self.has_gap and index and changes[index - 1].cursor >= point.cursor:
                index -= 1
                change_layout(layout, changes + index, changes[index].kind == RELEASE)
            point.segments = segments_of(layout)

    def load(self, PoolCheckpoint point not None, runs, PoolLedger ledger not None):
        """Fills an empty ledger with a point's state, and gives it the runs of events that go on
        from there. A block whose age is not known has a time of 0."""
        cdef int64_t in_use = self.end.counts.in_use_bytes - self.in_use + point.in_use
        cdef int64_t reserved = self.end.counts.reserved_bytes - self.reserved + point.reserved
        cdef RecordBuffer records
        cdef const Record* record
        cdef Py_ssize_t index
        cdef int64_t cursor = point.cursor
        self.restore(point, ledger)
        ledger.sample(1, in_use, reserved)
        for _, data in runs:
            records = RecordBuffer(data)
            cursor += records.count
            with nogil:
                for index in range(records.count):
                    record = records.first + index
                    if record.subject == ledger.number and is_of_a_pool(record):
                        apply(record, ledger)
                        effect = effect_of(record, ledger.has_segments)
                        in_use, reserved = in_use + effect.in_use, reserved + effect.reserved
        self.label_ahead(ledger, cursor)
        # Before a gap the point may lack a segment, whose release the ledger then passed over.
        ledger.sample(1, in_use, reserved)

    cdef void label_ahead(self, PoolLedger ledger, int64_t cursor) noexcept:
        """Gives the blocks the labels that they were later found to have."""
        cdef NewLabel* rows = <NewLabel*>self.new_labels.data
        cdef BlockRow* block
        cdef Py_ssize_t index
        for index in range(self.new_labels.count):
            block = <BlockRow*>ledger.blocks.find(rows[index].address)
            if block != NULL and rows[index].cursor >= cursor and (
                block.time_ns == rows[index].made_ns
                or (block.time_ns == 0 and rows[index].made_ns <= ledger.counts.changed_ns)
            ):
                relabel(ledger, 1, block.address, rows[index].label, False)

    cdef restore(self, PoolCheckpoint point, PoolLedger ledger):
        cdef Rows rows = Rows(sizeof(SavedBlock))
        cdef EarlierBlock* earlier = <EarlierBlock*>self.earlier.data
        cdef Py_ssize_t index
        rows.make_room(point.blocks.count + self.earlier.count)
        for index in range(point.blocks.count):
            (<SavedBlock*>rows.append())[0] = (<SavedBlock*>point.blocks.data)[index]
        for index in range(self.earlier.count):
            if earlier[index].until >= point.cursor:
                (<SavedBlock*>rows.append())[0] = earlier[index].block
        add_segments(ledger, point.segments)
        # In the order of their addresses, each is found a place beside the last.
        cdef SavedBlock* blocks = <SavedBlock*>rows.data
        cdef Py_ssize_t count = rows.count
        with nogil:
            qsort(blocks, count, sizeof(SavedBlock), block_by_address)
            ledger.blocks.make_room(count)
            for index in range(count):
                if index + AHEAD < count:
                    ledger.blocks.expect(blocks[index + AHEAD].address)
                add_block(ledger, blocks + index)


cdef int block_by_address(const void* a, const void* b) noexcept nogil:
    cdef int64_t first = (<SavedBlock*>a).address, second = (<SavedBlock*>b).address
    return (first > second) - (first < second)


cdef Rows rows_of(HashTable live):
    cdef Rows rows = Rows(sizeof(SavedBlock))
    cdef Py_ssize_t _, place = 0
    rows.make_room(live.count)
    with nogil:
        for _ in range(live.count):
            (<SavedBlock*>rows.append())[0] = (<SavedBlock*>live.next(&place))[0]
    return rows


cdef void add_block(PoolLedger ledger, SavedBlock* block) noexcept nogil:
    ledger.allocate(
        block.time_ns, block.address, block.requested, block.size, block.stream, block.stack,
        UNKNOWN, block.label,
    )
    if block.pending:
        ledger.defer(block.time_ns, block.address)


cdef void change_layout(PoolLedger layout, SegmentChange* change, bint adds) noexcept:
    if change.kind == GAP:
        layout.forget(0)
    elif not adds:
        layout.release(0, change.address, change.size)
    elif not layout.spans.overlaps(change.address, change.size):
        layout.reserve(0, change.address, change.size, change.stream, 0, change.tag)


cdef Rows segments_of(PoolLedger ledger):
    cdef Rows rows = Rows(sizeof(Segment))
    cdef Segment* segment = ledger.spans.next_segment(0)
    while segment != NULL:
        (<Segment*>rows.append())[0] = segment[0]
        segment = <Segment*>ledger.spans.segments.after(segment)
    return rows


cdef void add_segments(PoolLedger ledger, Rows rows) noexcept:
    cdef Segment* row = <Segment*>rows.data
    cdef Py_ssize_t index
    for index in range(rows.count):
        ledger.reserve(0, row[index].address, row[index].size, row[index].stream, 0, row[index].tag)


def first_after(data, uint32_t number, int64_t time_ns):
    """The index of a pool's first event that is later than this, or None."""
    cdef RecordBuffer records = RecordBuffer(data)
    cdef const Record* record
    cdef Py_ssize_t index
    for index in range(records.count):
        record = records.first + index
        if record.subject == number and is_of_a_pool(record) and record.time_ns > time_ns:
            return index
    return None
