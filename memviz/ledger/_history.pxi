"""The most recent events, in a ring of fixed-width records. See events.py for the fields."""

cimport cython
from cpython.buffer cimport (
    PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer,
)
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memset
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from memviz.ledger.processor cimport prefetch


cdef Page* new_page() noexcept nogil:
    """It is not from the C heap, which would keep it after it is freed."""
    cdef int access = PROT_READ | PROT_WRITE
    cdef void* page = mmap(NULL, sizeof(Page), access, MAP_PRIVATE | MAP_ANON, -1, 0)
    return NULL if page == MAP_FAILED else <Page*>page


cdef void let_go_of(Page* page) noexcept nogil:
    """`holders` counts all but the first."""
    if page != NULL and page.holders:
        page.holders -= 1
    elif page != NULL:
        munmap(page, sizeof(Page))


cdef void let_go_of_all(Page** pages, Py_ssize_t count) noexcept:
    cdef Py_ssize_t index
    for index in range(count):
        let_go_of(pages[index])
    free(pages)


@cython.final
cdef class History:
    """Keeps the last `capacity` events in pages, which readers share and never copy. The ring
    takes a new page in place of one that a reader still holds.

    Unless it is `live`, its events come from a file and their thread is `thread`.
    """

    def __init__(self, int64_t capacity, *, bint live=True):
        self.live = live
        self.resize(capacity)

    def __dealloc__(self):
        drain()
        let_go_of_all(self.pages, self.page_count)

    def resize(self, int64_t capacity):
        """Changes the bound, and keeps the latest events that fit."""
        if capacity == self.capacity:
            return
        cdef Py_ssize_t index, count = (capacity + PAGE_EVENTS - 1) // PAGE_EVENTS + (capacity > 0)
        cdef void* trial = calloc(max(count, 1), sizeof(Page))
        cdef Page** pages = <Page**>calloc(max(count, 1), sizeof(Page*)) if trial else NULL
        free(trial)
        if pages == NULL:
            raise MemoryError(f"No memory for a history of {capacity:,} events.")
        self.first = max(self.first_kept(), self.count - capacity)
        if self.first < self.count:
            for index in range(self.first >> PAGE_SHIFT, ((self.count - 1) >> PAGE_SHIFT) + 1):
                pages[index % count] = self.pages[index % self.page_count]
                self.pages[index % self.page_count] = NULL
        let_go_of_all(self.pages, self.page_count)
        # They are all mapped now, since a process that runs out of memory could not map them then.
        for index in range(count):
            if pages[index] == NULL:
                pages[index] = new_page()
        self.pages, self.page_count, self.capacity = pages, count, capacity
        self.page = pages[(self.count >> PAGE_SHIFT) % count] if count else NULL

    cdef Record* add(self, Kind kind, int64_t time_ns, uint32_t subject) noexcept nogil:
        """Gives the new event, for the caller to fill in at once."""
        cdef uint32_t thread = join_the_order() if self.live else self.thread
        cdef Record* record = &self.scratch
        if self.count % PAGE_EVENTS == 0 and self.capacity:
            self.turn_page()
        if self.page != NULL:
            record = self.page.records + self.count % PAGE_EVENTS
            prefetch(record + 4)  # the ring is far larger than the processor's cache
        else:
            self.first = self.count + 1
        self.count += 1
        memset(record, 0, sizeof(Record))
        record.kind, record.time_ns, record.subject, record.thread = kind, time_ns, subject, thread
        return record

    cdef void turn_page(self) noexcept nogil:
        cdef Page** slot = self.pages + (self.count >> PAGE_SHIFT) % self.page_count
        if slot[0] == NULL or slot[0].holders:
            let_go_of(slot[0])
            slot[0] = new_page()
        self.page = slot[0]

    cdef int64_t first_kept(self) noexcept:
        drain()
        return max(self.first, self.count - self.capacity)

    cdef Record* record_at(self, int64_t cursor) noexcept:
        """It must be kept. Those after it follow on as far as the end of its page."""
        return self.pages[(cursor >> PAGE_SHIFT) % self.page_count].records + cursor % PAGE_EVENTS

    def mark(self, int64_t time_ns, uint32_t number, uint32_t stack, int edge=0):
        """A live one waits in the queue, or each step would drain that on the job's thread."""
        cdef Record mark = Record(0, 0, 0, time_ns, 0, number, stack, 0, MARK, edge, 0, 0, 0, 0)
        if not self.live:
            self.add_mark(&mark)
        elif enqueue(<PyObject*>self, &mark):
            drain()

    def append(self, data, int64_t first):
        """Takes another process's events, from number `first`. What is before a gap goes."""
        cdef RecordBuffer records = RecordBuffer(data)
        cdef Py_ssize_t index
        if first != self.count:
            self.first = self.count = first
            if self.capacity:
                self.turn_page()
        for index in range(records.count):
            self.add(MARK, 0, 0)[0] = records.first[index]

    cdef void add_mark(self, const Record* mark) noexcept nogil:
        cdef Record* record = self.add(MARK, mark.amount, mark.subject)
        record.stack, record.code = mark.stack, mark.code

    @property
    def cursor(self):
        """How many events have ever been added."""
        drain_for_a_reader()
        return self.count

    @property
    def oldest(self):
        """The cursor of the first event that is still held."""
        return self.first_kept()

    def since(self, int64_t cursor, int64_t until=INT64_MAX):
        """Gives the events that are kept from one cursor to another, as `PageEvents`."""
        cdef PageEvents events
        runs = []
        while True:
            events = PageEvents.__new__(PageEvents)  # first, since a finaliser may add events
            cursor = max(cursor, self.first_kept())
            until = min(until, self.count)
            if cursor >= until:
                return runs
            events.page = self.pages[(cursor >> PAGE_SHIFT) % self.page_count]
            events.page.holders += 1
            events.first = cursor
            events.events = min(until - cursor, PAGE_EVENTS - cursor % PAGE_EVENTS)
            cursor += events.events
            runs.append(events)


@cython.final
cdef class PageEvents:
    """A buffer of so many `events` from the one numbered `first`. They never change."""

    cdef Page* page
    cdef readonly int64_t first, events

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Record* start = self.page.records + self.first % PAGE_EVENTS
        PyBuffer_FillInfo(view, self, start, self.events * sizeof(Record), True, flags)

    def __dealloc__(self):
        drain()
        let_go_of(self.page)


@cython.final
cdef class RecordBuffer:
    """The records in any bytes-like object, which can't move or go while this lives."""

    def __cinit__(self, data):
        PyObject_GetBuffer(data, &self.view, PyBUF_SIMPLE)
        self.first, self.count = <const Record*>self.view.buf, self.view.len // sizeof(Record)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)
