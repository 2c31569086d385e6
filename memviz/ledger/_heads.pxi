"""The exact account of synced buffers: their heads, transitions and copies."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from memviz.ledger.interpreter cimport now_ns

# The same numbers as events.Head, events.Call and events.Check.
cdef enum:
    CALLS = 7
    HEADS = 4
    HEAD_AT_CPU = 1
    HEAD_AT_GPU = 2
    MUTABLE_CPU_DATA = 3
    UNCHANGED = 1
    CHANGED = 2

cdef struct Traffic:
    int64_t transitions[HEADS][HEADS]
    # To the host, then to the device.
    int64_t copies[2]
    int64_t copied_bytes[2]
    int64_t copy_ns[2]

# What tells of ping-pong: see readings.Bounces. `lending_stack` is that of the mutable_cpu_data()
# that took the head, while `is_lent`.
cdef struct Bounces:
    int64_t after_lending, wasted_ns, unchanged, changed, host_stack, upload_stack
    int64_t is_lent, lending_stack, passed_over

cdef uint32_t last_buffer_number = 0


cdef inline void count_copy(Traffic* traffic, int side, int64_t size, int64_t took_ns) noexcept:
    traffic.copies[side] += size > 0
    traffic.copied_bytes[side] += size
    traffic.copy_ns[side] += took_ns


cdef void count_bounce(Bounces* bounces, int64_t took_ns, uint32_t stack, int check) noexcept:
    """Follows one lending line, until that writes or another has clearly taken its place."""
    if bounces.lending_stack != bounces.host_stack:
        if check != UNCHANGED:
            return
        bounces.passed_over += 1
        if not bounces.changed and bounces.passed_over <= 2 * bounces.unchanged:
            return
        bounces.after_lending = bounces.wasted_ns = bounces.unchanged = bounces.changed = 0
        bounces.host_stack = bounces.lending_stack
    bounces.passed_over = 0
    bounces.after_lending += 1
    bounces.changed += check == CHANGED
    if check == UNCHANGED:
        bounces.unchanged += 1
        bounces.wasted_ns += took_ns
        bounces.upload_stack = stack


@cython.final
cdef class HeadTotals:
    """All buffers together. Closed ones stay in the traffic."""

    cdef Traffic traffic
    cdef int64_t buffers[HEADS]
    cdef int64_t closed  # of those that made a transition within the window

    def read(self, parts):
        return self.traffic, self.buffers, self.closed

    def dump(self):
        return {"traffic": self.traffic, "heads": self.buffers, "closed": self.closed}

    def restore(self, dict state):
        self.traffic, self.buffers, self.closed = state["traffic"], state["heads"], state["closed"]


@cython.final
cdef class BufferLedger:
    """Its events happen now, unless they are given a time. Each watch has a copy of a live one."""

    cdef readonly uint32_t number
    cdef readonly int64_t changed_ns, closed_ns
    cdef readonly int last_call
    cdef readonly bint is_opened
    cdef History history
    cdef HeadTotals totals
    cdef tuple copies
    cdef Timeline timeline
    cdef Traffic traffic
    cdef Bounces bounces
    cdef int64_t size
    cdef int head
    cdef uint32_t last_stack

    def __cinit__(self, History history not None, HeadTotals totals not None, uint32_t number=0):
        global last_buffer_number
        if number == 0:
            last_buffer_number = last_buffer_number % 0xFFFFFFFFU + 1
        self.number, self.history, self.totals = number or last_buffer_number, history, totals
        self.timeline, self.copies = Timeline(256), ()

    def open(self, int64_t size, int64_t now=0):
        now = now or now_ns()
        self.size = self.history.add(OPEN, now, self.number).size = size
        self.totals.buffers[0] += 1
        self.is_opened = True
        self.changed(now, 0)
        for ledger in self.copies:
            ledger.open(size, now)

    def transition(self, int head, int call, uint32_t stack, int64_t now=0):
        now = now or now_ns()
        cdef Record* record = self.history.add(TRANSITION, now, self.number)
        record.size, record.code, record.stack = self.size, call, stack
        record.before, record.after = self.head, head
        self.traffic.transitions[self.head][head] += 1
        self.totals.traffic.transitions[self.head][head] += 1
        self.totals.buffers[self.head] -= 1
        self.totals.buffers[head] += 1
        self.bounces.is_lent = call == MUTABLE_CPU_DATA and self.head != 0
        self.bounces.lending_stack = stack
        self.head, self.last_call, self.last_stack = head, call, stack
        self.changed(now, 1 << head)
        for ledger in self.copies:
            ledger.transition(head, call, stack, now)

    def copy(
        self, int side, int64_t size, int64_t took_ns, int call, uint32_t stack, int64_t stream,
        int64_t now=0, int check=0,
    ):
        """`side` is the head of the copy written. A size of 0 adds time to an earlier copy.
        `check` is an events.Check."""
        now = now or now_ns()
        cdef Record* record = self.history.add(COPY, now, self.number)
        record.size, record.amount, record.stream = size, took_ns, stream
        record.code, record.stack, record.after = call, stack, side
        record.before = check
        if size and side == HEAD_AT_GPU and self.bounces.is_lent:
            count_bounce(&self.bounces, took_ns, stack, check)
        count_copy(&self.traffic, side == HEAD_AT_GPU, size, took_ns)
        count_copy(&self.totals.traffic, side == HEAD_AT_GPU, size, took_ns)
        self.changed(now, 1 << (HEADS + (side == HEAD_AT_GPU)) if size else 0)
        for ledger in self.copies:
            ledger.copy(side, size, took_ns, call, stack, stream, now, check)

    def close(self, int64_t now=0):
        if not self.closed_ns:
            self.closed_ns = self.changed_ns = now or now_ns()
            self.history.add(CLOSE, self.closed_ns, self.number).size = self.size
            self.totals.buffers[self.head] -= 1
            self.totals.closed += self.last_call != 0
            for ledger in self.copies:
                ledger.close(self.closed_ns)

    cdef void changed(self, int64_t now, int64_t tags) noexcept:
        self.changed_ns = now
        self.timeline.add(now, self.head, 0, tags)

    def add_copy(self, BufferLedger copy not None):
        """Has a new ledger take this one's events from now on."""
        if self.closed_ns:
            copy.closed_ns = self.closed_ns
            return
        if self.is_opened:
            copy.head, copy.size, copy.is_opened = self.head, self.size, True
            copy.totals.buffers[self.head] += 1
            copy.changed(now_ns(), 0)
        self.copies = (*self.copies, copy)

    def remove_copy(self, BufferLedger copy):
        self.copies = tuple([other for other in self.copies if other is not copy])

    def read(self, parts):
        return (
            self.size, self.head, self.traffic, self.last_call, self.last_stack, self.changed_ns,
            self.closed_ns, self.timeline.read() if "timeline" in parts else b"", self.bounces,
        )

    def dump(self):
        return {
            "size": self.size, "head": self.head, "traffic": self.traffic,
            "last_call": self.last_call, "last_stack": self.last_stack,
            "changed_ns": self.changed_ns, "closed_ns": self.closed_ns,
            "timeline": self.timeline.dump(), **self.bounces,
        }

    def restore(self, dict state):
        if not (0 <= state["head"] < HEADS and 0 <= state["last_call"] <= CALLS):
            raise ValueError("a buffer is out of range")
        self.size, self.head, self.traffic = state["size"], state["head"], state["traffic"]
        self.last_call, self.last_stack = state["last_call"], state["last_stack"]
        self.changed_ns, self.closed_ns = state["changed_ns"], state["closed_ns"]
        self.timeline.restore(state["timeline"])
        cdef dict zeros = self.bounces
        self.bounces = {name: state.get(name, 0) for name in zeros}
        self.is_opened = True
