"""Finds a block's role from how long it lives.

A block that is made in a forward pass, a backward pass or an optimiser's step is a temporary if it
is freed within that pass. If not, it is an activation, a gradient or the optimiser's state. Until
that shows, it has the role that its line's block had in the last pass.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from memviz.ledger._native cimport (
    ACTIVATION, GRADIENT, OPTIMIZER_STATE, ROLE_MASK, TEMPORARY, BlockRow, HashTable,
    PoolLedger, Record, relabel,
)

cdef enum Forecast:
    NOT_SEEN
    LASTS
    DIES

cdef struct OpenBlock:
    int64_t address, serial
    uint32_t forecast


@cython.final
cdef class Passes:
    """Of one device. Each thread has its own forward pass or step, and all share the backward."""

    def __cinit__(self, PoolLedger ledger not None):
        self.ledger = ledger
        self.tables = [HashTable(sizeof(OpenBlock)) for _ in range(MAX_PASSES + 1)]
        for index in range(<int>MAX_PASSES):
            self.passes[index].blocks = <void*>self.tables[index]
        self.backward.blocks = <void*>self.tables[MAX_PASSES]
        self.forecasts = <uint8_t*>calloc(FORECASTS, 1)
        if self.forecasts == NULL:
            raise MemoryError

    def __dealloc__(self):
        free(self.forecasts)

    cdef void follow(self, const Record* record) noexcept nogil:
        """Ends each pass that this event shows to be over."""
        cdef Pass* backward = &self.backward
        cdef Pass* own = self.pass_of(record)
        cdef int index
        if own != NULL and own.number != record.subject:
            self.judge(own, record.time_ns, True, True)
        if not record.before & IN_BACKWARD:
            if backward.lasting_role and record.before & IN_PYTHON and (
                backward.thread in (0, record.thread) or record.subject
            ):
                self.judge(backward, record.time_ns, True, True)
        elif not backward.lasting_role:
            backward.lasting_role, backward.thread = GRADIENT, record.old_label
            for index in range(<int>MAX_PASSES):
                self.judge(self.passes + index, record.time_ns, True, True)
        elif backward.thread == 0 and record.old_label != record.thread:
            backward.thread = record.old_label

    cdef Pass* pass_of(self, const Record* record) noexcept nogil:
        cdef int index
        for index in range(<int>MAX_PASSES):
            if self.passes[index].lasting_role and self.passes[index].thread == record.thread:
                return self.passes + index
        return NULL

    cdef void allocate(self, const Record* record, int64_t size, int outcome) noexcept nogil:
        cdef Pass* within = NULL
        cdef uint32_t label = record.label, layer = label & ~ROLE_MASK, forecast = 0
        cdef uint64_t maker = <uint64_t>record.stack << 32 | layer
        if record.subject:
            within = self.pass_of(record)
            if within == NULL:
                within = begin_pass(self, record)
        elif record.before & IN_BACKWARD:
            within = &self.backward
        if label == 0 or record.before & OUTLIVES_ITS_PASS:
            within = NULL
        if within != NULL:
            self.turn, self.last_maker = (self.turn + 1) * (maker == self.last_maker), maker
            forecast = (maker * 0x9E3779B97F4A7C15ULL >> 40) + self.turn & FORECASTS - 1
            if self.forecasts[forecast] != NOT_SEEN:
                label = layer | (
                    within.lasting_role if self.forecasts[forecast] == LASTS else TEMPORARY
                )
        cdef int64_t serial = self.ledger.allocate(
            record.time_ns, record.address, record.size, size, record.stream, record.stack, outcome,
            label,
        )
        cdef OpenBlock* row = NULL
        if within != NULL and serial:
            row = <OpenBlock*>(<HashTable>within.blocks).insert(record.address)
        if row != NULL:
            row.serial, row.forecast = serial, forecast

    cdef void before_free(self, const Record* record) noexcept nogil:
        cdef Pass* within = self.pass_of(record)
        cdef OpenBlock* row = NULL
        if within != NULL:
            row = <OpenBlock*>(<HashTable>within.blocks).find(record.address)
        if row == NULL and self.backward.lasting_role:
            within = &self.backward
            row = <OpenBlock*>(<HashTable>within.blocks).find(record.address)
        if row != NULL:
            self.forecasts[row.forecast] = DIES
            give_role(self.ledger, row, record.time_ns, TEMPORARY)
            (<HashTable>within.blocks).remove(row)

    cdef void forget(self, int64_t address) noexcept nogil:
        """The block's owner has been seen, which settles its role."""
        cdef int index
        cdef void* row
        cdef Pass* one
        for index in range(<int>MAX_PASSES + 1):
            one = &self.passes[index] if index < MAX_PASSES else &self.backward
            row = (<HashTable>one.blocks).find(address)
            if row != NULL:
                (<HashTable>one.blocks).remove(row)

    cdef void judge(self, Pass* one, int64_t now, bint lasted, bint ends) noexcept nogil:
        cdef Py_ssize_t _, cursor = 0
        cdef OpenBlock* row
        for _ in range((<HashTable>one.blocks).count):
            row = <OpenBlock*>(<HashTable>one.blocks).next(&cursor)
            give_role(self.ledger, row, now, one.lasting_role if lasted else TEMPORARY)
            if ends:
                self.forecasts[row.forecast] = LASTS
        if ends:
            end_pass(one)

    cdef void at_failure(self, int64_t now) noexcept nogil:
        """A forward pass that fails ends with all that it holds. It may go on, if that is caught.
        Of a step's blocks, only the optimiser can tell which were to last."""
        cdef int index
        for index in range(<int>MAX_PASSES):
            self.judge(self.passes + index, now, self.passes[index].lasting_role == ACTIVATION, 0)

    cdef void clear(self) noexcept nogil:
        cdef int index
        for index in range(<int>MAX_PASSES):
            end_pass(self.passes + index)
        end_pass(&self.backward)


cdef Pass* begin_pass(Passes all, const Record* record) noexcept nogil:
    cdef Pass* new = all.passes
    while new != all.passes + MAX_PASSES and new.lasting_role:
        new += 1
    if new == all.passes + MAX_PASSES:  # as when threads have ended in theirs
        all.evictions = (all.evictions + 1) % MAX_PASSES
        new = all.passes + all.evictions
        all.judge(new, record.time_ns, True, True)
    new.thread, new.number = record.thread, record.subject
    new.lasting_role = ACTIVATION if record.before & IN_FORWARD else OPTIMIZER_STATE
    return new


cdef void end_pass(Pass* one) noexcept nogil:
    cdef Py_ssize_t count = (<HashTable>one.blocks).count
    one.lasting_role = 0
    if count:
        (<HashTable>one.blocks).clear()
    if (<HashTable>one.blocks).capacity > 64 * max(count, 16):
        (<HashTable>one.blocks).resize(256)


cdef void give_role(PoolLedger ledger, OpenBlock* row, int64_t now, int role) noexcept nogil:
    cdef BlockRow* block = <BlockRow*>ledger.blocks.find(row.address)
    if block != NULL and block.serial == row.serial:
        relabel(ledger, now, row.address, block.label & ~ROLE_MASK | role, False)
