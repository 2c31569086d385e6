"""Pages of events, and the runs of events that readers hold.

A page keeps its events in groups of 64. A group is its first event, and a column for each byte of
an event that differs within the group. Only about a quarter do, and the rest of the page is never
touched, so it takes no memory.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from memviz.ledger.processor cimport bit_length


cdef extern from * nogil:
    """
    #include <sys/mman.h>
    #ifdef MADV_NOHUGEPAGE
    #define memviz_avoid_huge_pages(start, size) madvise(start, size, MADV_NOHUGEPAGE)
    #else
    #define memviz_avoid_huge_pages(start, size)
    #endif
    """
    void avoid_huge_pages "memviz_avoid_huge_pages"(void* start, size_t size)


cdef Page* new_page() noexcept nogil:
    """It is not from the C heap, which would keep it after it is freed."""
    cdef int access = PROT_READ | PROT_WRITE
    cdef void* page = mmap(NULL, sizeof(Page), access, MAP_PRIVATE | MAP_ANON, -1, 0)
    if page == MAP_FAILED:
        return NULL
    avoid_huge_pages(page, sizeof(Page))
    return <Page*>page


cdef void let_go_of(Page* page) noexcept nogil:
    """`holders` counts all but the first."""
    if page != NULL and page.holders:
        page.holders -= 1
    elif page != NULL:
        munmap(page, sizeof(Page))


cdef void store_group(Page* page, int64_t cursor, const Record* records) noexcept nogil:
    cdef Group* group = <Group*>(page.space + page.used)
    cdef const uint8_t* source = <const uint8_t*>records
    cdef uint8_t* column = <uint8_t*>(group + 1)
    cdef uint8_t differences[RECORD_BYTES]
    cdef Py_ssize_t byte, index
    memset(differences, 0, RECORD_BYTES)
    for index in range(<int>GROUP_EVENTS):
        for byte in range(<int>RECORD_BYTES):
            differences[byte] |= source[index * RECORD_BYTES + byte] ^ source[byte]
    group.first, group.varying_bytes = records[0], 0
    for byte in range(RECORD_BYTES - 1, -1, -1):
        if differences[byte]:
            group.varying_bytes |= <uint64_t>1 << byte
            for index in range(<int>GROUP_EVENTS):
                column[index] = source[index * RECORD_BYTES + byte]
            column += GROUP_EVENTS
    page.starts[cursor % PAGE_EVENTS // GROUP_EVENTS] = page.used
    page.used = column - page.space


cdef Py_ssize_t load_group(
    const Page* page, int64_t cursor, Py_ssize_t most, Record* out
) noexcept nogil:
    """Copies events from a cursor on, no further than the end of its group. Gives how many."""
    cdef Group* group = <Group*>(page.space + page.starts[cursor % PAGE_EVENTS // GROUP_EVENTS])
    cdef const uint8_t* column = <uint8_t*>(group + 1) + cursor % GROUP_EVENTS
    cdef Py_ssize_t byte, index, count = min(most, GROUP_EVENTS - cursor % GROUP_EVENTS)
    cdef uint64_t varying_bytes = group.varying_bytes
    for index in range(count):
        out[index] = group.first
    while varying_bytes:
        byte = bit_length(varying_bytes) - 1
        for index in range(count):
            (<uint8_t*>out)[index * RECORD_BYTES + byte] = column[index]
        varying_bytes ^= <uint64_t>1 << byte
        column += GROUP_EVENTS
    return count


cdef class EventRun:
    """So many events that follow each other, and never change."""

    cdef Py_ssize_t copy(self, Py_ssize_t start, Py_ssize_t most, Record* out) noexcept nogil:
        """Copies one or more from the one at `start`, and gives how many."""
        return 0


@cython.final
cdef class PageEvents(EventRun):
    """A page's events from the one numbered `first`. Calling it gives their records."""

    cdef Page* page
    cdef readonly int64_t first
    # The events past these were in no page yet, so it has a copy of them in `rest`.
    cdef Py_ssize_t stored
    cdef Record rest[GROUP_EVENTS]

    cdef Py_ssize_t copy(self, Py_ssize_t start, Py_ssize_t most, Record* out) noexcept nogil:
        if start < self.stored:
            return load_group(self.page, self.first + start, min(most, self.stored - start), out)
        most = min(most, self.count - start)
        memcpy(out, self.rest + start - self.stored, most * sizeof(Record))
        return most

    def __len__(self):
        return self.count

    def __call__(self):
        records = PyBytes_FromStringAndSize(NULL, self.count * sizeof(Record))
        cdef Record* out = <Record*>PyBytes_AS_STRING(records)
        cdef Py_ssize_t start = 0
        while start < self.count:
            start += self.copy(start, self.count - start, out + start)
        return records

    def __dealloc__(self):
        drain()
        let_go_of(self.page)


@cython.final
cdef class RecordBuffer(EventRun):
    """The records in any bytes-like object, which can't move or go while this lives."""

    def __cinit__(self, data):
        PyObject_GetBuffer(data, &self.view, PyBUF_SIMPLE)
        self.first, self.count = <const Record*>self.view.buf, self.view.len // sizeof(Record)

    cdef Py_ssize_t copy(self, Py_ssize_t start, Py_ssize_t most, Record* out) noexcept nogil:
        most = min(most, self.count - start)
        memcpy(out, self.first + start, most * sizeof(Record))
        return most

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
