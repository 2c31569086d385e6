"""Call stacks for a callback that may not take the GIL.

A new stack is copied as code objects and offsets, and gets a ticket. Whoever next drains the queue
numbers it. The copy holds no references, so the queue is also drained before any code dies.
"""

from cpython.exc cimport PyErr_Fetch, PyErr_Restore
from cpython.object cimport PyObject, PyTypeObject, destructor
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, malloc

from memviz.ledger._native cimport HashTable, drain
from memviz.ledger.processor cimport add_fork_handlers, lock_briefly, unlock


cdef extern from "frames.h" nogil:
    ctypedef struct RawFrame:
        PyObject* code
        int offset

    void memviz_walk(const Landmarks* landmarks, Walk* walk)
    int memviz_copy_frames(RawFrame* out, int depth)
    uint64_t memviz_raw_fingerprint(const RawFrame* copy, int count)
    uint64_t memviz_code_deaths()
    bint memviz_walks_own_frames()

cdef extern from *:
    """
    #define memviz_file_of(code) (((PyCodeObject*)(code))->co_filename)
    #define memviz_name_of(code) (((PyCodeObject*)(code))->co_qualname)
    #define memviz_line_of(code, offset) PyCode_Addr2Line((PyCodeObject*)(code), offset)
    """
    PyTypeObject PyCode_Type
    void set_references "Py_SET_REFCNT"(PyObject* thing, Py_ssize_t count)
    PyObject* memviz_file_of(PyObject* code)
    PyObject* memviz_name_of(PyObject* code)
    int memviz_line_of(PyObject* code, int offset)

cdef enum:
    KEPT_TICKETS = 1 << 17
    # The cache is emptied after so many new ones, so none in it is older than those kept.
    CACHED_TICKETS = 1 << 15

cdef struct Unnumbered:
    Unnumbered* next
    RawFrame* copy
    uint32_t ticket, forward
    int count
    bint is_backward

cdef char tickets_lock = 0
cdef HashTable tickets = HashTable(sizeof(KnownStack))
cdef uint64_t deaths_seen = 0
cdef uint32_t last_ticket = 0, last_numbered = 0
cdef uint32_t ticket_stacks[KEPT_TICKETS]
cdef Unnumbered* first_unnumbered = NULL
cdef Unnumbered* last_unnumbered = NULL
cdef destructor free_code = NULL


cdef void walk_frames(const Landmarks* landmarks, Walk* walk) noexcept nogil:
    memviz_walk(landmarks, walk)


cdef uint32_t ticket_for(const Walk* walk, bint is_backward, uint32_t forward) noexcept nogil:
    """Of the stack that has just been walked. In the backward pass, it is joined to the stack of
    the ticket `forward`. Gives 0 for no stack."""
    global deaths_seen
    if not capturing or not (walk.depth or is_backward):
        return 0
    cdef uint64_t key = (walk.hash + (2ULL * forward + is_backward) * 0x9E3779B97F4A7C15ULL) or 1
    lock_briefly(&tickets_lock)
    if deaths_seen != memviz_code_deaths() or tickets.count >= CACHED_TICKETS:
        deaths_seen = memviz_code_deaths()
        tickets.clear()
    cdef KnownStack* row = <KnownStack*>tickets.insert(key)
    if row != NULL and row.stack == 0:
        row.stack = new_ticket(walk.depth, is_backward, forward)
    cdef uint32_t ticket = row.stack if row != NULL else 0
    unlock(&tickets_lock)
    return ticket


cdef uint32_t new_ticket(int depth, bint is_backward, uint32_t forward) noexcept nogil:
    global last_ticket, first_unnumbered, last_unnumbered
    if last_ticket - last_numbered >= CACHED_TICKETS or last_ticket + 1 == IS_TICKET:
        return 0
    cdef Unnumbered* new = <Unnumbered*>malloc(sizeof(Unnumbered) + depth * sizeof(RawFrame))
    if new == NULL:
        return 0
    last_ticket += 1
    new[0] = Unnumbered(NULL, <RawFrame*>(new + 1), last_ticket, forward, 0, is_backward)
    new.count = memviz_copy_frames(new.copy, depth)
    if first_unnumbered == NULL:
        first_unnumbered = new
    else:
        last_unnumbered.next = new
    last_unnumbered = new
    return last_ticket


cdef uint32_t stack_of_ticket(uint32_t ticket) noexcept nogil:
    """Gives the ticket itself, marked with IS_TICKET, until it has been numbered."""
    lock_briefly(&tickets_lock)
    cdef uint32_t stack = 0
    if ticket > last_numbered:
        stack = ticket | IS_TICKET
    elif ticket and last_ticket - ticket < KEPT_TICKETS:
        stack = ticket_stacks[ticket % KEPT_TICKETS]
    unlock(&tickets_lock)
    return stack


cdef void number_tickets() noexcept nogil:
    """The caller holds the GIL. It runs no Python code."""
    global first_unnumbered
    lock_briefly(&tickets_lock)
    cdef Unnumbered* waiting = first_unnumbered
    first_unnumbered = NULL
    unlock(&tickets_lock)
    if waiting != NULL:
        with gil:
            number_all(waiting)


cdef void number_all(Unnumbered* waiting) noexcept:
    global last_numbered
    cdef Unnumbered* done
    cdef PyObject* raised[3]
    cdef uint32_t stack
    cdef bint collecting = PyGC_Disable()
    PyErr_Fetch(raised, raised + 1, raised + 2)
    while waiting != NULL:
        stack = number_one(waiting)
        lock_briefly(&tickets_lock)
        ticket_stacks[waiting.ticket % KEPT_TICKETS], last_numbered = stack, waiting.ticket
        unlock(&tickets_lock)
        done, waiting = waiting, waiting.next
        free(done)
    PyErr_Restore(raised[0], raised[1], raised[2])
    if collecting:
        PyGC_Enable()


cdef uint32_t number_one(Unnumbered* copied) noexcept:
    cdef uint32_t forward = stack_of_ticket(copied.forward), stack
    cdef uint64_t fingerprint = memviz_raw_fingerprint(copied.copy, copied.count)
    fingerprint = (fingerprint + (2ULL * forward + copied.is_backward) * 0x9E3779B97F4A7C15ULL) or 1
    cdef KnownStack* row = <KnownStack*>seen.find(fingerprint)
    if row != NULL:
        return row.stack
    try:
        stack = identify_copy(copied, forward)
    except MemoryError:
        return 0
    remember_stack(fingerprint, stack)
    return stack


cdef uint32_t identify_copy(Unnumbered* copied, uint32_t forward) except? 0:
    cdef list stack = []
    cdef RawFrame* frame
    cdef PyObject* site_code = NULL
    cdef int index, best = NATIVE
    site = None
    for index in range(copied.count):
        if len(stack) == MAX_DEPTH and best == USER:
            break
        frame = copied.copy + index
        entry = (
            <object>memviz_file_of(frame.code), max(memviz_line_of(frame.code, frame.offset), 0),
            <object>memviz_name_of(frame.code),
        )
        rank = rank_of_frame(entry)
        if rank < best:
            site, site_code, best = entry, frame.code, rank
        if len(stack) < MAX_DEPTH:
            stack.append(entry)
    if site is not None and not site[0].startswith("<") and len(stacks) < MAX_STACKS:
        code_hashes[site] = hash_of(<object>site_code)
    if copied.is_backward:
        forward_site, forward_frames = stacks[forward]
        site = site if best == USER else forward_site or BACKWARD_SITE
        stack = [*stack[:MAX_DEPTH // 2], BACKWARD_SITE, *forward_frames][:MAX_DEPTH]
        if len(stack) == 1:
            return BACKWARD
    return number_of(site, stack) if stack else NO_STACK


cdef void drain_and_free_code(PyObject* code) noexcept:
    if first_unnumbered != NULL:
        set_references(code, 1)
        drain()
        number_tickets()
        set_references(code, 0)
    free_code(code)


def allow_tickets():
    """Gives False on a Python whose frames can be read only with the GIL."""
    global free_code
    if free_code == NULL and memviz_walks_own_frames():
        free_code, PyCode_Type.tp_dealloc = PyCode_Type.tp_dealloc, drain_and_free_code
        add_fork_handlers(lock_tickets, unlock_tickets, unlock_tickets)
    return free_code != NULL


cdef void lock_tickets() noexcept nogil:
    lock_briefly(&tickets_lock)


cdef void unlock_tickets() noexcept nogil:
    unlock(&tickets_lock)
