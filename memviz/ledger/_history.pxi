"""The most recent events, in a ring of fixed-width records. See events.py for the fields."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset


cdef void let_go_of_all(Page** pages, Py_ssize_t count) noexcept:
    cdef Py_ssize_t index
    for index in range(count):
        let_go_of(pages[index])
    free(pages)


@cython.final
cdef class History:
    """Keeps the last `capacity` events in pages, which readers share. The ring takes a new page in
    place of one that a reader still holds.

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
        self.first = self.first_kept()  # which drains the queue, and so changes `count`
        self.first = max(self.first, self.count - capacity)
        cdef int64_t end = self.end_of_pages()
        if self.first < end:
            for index in range(self.first >> PAGE_SHIFT, ((end - 1) >> PAGE_SHIFT) + 1):
                pages[index % count] = self.pages[index % self.page_count]
                self.pages[index % self.page_count] = NULL
        else:
            self.page = NULL
        let_go_of_all(self.pages, self.page_count)
        # They are all mapped now, since a process that runs out of memory could not map them then.
        for index in range(count):
            if pages[index] == NULL:
                pages[index] = new_page()
        self.pages, self.page_count, self.capacity = pages, count, capacity

    cdef Record* add(self, Kind kind, int64_t time_ns, uint32_t subject) noexcept nogil:
        """Gives the new event, for the caller to fill in at once."""
        cdef uint32_t thread = join_the_order() if self.live else self.thread
        cdef Record* record = self.latest + self.count % GROUP_EVENTS
        if record == self.latest and self.capacity and self.first < self.count:
            self.store_latest()
        self.count += 1
        memset(record, 0, sizeof(Record))
        record.kind, record.time_ns, record.subject, record.thread = kind, time_ns, subject, thread
        return record

    cdef void store_latest(self) noexcept nogil:
        cdef int64_t cursor = self.end_of_pages()
        cdef Page** slot = self.slot_of(cursor)
        if self.page == NULL or cursor % PAGE_EVENTS == 0:
            if slot[0] == NULL or slot[0].holders:
                let_go_of(slot[0])
                slot[0] = new_page()
            self.page = slot[0]
            if self.page == NULL:
                self.first = self.count
                return
            self.page.used = 0
        store_group(self.page, cursor, self.latest)

    cdef int64_t first_kept(self) noexcept:
        drain()
        return max(self.first, self.count - self.capacity)

    cdef int64_t end_of_pages(self) noexcept nogil:
        return (self.count - 1) & -<int64_t>GROUP_EVENTS

    cdef Page** slot_of(self, int64_t cursor) noexcept nogil:
        return self.pages + (cursor >> PAGE_SHIFT) % self.page_count

    cdef Py_ssize_t copy(self, int64_t cursor, Record* out) noexcept:
        """Copies an event that is kept and the rest of its group, and gives how many that is."""
        if cursor < self.end_of_pages():
            return load_group(self.slot_of(cursor)[0], cursor, GROUP_EVENTS, out)
        memcpy(out, self.latest + cursor % GROUP_EVENTS, (self.count - cursor) * sizeof(Record))
        return self.count - cursor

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
            self.page = NULL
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
            events.first = cursor
            events.count = min(until - cursor, PAGE_EVENTS - cursor % PAGE_EVENTS)
            events.stored = max(min(events.count, self.end_of_pages() - cursor), 0)
            if events.stored:
                events.page = self.slot_of(cursor)[0]
                events.page.holders += 1
            if events.stored < events.count:
                self.copy(cursor + events.stored, events.rest)
            cursor += events.count
            runs.append(events)
