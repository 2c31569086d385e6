"""The most recent events, in a ring of fixed-width records. See events.py for the fields."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from memviz.core.interpreter cimport thread_id


@cython.final
cdef class History:
    """`cursor` counts every event ever added. The ring's pages are touched as it fills."""

    def __init__(self, Py_ssize_t capacity):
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
            self.position = self.position + 1 if self.position + 1 < self.capacity else 0
        self.cursor += 1
        memset(record, 0, sizeof(Record))
        record.kind, record.time_ns, record.subject = kind, time_ns, subject
        record.thread = thread_id()
        return record

    def mark(self, int64_t time_ns, uint32_t number, uint32_t stack):
        self.add(MARK, time_ns, number).stack = stack

    def since(self, int64_t cursor):
        """(records, events lost, next cursor) for all that came at or after a cursor."""
        cursor = min(cursor, self.cursor)
        cdef int64_t start = max(cursor, self.first, self.cursor - self.capacity)
        cdef Py_ssize_t count = self.cursor - start
        cdef Py_ssize_t wrapped = max(count - self.position, 0)
        records = PyBytes_FromStringAndSize(NULL, count * sizeof(Record))
        cdef Record* out = <Record*>PyBytes_AS_STRING(records)
        if count:
            memcpy(out, self.ring + self.capacity - wrapped, wrapped * sizeof(Record))
            memcpy(
                out + wrapped,
                self.ring + self.position - (count - wrapped),
                (count - wrapped) * sizeof(Record),
            )
        return records, start - cursor, start + count
