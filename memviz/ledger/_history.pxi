"""The most recent events, in a ring of fixed-width records. See events.py for the fields."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from memviz.ledger.interpreter cimport thread_id
from memviz.ledger.processor cimport prefetch


@cython.final
cdef class History:
    """`cursor` counts every event ever added. The ring's pages are touched as it fills.

    Unless it is `live`, its events come from a file and their thread is `thread`. If set,
    `describe_failure(pool number, context)` is called as a request fails, and may add to the
    context. Then so is `on_failure(pool number, requested bytes, stack)`.
    """

    def __init__(self, Py_ssize_t capacity, *, bint live=True):
        self.live = live
        self.resize(capacity)

    def __dealloc__(self):
        free(self.ring)

    def resize(self, Py_ssize_t capacity):
        """Changes the bound. A change drops the events held so far."""
        if capacity == self.capacity:
            return
        cdef Record* ring = <Record*>calloc(max(capacity, 1), sizeof(Record))
        if ring == NULL:
            raise MemoryError(f"No memory for a history of {capacity:,} events.")
        free(self.ring)
        self.ring, self.capacity, self.position, self.first = ring, capacity, 0, self.cursor

    cdef Record* add(self, Kind kind, int64_t time_ns, uint32_t subject) noexcept:
        """The new event, for the caller to fill in at once."""
        cdef Record* record = &self.scratch
        if self.capacity:
            record = self.ring + self.position
            prefetch(record + 4)  # the ring is far larger than the processor's cache
            self.position = self.position + 1 if self.position + 1 < self.capacity else 0
        self.cursor += 1
        memset(record, 0, sizeof(Record))
        record.kind, record.time_ns, record.subject = kind, time_ns, subject
        record.thread = thread_id() if self.live else self.thread
        return record

    def mark(self, int64_t time_ns, uint32_t number, uint32_t stack, int edge=0):
        cdef Record* record = self.add(MARK, time_ns, number)
        record.stack, record.code = stack, edge

    def clear_threads(self, int64_t cursor, uint32_t subject):
        """A pool's events from a cursor on were not made by the thread that added them."""
        cdef int64_t index
        cdef Record* record
        for index in range(max(cursor, <int64_t>self.oldest), self.cursor):
            record = self.ring + (index - self.first) % self.capacity
            is_a_pools = record.kind not in (MARK, OPEN, TRANSITION, COPY, CLOSE)
            if record.subject == subject and is_a_pools:
                record.thread = 0

    @property
    def oldest(self):
        """The cursor of the first event that is still held."""
        return max(self.first, self.cursor - self.capacity)

    def since(self, int64_t cursor, int64_t until=INT64_MAX):
        """(records, events lost, next cursor) for all that came from one cursor to another."""
        until = min(until, self.cursor)
        cursor = min(cursor, until)
        cdef int64_t start = min(max(cursor, <int64_t>self.oldest), until)
        cdef Py_ssize_t before_wrap, position, count = until - start
        records = PyBytes_FromStringAndSize(NULL, count * sizeof(Record))
        cdef Record* out = <Record*>PyBytes_AS_STRING(records)
        if count:
            position = (start - self.first) % self.capacity
            before_wrap = min(count, self.capacity - position)
            memcpy(out, self.ring + position, before_wrap * sizeof(Record))
            memcpy(out + before_wrap, self.ring, (count - before_wrap) * sizeof(Record))
        return records, start - cursor, until


@cython.final
cdef class RecordBuffer:
    """The records in any bytes-like object, which can't move or go while this lives."""

    def __cinit__(self, data):
        PyObject_GetBuffer(data, &self.view, PyBUF_SIMPLE)
        self.first, self.count = <const Record*>self.view.buf, self.view.len // sizeof(Record)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
