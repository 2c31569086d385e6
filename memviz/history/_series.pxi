"""What each site and each size class of a pool held over a run, in bounded space."""

cimport cython
from libc.stdint cimport INT64_MIN, int64_t, uint16_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from memviz.ledger._native cimport (
    ALLOCATE, FAILURE, FREE, GROUP_EVENTS, SAMPLE, SIZE_CLASSES, TALLY, Effect, History, PoolLedger,
    RELABEL, LabelRow, Record, RecordBuffer, StackRow, HashTable, effect_of, size_class,
)
from memviz.ledger.interpreter cimport PyGC_Disable, PyGC_Enable
from memviz.ledger.processor cimport prefetch

from memviz.model.events import Tally

cdef enum:
    SLOTS = 4096
    LOW_STACKS = 32768
    MAX_FAILURES = 20
    EVENTS_BETWEEN_PAUSES = 16384

MAX_SLOTS = SLOTS

cdef int PEAK_IN_USE = Tally.PEAK_IN_USE

cdef struct SiteSlot:
    # As in the ledger, `at_peak` is saved at the first change after the peak numbered `peak`.
    int64_t nbytes, at_peak, peak

cdef struct Named:
    int64_t key, slot


@cython.final
cdef class SiteSeries(Columns):
    """Fills its columns from a pool's events.

    `slot_of(stack)` numbers the sites from 1. Slot 0 is what no block explains. Sums run from the
    first event read, until `settle` makes them agree with the ledger. If it goes `by_label`, the
    blocks' labels take the place of their stacks.
    """

    cdef uint32_t number
    cdef readonly list failures
    cdef object slot_of
    cdef HashTable named
    # A stack's slot plus 1, or 0 if it has none yet. Those past these are only in `named`.
    cdef uint16_t* low_stacks
    cdef SiteSlot* slots
    cdef int64_t in_use, reserved, peak, offset
    cdef int64_t classes[SIZE_CLASSES]
    cdef bint has_segments, knows_offset, by_label

    def __cinit__(self, PoolLedger ledger not None, slot_of, Py_ssize_t bound, bint by_label=False):
        self.by_label = by_label
        self.number, self.has_segments = ledger.number, ledger.has_segments
        self.slot_of, self.bound, self.named = slot_of, bound, HashTable(sizeof(Named))
        self.failures, self.used = [], 1
        self.slots = <SiteSlot*>calloc(SLOTS, sizeof(SiteSlot))
        self.columns = <Column*>calloc(bound, sizeof(Column))
        self.low_stacks = <uint16_t*>calloc(LOW_STACKS, sizeof(uint16_t))
        if self.slots == NULL or self.columns == NULL or self.low_stacks == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.slots)
        free(self.low_stacks)

    cdef inline Py_ssize_t slot(self, uint32_t stack) except -1:
        cdef Named* named = <Named*>self.named.find(<int64_t>stack + 1)
        return named.slot if named != NULL else self.name(stack)

    cdef Py_ssize_t name(self, uint32_t stack) except -1:
        cdef Py_ssize_t slot = min(max(self.slot_of(stack), 0), SLOTS - 1)
        cdef Named* named = <Named*>self.named.insert(<int64_t>stack + 1)
        if named == NULL:
            raise MemoryError
        named.slot, self.used = slot, max(self.used, slot + 1)
        if stack < LOW_STACKS:
            self.low_stacks[stack] = slot + 1
        return slot

    cdef inline void charge(self, Py_ssize_t index, int64_t nbytes) noexcept:
        cdef SiteSlot* slot = self.slots + index
        if slot.peak != self.peak:
            slot.at_peak, slot.peak = slot.nbytes, self.peak
        slot.nbytes += nbytes
        self.in_use += nbytes

    cdef Py_ssize_t take_run(
        self, const Record* records, Py_ssize_t count, int64_t cursor
    ) noexcept:
        """Takes plain allocations and frees for as long as they fall in the open column. Gives how
        many it took. This is nearly every event, so it is `take` without all that is rare."""
        if self.count == self.settled:
            return 0
        cdef Column* column = self.columns + self.count - 1
        cdef int64_t change, until = ((column.first_ns >> self.shift) + 1) << self.shift
        cdef int64_t in_use = self.in_use, peak = self.peak, before = self.in_use
        cdef int64_t highest = INT64_MIN
        cdef const Record* record
        cdef SiteSlot* slot
        cdef Py_ssize_t index = 0
        cdef int exponent
        cdef uint32_t key
        while index < count:
            record = records + index
            key = record.label if self.by_label else record.stack
            prefetch(record + 24)
            if (
                record.subject != self.number
                or not (record.kind == ALLOCATE) | (record.kind == FREE) & (record.code == 0)
                or record.time_ns >= until
                or key >= LOW_STACKS
                or self.low_stacks[key] == 0
            ):
                break
            index += 1
            change = record.size * (2 * (record.kind == ALLOCATE) - 1)
            slot = self.slots + self.low_stacks[key] - 1
            if slot.peak != peak:
                slot.at_peak, slot.peak = slot.nbytes, peak
            slot.nbytes += change
            in_use += change
            exponent = size_class(record.size)
            self.classes[exponent] += change
            column.class_high[exponent] = max(column.class_high[exponent], self.classes[exponent])
            highest = max(highest, in_use)
            if in_use > column.peak:
                column.peak, column.peak_ns = in_use, record.time_ns
                column.peak_cursor, peak = cursor + index, peak + 1
        if index:
            if not self.has_segments:
                column.reserved_high = max(column.reserved_high, self.reserved + highest - before)
                self.reserved += in_use - before
            self.in_use, self.peak = in_use, peak
            self.note(column, records[index - 1].time_ns, cursor + index)
        return index

    cdef int take(self, const Record* record, int64_t cursor) except -1:
        """`cursor` counts this event. Only `slot` runs Python code, and before any change."""
        cdef Effect effect = effect_of(record, self.has_segments)
        cdef int kind = record.kind, exponent
        if kind == RELABEL and self.by_label:
            return self.move(record, self.slot(record.old_label), self.slot(record.label))
        if not (
            effect.sign or effect.reserved or kind in (SAMPLE, FAILURE) or self.is_spike(record)
        ):
            return 0
        cdef uint32_t key = record.label if self.by_label else record.stack
        cdef Py_ssize_t slot = self.slot(key) if effect.sign else 0
        cdef Column* column = self.column_at(record.time_ns)
        cdef int64_t of_block = effect.sign * record.size
        self.charge(slot, of_block)
        self.charge(0, effect.in_use - of_block)
        self.reserved += effect.reserved
        if effect.sign:
            exponent = size_class(record.size)
            self.classes[exponent] += of_block
            column.class_high[exponent] = max(column.class_high[exponent], self.classes[exponent])
        elif kind == SAMPLE:
            self.offset, self.knows_offset = record.size - self.in_use, True
        elif kind == TALLY:
            spike = max(record.size - self.offset - self.in_use, 0)
            self.charge(0, spike)
            self.note(column, record.time_ns, cursor)
            self.charge(0, -spike)
        self.note(column, record.time_ns, cursor)
        if kind == FAILURE:
            self.failures = self.failures[1 - MAX_FAILURES:]
            self.failures.append((record.time_ns, cursor, record.amount))
        return 0

    cdef int move(self, const Record* record, Py_ssize_t before, Py_ssize_t after) except -1:
        """Moves a block to another slot, in all the columns in which its new label holds."""
        if before == after or self.count == 0:
            return 0
        cdef int64_t since = record.time_ns if record.code else record.stream, size = record.size
        cdef Column* column = self.columns + self.count - 1
        self.charge(before, -size)
        self.charge(after, size)
        if column.peak_ns >= since:
            self.slots[before].at_peak -= size
            self.slots[after].at_peak += size
        while column != self.columns and column[-1].last_ns >= since:
            column -= 1
            widen(column, self.used)
            for side in range(column.peak_ns < since, 2):
                column.held[2 * before + side] -= size
                column.held[2 * after + side] += size
        return 0

    cdef list held_in(self, PoolLedger ledger):
        """Pairs of a stack or a label, and its bytes in use."""
        cdef Py_ssize_t _, cursor = 0
        cdef StackRow* stack
        cdef LabelRow* label
        cdef int64_t unlabelled = ledger.counts.in_use_bytes - ledger.counts.unattributed_bytes
        cdef list held = []
        for _ in range(0 if self.by_label else ledger.stacks.count):
            stack = <StackRow*>ledger.stacks.next(&cursor)
            if stack.in_use_bytes:
                held.append((stack.key - 1, stack.in_use_bytes))
        for _ in range(ledger.labels.count if self.by_label else 0):
            label = <LabelRow*>ledger.labels.next(&cursor)
            unlabelled -= label.in_use_bytes
            held.append((label.label, label.in_use_bytes))
        return held + [(0, unlabelled)] if self.by_label else held

    cdef inline bint is_spike(self, const Record* record) noexcept:
        return record.kind == TALLY and record.code == PEAK_IN_USE and self.knows_offset

    cdef inline void note(self, Column* column, int64_t time_ns, int64_t cursor) noexcept:
        column.last_ns, column.last_cursor = max(column.last_ns, time_ns), cursor
        column.reserved_high = max(column.reserved_high, self.reserved)
        if self.in_use > column.peak:
            column.peak, column.peak_ns, column.peak_cursor = self.in_use, time_ns, cursor
            self.peak += 1

    cdef inline Column* column_at(self, int64_t time_ns) except NULL:
        cdef Column* column = self.columns + self.count - 1
        if self.count > self.settled and column.first_ns >> self.shift >= time_ns >> self.shift:
            return column
        return self.new_column(time_ns)

    cdef Column* new_column(self, int64_t time_ns) except NULL:
        if self.count > self.settled:
            self.write_last()
        if self.count:
            time_ns = max(time_ns, self.columns[self.count - 1].last_ns)
        if self.count == self.bound:
            self.coarsen()
        cdef Column* column = self.columns + self.count
        memset(column, 0, sizeof(Column))
        column.first_ns = column.last_ns = time_ns
        column.peak = column.reserved_high = INT64_MIN
        memcpy(column.class_high, self.classes, sizeof(self.classes))
        self.count += 1
        return column

    cdef int write_last(self) except -1:
        cdef Column* column = self.columns + self.count - 1
        cdef Py_ssize_t index
        cdef SiteSlot* slot
        widen(column, self.used)
        for index in range(self.used):
            slot = self.slots + index
            column.held[2 * index] = slot.at_peak if slot.peak == self.peak else slot.nbytes
            column.held[2 * index + 1] = slot.nbytes
        column.last, column.reserved = self.in_use, self.reserved
        memcpy(column.class_last, self.classes, sizeof(self.classes))
        return 0

    def begin(self, int64_t time_ns, int64_t cursor):
        """Events follow that may not go on from the last, so need settling on their own."""
        if self.count > self.settled:
            self.write_last()
        self.settled, self.knows_offset = self.count, False
        self.note(self.new_column(time_ns), time_ns, cursor)

    cdef bint knows_stacks_of(self, PoolLedger ledger) except -1:
        """If it did not, Python code has run."""
        cdef bint collecting = PyGC_Disable()
        unknown = [key for key, _ in self.held_in(ledger) if self.named.find(key + 1) == NULL]
        if collecting:
            PyGC_Enable()
        for stack in unknown:
            self.name(stack)
        return not unknown

    cpdef settle(self, PoolLedger ledger):
        """The ledger must hold the state after the last event read."""
        cdef Py_ssize_t index, slot
        cdef Column* column
        self.knows_stacks_of(ledger)
        if self.count == self.settled:
            return
        self.write_last()
        for index in range(self.settled, self.count):
            widen(self.columns + index, self.used)
        cdef int64_t* lacking = <int64_t*>calloc(self.used, sizeof(int64_t))
        if lacking == NULL:
            raise MemoryError
        lacking[0] = ledger.counts.unattributed_bytes
        cdef bint collecting = PyGC_Disable()
        for key, nbytes in self.held_in(ledger):
            named = <Named*>self.named.find(key + 1)
            lacking[named.slot if named != NULL else 0] += nbytes
        if collecting:
            PyGC_Enable()
        for slot in range(self.used):
            lacking[slot] -= self.slots[slot].nbytes
            self.slots[slot].nbytes += lacking[slot]
            self.slots[slot].at_peak += lacking[slot]
        cdef int64_t in_use = ledger.counts.in_use_bytes - self.in_use
        cdef int64_t reserved = ledger.counts.reserved_bytes - self.reserved
        for index in range(self.settled, self.count):
            column = self.columns + index
            column.peak += in_use
            column.last += in_use
            column.reserved_high += reserved
            column.reserved += reserved
            for slot in range(2 * self.used):
                column.held[slot] += lacking[slot // 2]
            for slot in range(<int>SIZE_CLASSES):
                column.class_high[slot] += ledger.buckets.classes[slot].in_use_bytes
                column.class_high[slot] -= self.classes[slot]
                column.class_last[slot] += ledger.buckets.classes[slot].in_use_bytes
                column.class_last[slot] -= self.classes[slot]
        free(lacking)
        for slot in range(<int>SIZE_CLASSES):
            self.classes[slot] = ledger.buckets.classes[slot].in_use_bytes
        self.in_use, self.reserved = ledger.counts.in_use_bytes, ledger.counts.reserved_bytes
        self.offset, self.knows_offset = 0, True


cdef Py_ssize_t take_some(
    const Record* records, Py_ssize_t count, int64_t cursor, dict run_series
) except -1:
    """Takes one or more events, and gives how many."""
    cdef SiteSeries site_series = run_series.get(records.subject)
    cdef Py_ssize_t taken = 1
    if site_series is None:
        while taken < count and records[taken].subject == records.subject:
            taken += 1
    elif (taken := site_series.take_run(records, count, cursor)) == 0:
        site_series.take(records, cursor + 1)
    return max(taken, 1)


cdef int take_all(
    const Record* records, Py_ssize_t count, int64_t cursor, dict run_series
) except -1:
    cdef Py_ssize_t index = 0
    while index < count:
        index += take_some(records + index, count - index, cursor + index, run_series)
    return 0


def read_events(data, int64_t first, dict run_series):
    """`first` counts the events before these. The series are by their pools' numbers."""
    cdef RecordBuffer records = RecordBuffer(data)
    take_all(records.first, records.count, first, run_series)


def follow(History history not None, int64_t cursor, dict run_series, list to_settle, pause):
    """Reads a live history from a cursor to its end, and at that very instant settles
    the series of the ledgers given. Gives the new cursor, or None if events were lost. Now and
    then it calls `pause`, in whose Python code a thread that waits for the GIL gets it."""
    cdef PoolLedger ledger
    cdef Record records[GROUP_EVENTS]
    cdef Py_ssize_t count
    cdef bint is_quiet = False
    while not is_quiet:
        while True:
            if cursor < history.first_kept():
                return None
            if cursor == history.count:
                break
            count = history.copy(cursor, records)
            take_all(records, count, cursor, run_series)
            cursor += count
            if cursor % EVENTS_BETWEEN_PAUSES == 0:
                pause()
        is_quiet = True
        for ledger in to_settle:
            is_quiet = is_quiet and (<SiteSeries>run_series[ledger.number]).knows_stacks_of(ledger)
    for ledger in to_settle:
        (<SiteSeries>run_series[ledger.number]).settle(ledger)
    return cursor


def oldest(History history not None, int64_t cursor):
    """(cursor, time) of the first event from this cursor on that the history still holds."""
    cdef Record records[GROUP_EVENTS]
    cursor = max(cursor, history.first_kept())
    if cursor >= history.count:
        return history.count, None
    history.copy(cursor, records)
    return cursor, records[0].time_ns
