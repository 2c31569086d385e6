"""The callback that PyTorch's allocator makes for each of its events.

It runs under the device's lock, on any thread, with or without the GIL. So it never takes the GIL
or calls the allocator: it notes where its thread is, and appends to the queue.
"""

from cpython.object cimport PyObject
from libc.stdint cimport int8_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from memviz.capture._native cimport IS_TICKET, LANDMARK_BIT, Walk, number_tickets, stack_of_ticket
from memviz.ledger._native cimport (
    RAW, ROLE_BITS, ROLE_MASK, Queued, Record, before_each_batch, enqueue, hand_over,
)
from memviz.ledger.interpreter cimport is_finalizing


cdef extern from * nogil:
    """
    static __thread int memviz_marks_left, memviz_next_mark;

    /* libstdc++'s std::function around a plain function. Its state is copied as bytes. */
    typedef struct {
        void *state[2];
        int (*manage)(void **to, void *const *from, int operation);
        void (*call)(const void *state, const void *entry);
    } CppFunction;

    static int memviz_manage(void **to, void *const *from, int operation) {
        enum { TYPE_INFO, POINTER, CLONE };
        if (operation <= CLONE) {
            to[0] = NULL;
        }
        return 0;
    }

    static void memviz_attach(uintptr_t method, uintptr_t allocator, void *call) {
        CppFunction function = {{NULL, NULL}, memviz_manage, call};
        ((void (*)(uintptr_t, CppFunction *))method)(allocator, &function);
    }

    #define memviz_add_pending(call, argument) Py_AddPendingCall((int (*)(void *))call, argument)
    #define memviz_add_bits(word, bits) __atomic_fetch_or(word, bits, __ATOMIC_SEQ_CST)
    #define memviz_take_bits(word) __atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST)
    """
    int marks_left "memviz_marks_left"
    int next_mark "memviz_next_mark"
    void call_attach "memviz_attach"(uint64_t method, uint64_t allocator, void* call)
    int add_bits "memviz_add_bits"(int* word, int bits)
    int take_bits "memviz_take_bits"(int* word)
    int memviz_add_pending(void* function, void* argument)

# The first fields of PyTorch's own TraceEntry. `pool_id` came in 2.8.
cdef struct TraceEntry:
    int action
    int8_t device
    int64_t address
    void* context[2]
    int64_t stream, size
    uint64_t pool_id[2]

# What the main thread is asked for.
cdef enum Errand:
    BATCH = 1
    MEETING = 2
    CENSUS = 4

cdef Tracked tracked[MAX_DEVICES]
cdef list kept = []
cdef bint is_tracking = False, takes_origins = False, tells_pools = False
cdef int errands = 0
cdef object run_errands = None


cdef void on_entry(const void* state, const TraceEntry* entry) noexcept nogil:
    global marks_left, next_mark
    cdef int index = entry.device
    if not is_tracking or not 0 <= entry.action <= TRACE_OOM or is_finalizing():
        return
    if entry.action == TRACE_SNAPSHOT:  # each device makes one in turn, and all name device 0
        if marks_left == 0:
            return
        index, marks_left, next_mark = next_mark, marks_left - 1, next_mark + 1
    if not 0 <= index < MAX_DEVICES or tracked[index].trace == NULL:
        return
    cdef Record record = Record(
        0, entry.address, entry.size, 0, entry.stream, 0, 0, 0, RAW, entry.action, 0, 0, 0, 0
    )
    if takes_origins and entry.action != TRACE_FREE_COMPLETED and entry.action != TRACE_SNAPSHOT:
        describe_origin(&record, tracked + index)
    if entry.action == TRACE_SEGMENT_ALLOC or entry.action == TRACE_SEGMENT_MAP:
        record.amount = number_of_pool(entry.pool_id[0], entry.pool_id[1]) if tells_pools else 0
    tracked[index].entries += entry.action != TRACE_SNAPSHOT
    tracked[index].rare_entries += entry.action > TRACE_FREE_COMPLETED
    if enqueue(tracked[index].trace, &record) and not errands & BATCH:
        ask_for(BATCH)


cpdef int64_t number_of_pool(uint64_t of_a_graph, uint64_t of_the_user) noexcept nogil:
    """PyTorch counts the two kinds of private pool apart. 0 is no private pool."""
    return 2 * of_a_graph - 1 if of_a_graph else 2 * of_the_user


cdef void complete_batch(Queued* events, Py_ssize_t count) noexcept nogil:
    """Puts in the stacks and layers that had no number when their records were made."""
    cdef Record* record
    cdef uint32_t layer
    cdef Py_ssize_t index
    number_tickets()
    for index in range(count):
        record = &events[index].record
        if record.kind != RAW:
            continue
        if record.stack & IS_TICKET:
            record.stack = stack_of_ticket(record.stack & ~IS_TICKET)
        if record.amount and (record.code == TRACE_ALLOC or record.code == TRACE_OOM):
            layer = layer_of(<void*>record.amount, False, False)
            if layer and layer != STRANGER:
                record.label = layer << ROLE_BITS | record.label & ROLE_MASK


cdef void ask_for(int errand) noexcept nogil:
    if add_bits(&errands, errand) == 0 and not is_finalizing():
        if memviz_add_pending(<void*>on_errands, NULL) != 0:
            take_bits(&errands)


cdef int on_errands(void* unused) except -1:
    """The main thread runs it between two bytecodes, just after the operator that asked."""
    cdef int asked = take_bits(&errands)
    if asked & (MEETING | CENSUS) and run_errands is not None and not is_finalizing():
        run_errands(asked & CENSUS != 0)
    if asked & BATCH:
        hand_over()
    return 0


def ask_for_a_census():
    """Gives False if the main thread has yet to answer the last request."""
    cdef bint is_waiting = errands & CENSUS
    ask_for(CENSUS)
    return not is_waiting


def attach_tracker(uint64_t method, uint64_t allocator, bint has_pool_ids, tuple codes):
    """There is no way to detach it. `codes` are the landmarks, and are kept for good."""
    global tells_pools
    kept.append(codes)
    for index, code in enumerate(codes):
        landmarks.codes[index], landmarks.count = <void*>code, index + 1
        landmarks.filter |= LANDMARK_BIT(<void*>code)
    tells_pools = has_pool_ids
    before_each_batch(complete_batch)
    call_attach(method, allocator, <void*>on_entry)


def trace_of(int index, ledger):
    """A device has one for good, since the queue may hold its records."""
    if tracked[index].trace == NULL:
        kept.append(DeviceTrace(index, ledger))
        tracked[index].trace = <PyObject*>kept[-1]
    return <object>tracked[index].trace


def set_tracking(bint on, bint with_origins=False, errand_runner=None):
    global is_tracking, takes_origins, run_errands
    is_tracking, takes_origins, run_errands = on, with_origins, errand_runner


def entries_of(int index):
    return tracked[index].entries


def rare_entries_of(int index):
    """Counts the entries for segments, failures and snapshots."""
    return tracked[index].rare_entries


def mark_snapshot(take_snapshot, int devices):
    """Takes a snapshot, and puts a mark at its place among each device's entries."""
    global marks_left, next_mark
    marks_left, next_mark = devices, 0
    try:
        return take_quietly(take_snapshot)
    finally:
        marks_left = 0


def tell_position():
    """Lets each device end the passes that the calling thread has left."""
    cdef Walk walk
    cdef Record record
    cdef int index
    if not (is_tracking and takes_origins):
        return
    memset(&record, 0, sizeof(Record))
    record.code = POSITION
    note_phase(&record, &walk)
    for index in range(<int>MAX_DEVICES):
        if tracked[index].entries and not record.before & IN_BACKWARD:
            enqueue(tracked[index].trace, &record)
