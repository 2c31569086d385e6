"""The queue in front of the live ledgers, which takes their work off the job's threads.

Any thread may `enqueue`, with or without the GIL. Otherwise the ledgers and the live history belong
to whoever holds the GIL, who may lend them to the worker thread for a batch with `hand_over`. So
code that uses a queued ledger or the history first calls `drain`, and again after any Python code.
"""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport realloc

from memviz.ledger.interpreter cimport now_ns
from memviz.ledger.processor cimport (
    add_fork_handlers, lock_briefly, prefetch, prefetch_to_write, unlock,
)


cdef extern from * nogil:
    """
    void memviz_init_worker(void);
    int memviz_begin_work(void (*work)(void));
    void memviz_finish_work(void);

    static __thread struct { uint32_t id, of_event; } memviz_thread;
    static char memviz_queue_lock __attribute__((aligned(128)));
    """
    void init_worker "memviz_init_worker"()
    bint begin_work "memviz_begin_work"(void (*work)() noexcept nogil)
    void finish_work "memviz_finish_work"()
    char queue_lock "memviz_queue_lock"
    uint32_t own_thread "memviz_thread.id"
    # While this thread gives a batch to the ledgers: the thread that made the present event.
    uint32_t thread_of_event "memviz_thread.of_event"

    unsigned long PyThread_get_thread_native_id()

cdef enum:
    BATCH_EVENTS = 4096

cdef struct Batch:
    Queued* events
    Py_ssize_t count, room

cdef Batch filling, taken
cdef BatchHook batch_hook = NULL
cdef bint is_lent = False, has_just_started = False, is_nudged = False


cdef void lock_queue() noexcept nogil:
    lock_briefly(&queue_lock)


cdef void unlock_queue() noexcept nogil:
    unlock(&queue_lock)


cdef class Translator:
    """Turns a library's own records into events, for which it may need to read a ledger."""

    cdef void take(self, const Record* record, const Record* following) noexcept nogil:
        """`following` is its next record, if that is next in this batch, or else NULL."""


cdef void before_each_batch(BatchHook hook) noexcept:
    """The hook has the GIL, must run no Python code, and may change the records."""
    global batch_hook
    batch_hook = hook


cdef uint32_t thread_id() noexcept nogil:
    global own_thread
    if own_thread == 0:
        own_thread = PyThread_get_thread_native_id()
    return own_thread


cdef bint enqueue(PyObject* target, Record* record) noexcept nogil:
    """Appends an event with the time and the thread, for a ledger, translator or history that
    drains the queue before it dies. Gives whether a batch is ready for `hand_over`. Until then the
    queue grows, and loses nothing."""
    cdef Queued* events
    cdef uint32_t thread = thread_id()
    lock_queue()
    cdef int64_t now = now_ns()
    if filling.count == filling.room:
        events = <Queued*>realloc(filling.events, 2 * filling.room * sizeof(Queued))
        if events != NULL:
            filling.events, filling.room = events, 2 * filling.room
    if filling.count < filling.room:
        prefetch_to_write(filling.events + filling.count + 8)  # the worker's core has read it last
        events = filling.events + filling.count
        events.record, events.target = record[0], target
        events.record.time_ns, events.record.thread = now, thread
        filling.count += 1
    else:
        filling.events[filling.count - 1].record.after = True
    cdef bint is_ready = filling.count >= BATCH_EVENTS
    unlock_queue()
    record.time_ns, record.thread = now, thread
    return is_ready


cdef inline void apply_queued(const Record* record, PoolLedger ledger) noexcept nogil:
    """An event's `after` tells that the queue had no memory for some that followed it."""
    apply(record, ledger)
    ledger.counts.lost_events += record.after


cdef void apply_batch() noexcept nogil:
    global thread_of_event
    cdef Queued* event = taken.events
    cdef Queued* end = event + taken.count
    while event != end:
        prefetch(event + 8)
        thread_of_event = event.record.thread
        if event.record.kind == MARK:
            (<History>event.target).add_mark(&event.record)
        elif event.record.kind != RAW:
            apply_queued(&event.record, <PoolLedger>event.target)
        elif event + 1 != end and event[1].target == event.target:
            (<Translator>event.target).take(&event.record, &event[1].record)
        else:
            (<Translator>event.target).take(&event.record, NULL)
        event += 1
    thread_of_event = 0


cdef void translate_at_once(Translator translator, Record* records, Py_ssize_t count) noexcept:
    """For records that it has held back, which go before any that is queued."""
    global thread_of_event
    cdef Py_ssize_t index
    for index in range(count):
        thread_of_event = records[index].thread
        translator.take(records + index, records + index + 1 if index + 1 < count else NULL)
    thread_of_event = 0


cdef void take_batch() noexcept nogil:
    global filling, taken, is_lent
    if is_lent:
        finish_work()
    if taken.room > 2 * BATCH_EVENTS:
        shrunk = <Queued*>realloc(taken.events, 2 * BATCH_EVENTS * sizeof(Queued))
        if shrunk != NULL:
            taken.events, taken.room = shrunk, 2 * BATCH_EVENTS
    is_lent, taken.count = False, 0
    lock_queue()
    filling, taken = taken, filling
    unlock_queue()
    if batch_hook != NULL:
        batch_hook(taken.events, taken.count)


cdef void hand_over() noexcept:
    """Has the worker thread give the queued events to their ledgers."""
    global is_lent, has_just_started, is_nudged
    if not is_given_back(False):
        return
    take_batch()
    is_lent = True
    cdef bint had_just_started = has_just_started
    has_just_started = begin_work(apply_batch)
    # Signals go to other threads while this one starts a thread. Before 3.13, Python overlooks such
    # a signal until the GIL changes hands or a call is made pending.
    if (has_just_started or had_just_started) and not is_nudged:
        is_nudged = Py_AddPendingCall(on_nudge, NULL) == 0


cdef void submit(PyObject* target, Record* record) noexcept:
    """Enqueues an event for a caller that holds the GIL."""
    if enqueue(target, record):
        hand_over()


cdef int on_nudge(void* unused) except -1:
    global is_nudged
    is_nudged = False
    return 0


cdef void drain() noexcept nogil:
    """Brings the ledgers up to date. The caller holds the GIL."""
    is_given_back(True)
    if is_lent or filling.count:
        take_batch()
        apply_batch()


cdef inline uint32_t join_the_order() noexcept nogil:
    """Puts the queued events before a new one in the history, and gives its thread."""
    if thread_of_event:
        return thread_of_event
    drain()
    return thread_id()


cdef void unlock_in_child() noexcept nogil:
    global own_thread
    own_thread = 0
    unlock_queue()


cdef Batch new_batch() except *:
    cdef Queued* events = <Queued*>realloc(NULL, 2 * BATCH_EVENTS * sizeof(Queued))
    if events == NULL:
        raise MemoryError
    return Batch(events, 0, 2 * BATCH_EVENTS)


filling, taken = new_batch(), new_batch()
add_fork_handlers(lock_queue, unlock_queue, unlock_in_child)
init_worker()
