"""The exact account of synced buffers: their heads, transitions and copies."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from memviz.core._history cimport CLOSE, COPY, OPEN, TRANSITION, History, Record
from memviz.core._timeline cimport Timeline
from memviz.core.interpreter cimport now_ns

# The same numbers as events.Head and events.Call.
cdef enum:
    CALLS = 7
    HEADS = 4
    HEAD_AT_CPU = 1
    HEAD_AT_GPU = 2
    MUTABLE_CPU_DATA = 3

cdef struct Traffic:
    int64_t transitions[HEADS][HEADS]
    # To the host, then to the device.
    int64_t copies[2]
    int64_t copied_bytes[2]
    int64_t copy_ns[2]

# What tells of ping-pong. An upload is `after_lending` if mutable_cpu_data() took the head from a
# device copy that was up to date, and a `round_trip` if that had to download it first.
cdef struct Bounces:
    int64_t after_lending, round_trips, wasted_ns, unchanged, changed, host_stack, upload_stack
    int64_t is_lent, download_ns

cdef uint32_t last_number = 0


cdef inline void count_copy(Traffic* traffic, int side, int64_t size, int64_t took_ns) noexcept:
    traffic.copies[side] += size > 0
    traffic.copied_bytes[side] += size
    traffic.copy_ns[side] += took_ns


@cython.final
cdef class HeadTotals:
    """All buffers together. Closed ones stay in the traffic."""

    cdef Traffic traffic
    cdef int64_t buffers[HEADS]
    cdef int64_t closed  # of those that made a transition within the window

    def begin_window(self, int64_t now):
        memset(&self.traffic, 0, sizeof(Traffic))
        self.closed = 0

    def read(self, parts):
        return self.traffic, self.buffers, self.closed

    def dump(self):
        return {"traffic": self.traffic, "heads": self.buffers, "closed": self.closed}

    def restore(self, dict state):
        self.traffic, self.buffers, self.closed = state["traffic"], state["heads"], state["closed"]


@cython.final
cdef class BufferLedger:
    """Its events happen now, unless they are given a time."""

    cdef readonly uint32_t number
    cdef readonly int64_t changed_ns, closed_ns
    cdef readonly int last_call
    cdef readonly bint is_opened
    cdef History history
    cdef HeadTotals totals
    cdef Timeline timeline
    cdef Traffic traffic
    cdef Bounces bounces
    cdef int64_t size
    cdef int head
    cdef uint32_t last_stack

    def __cinit__(self, History history not None, HeadTotals totals not None, uint32_t number=0):
        global last_number
        if number == 0:
            last_number = last_number % 0xFFFFFFFFU + 1
        self.number, self.history, self.totals = number or last_number, history, totals
        self.timeline = Timeline(256)

    def open(self, int64_t size, int64_t now=0):
        now = now or now_ns()
        self.size = self.history.add(OPEN, now, self.number).size = size
        self.totals.buffers[0] += 1
        self.is_opened = True
        self.changed(now, 0)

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
        if self.bounces.is_lent:
            self.bounces.host_stack = stack
        else:
            self.bounces.download_ns = 0
        self.head, self.last_call, self.last_stack = head, call, stack
        self.changed(now, 1 << head)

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
        cdef Bounces* bounces = &self.bounces
        if size and side == HEAD_AT_CPU:
            bounces.download_ns = max(took_ns, 1)
        elif size and bounces.is_lent:
            bounces.after_lending += 1
            bounces.round_trips += bounces.download_ns > 0
            bounces.wasted_ns += took_ns
            bounces.unchanged += check == 1
            bounces.changed += check == 2
            bounces.upload_stack = stack
        count_copy(&self.traffic, side == HEAD_AT_GPU, size, took_ns)
        count_copy(&self.totals.traffic, side == HEAD_AT_GPU, size, took_ns)
        self.changed(now, 1 << (HEADS + (side == HEAD_AT_GPU)) if size else 0)

    def close(self, int64_t now=0):
        if not self.closed_ns:
            self.closed_ns = self.changed_ns = now or now_ns()
            self.history.add(CLOSE, self.closed_ns, self.number).size = self.size
            self.totals.buffers[self.head] -= 1
            self.totals.closed += self.last_call != 0

    cdef void changed(self, int64_t now, int64_t tags) noexcept:
        self.changed_ns = now
        self.timeline.add(now, self.head, 0, tags)

    def begin_window(self, int64_t now):
        memset(&self.traffic, 0, sizeof(Traffic))
        memset(&self.bounces, 0, sizeof(Bounces))
        self.last_call = 0
        self.timeline.clear()
        self.changed(now, 0)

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
