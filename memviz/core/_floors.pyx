"""The least that each stack held in each epoch of a run, which is where a leak shows.

An epoch is `width` allocations. When there are too many, neighbours merge and the width doubles.
"""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from memviz.core._rows cimport StackRow
from memviz.core._table cimport Table


cdef struct FloorRow:
    int64_t key
    int64_t lows[EPOCHS]

# Recordings hold these, and FloorRow.
cdef struct SavedLow:
    int64_t stack, low_bytes, first_ns, last_ns, last_count


@cython.final
cdef class Floors:
    """The ledger counts `left` down. A stack that has always come back to nothing has no row."""

    def __cinit__(self):
        self.rows, self.width, self.left = Table(sizeof(FloorRow)), 1, 1

    cdef void end_epoch(self, Table stacks, int64_t now) noexcept:
        cdef Py_ssize_t _, cursor = 0
        cdef StackRow* stack
        cdef FloorRow* row
        for _ in range(stacks.count):
            stack = <StackRow*>stacks.next(&cursor)
            if stack.low_bytes > 0:
                row = <FloorRow*>self.rows.insert(stack.key)
                if row != NULL:
                    row.lows[self.epochs] = stack.low_bytes
            stack.low_bytes = stack.in_use_bytes
        self.ends_ns[self.epochs] = now
        self.epochs += 1
        if self.epochs == EPOCHS:
            self.halve()
        self.left = self.width

    cdef void halve(self) noexcept:
        cdef Py_ssize_t _, epoch, cursor = 0
        cdef FloorRow* row
        self.epochs, self.width = self.epochs // 2, self.width * 2
        for epoch in range(self.epochs):
            self.ends_ns[epoch] = self.ends_ns[2 * epoch + 1]
        for _ in range(self.rows.count):
            row = <FloorRow*>self.rows.next(&cursor)
            for epoch in range(self.epochs):
                row.lows[epoch] = min(row.lows[2 * epoch], row.lows[2 * epoch + 1])
            memset(row.lows + self.epochs, 0, self.epochs * sizeof(int64_t))

    cdef void begin_window(self, Table stacks) noexcept:
        cdef Py_ssize_t _, cursor = 0
        cdef StackRow* stack
        self.rows.clear()
        self.epochs, self.width, self.left = 0, 1, 1
        for _ in range(stacks.count):
            stack = <StackRow*>stacks.next(&cursor)
            stack.low_bytes = stack.in_use_bytes
            stack.first_ns = stack.last_ns = stack.last_count = 0

    cdef dict dump(self, Table stacks):
        cdef Py_ssize_t _, epoch, cursor = 0
        cdef StackRow* stack
        cdef SavedLow low
        rows = [(<char*>self.rows.next(&cursor))[:sizeof(FloorRow)] for _ in range(self.rows.count)]
        lows, cursor = [], 0
        for _ in range(stacks.count):
            stack = <StackRow*>stacks.next(&cursor)
            if stack.low_bytes or stack.last_ns:
                low = SavedLow(
                    stack.key - 1, stack.low_bytes, stack.first_ns, stack.last_ns, stack.last_count
                )
                lows.append((<char*>&low)[:sizeof(low)])
        return {
            "width": self.width,
            "left": self.left,
            "ends_ns": [self.ends_ns[epoch] for epoch in range(self.epochs)],
            "rows": b"".join(rows),
            "lows": b"".join(lows),
        }

    cdef restore(self, dict state, Table stacks):
        cdef bytes rows = state["rows"], lows = state["lows"]
        cdef Py_ssize_t index
        cdef FloorRow* saved
        cdef SavedLow* low
        cdef StackRow* stack
        cdef void* row
        self.width, self.left = state["width"], state["left"]
        if len(state["ends_ns"]) >= EPOCHS or not 0 < self.left <= self.width < 1LL << 56:
            raise ValueError("the floors are out of range")
        for end_ns in state["ends_ns"]:
            self.ends_ns[self.epochs] = end_ns
            self.epochs += 1
        self.rows.make_room(len(rows) // sizeof(FloorRow))
        for index in range(len(rows) // sizeof(FloorRow)):
            saved = <FloorRow*><char*>rows + index
            if not 0 < saved.key <= 1LL << 32:
                raise ValueError("a stack is out of range")
            row = self.rows.insert(saved.key)
            if row == NULL:
                raise MemoryError
            memcpy(row, saved, sizeof(FloorRow))
        for index in range(len(lows) // sizeof(SavedLow)):
            low = <SavedLow*><char*>lows + index
            stack = <StackRow*>stacks.find(low.stack + 1) if 0 <= low.stack < 1LL << 32 else NULL
            if stack != NULL:
                stack.low_bytes, stack.first_ns = low.low_bytes, low.first_ns
                stack.last_ns, stack.last_count = low.last_ns, low.last_count
