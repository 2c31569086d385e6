"""The exact account of synced buffers: their heads, transitions and copies."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memset

from memviz.core._history cimport COPY, TRANSITION, History, Record
from memviz.core._timeline cimport Timeline
from memviz.core.interpreter cimport now_ns

# The same numbers as events.Head.
cdef enum:
    HEADS = 4
    HEAD_AT_GPU = 2

cdef struct Traffic:
    int64_t transitions[HEADS][HEADS]
    # To the host, then to the device.
    int64_t copies[2]
    int64_t copied_bytes[2]
    int64_t copy_ns[2]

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

    def begin_window(self, int64_t now):
        memset(&self.traffic, 0, sizeof(Traffic))

    def read(self, parts):
        return self.traffic, self.buffers


@cython.final
cdef class BufferLedger:
    cdef readonly uint32_t number
    cdef readonly int64_t changed_ns
    cdef History history
    cdef HeadTotals totals
    cdef Timeline timeline
    cdef Traffic traffic
    cdef int64_t size, closed_ns
    cdef int head, last_call
    cdef uint32_t last_stack

    def __cinit__(self, History history not None, HeadTotals totals not None, int64_t size):
        global last_number
        last_number += 1
        self.number, self.history, self.totals, self.size = last_number, history, totals, size
        self.timeline = Timeline(256)
        totals.buffers[0] += 1
        self.changed(now_ns(), 0)

    def transition(self, int head, int call, uint32_t stack):
        cdef int64_t now = now_ns()
        cdef Record* record = self.history.add(TRANSITION, now, self.number)
        record.size, record.code, record.stack = self.size, call, stack
        record.before, record.after = self.head, head
        self.traffic.transitions[self.head][head] += 1
        self.totals.traffic.transitions[self.head][head] += 1
        self.totals.buffers[self.head] -= 1
        self.totals.buffers[head] += 1
        self.head, self.last_call, self.last_stack = head, call, stack
        self.changed(now, 1 << head)

    def copy(self, int side, int64_t size, int64_t took_ns, int call, uint32_t stack, stream):
        """`side` is the head of the copy written. A size of 0 adds time to an earlier copy."""
        cdef int64_t now = now_ns(), stream_key = stream
        cdef Record* record = self.history.add(COPY, now, self.number)
        record.size, record.amount, record.stream = size, took_ns, stream_key
        record.code, record.stack, record.after = call, stack, side
        count_copy(&self.traffic, side == HEAD_AT_GPU, size, took_ns)
        count_copy(&self.totals.traffic, side == HEAD_AT_GPU, size, took_ns)
        self.changed(now, 1 << (HEADS + (side == HEAD_AT_GPU)) if size else 0)

    def close(self):
        """Whether it made any transition within the window."""
        if not self.closed_ns:
            self.closed_ns = self.changed_ns = now_ns()
            self.totals.buffers[self.head] -= 1
        return self.last_call != 0

    cdef void changed(self, int64_t now, int64_t tags) noexcept:
        self.changed_ns = now
        self.timeline.add(now, self.head, 0, tags)

    def begin_window(self, int64_t now):
        memset(&self.traffic, 0, sizeof(Traffic))
        self.last_call = 0
        self.timeline.clear()
        self.changed(now, 0)

    def read(self, parts):
        return (
            self.size, self.head, self.traffic, self.last_call, self.last_stack, self.changed_ns,
            self.closed_ns, self.timeline.read() if "timeline" in parts else b"",
        )
