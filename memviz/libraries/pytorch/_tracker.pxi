"""The callback that PyTorch's allocator makes for each of its events.

It runs under the device's lock, on any thread, with or without the GIL. So it never takes the GIL
or calls the allocator: it notes where its thread is, and appends to the queue.
"""

from cpython.object cimport PyObject
from libc.stdint cimport int8_t, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from memviz.capture._native cimport (
    IS_TICKET, LANDMARK_BIT, LANDMARK_CALL, Landmarks, Walk, number_tickets, stack_of_ticket,
    ticket_for, walk_frames,
)
from memviz.ledger._native cimport (
    ACTIVATION, OTHER_ROLE, RAW, ROLE_BITS, ROLE_MASK, TEMPORARY, WORKSPACE, HashTable, Queued,
    Record, before_each_batch, enqueue, hand_over, thread_id,
)
from memviz.ledger.interpreter cimport is_finalizing


cdef extern from * nogil:
    """
    static __thread int memviz_marks_left, memviz_next_mark, memviz_has_graphs;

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
    bint has_graphs "memviz_has_graphs"
    int next_mark "memviz_next_mark"
    void call_attach "memviz_attach"(uint64_t method, uint64_t allocator, void* call)
    int add_bits "memviz_add_bits"(int* word, int bits)
    int take_bits "memviz_take_bits"(int* word)
    int memviz_add_pending(void* function, void* argument)

# How PyTorch's own begins. The pool came in 2.8.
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

# The landmarks after the first two, in the order that `attach_tracker` takes them.
cdef enum:
    OPTIMIZER_STEP = 2
    MOVING_A_MODULE
    LOADING_AN_OPTIMIZER
    MAKING_BUCKETS

# Only a thread that has the device's lock writes its row.
cdef struct Tracked:
    PyObject* trace
    int64_t entries
    Origin last_operator
    bint has_moved_a_module

cdef Tracked tracked[MAX_DEVICES]
cdef list kept = []
cdef Landmarks landmarks
cdef HashTable graph_threads = HashTable(sizeof(uint64_t))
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
    if enqueue(tracked[index].trace, &record) and not errands & BATCH:
        ask_for(BATCH)


cpdef int64_t number_of_pool(uint64_t of_a_graph, uint64_t of_the_user) noexcept nogil:
    """PyTorch counts the two kinds of private pool apart. 0 is no private pool."""
    return 2 * of_a_graph - 1 if of_a_graph else 2 * of_the_user


cdef char* note_phase(Record* record, Walk* walk) noexcept nogil:
    """Gives the autograd node that is running."""
    cdef char* node = running_node()
    cdef uint64_t maker = 0
    walk_frames(&landmarks, walk)
    if node != NULL or walk.has_ended or (walk.depth == 0 and operators == NULL):
        record.before = IN_BACKWARD
    if walk.innermost == OPTIMIZER_STEP and (operators == NULL or not is_grad_enabled()):
        record.before |= IN_OPTIMIZER
        maker = <uint64_t>walk.outermost_self[OPTIMIZER_STEP]
    elif walk.calls:
        record.before |= IN_FORWARD
        maker = <uint64_t>walk.outermost_self[LANDMARK_CALL] + 3 * walk.caller
    record.before |= IN_PYTHON * (walk.depth > 0)
    record.subject = (maker * 0x9E3779B97F4A7C15ULL >> 32 | 1) if maker else 0
    return node


cdef void describe_origin(Record* record, Tracked* device) noexcept nogil:
    cdef Walk walk
    cdef char* node = note_phase(record, &walk)
    cdef Origin origin = Origin(0, NULL, 0, 0, thread_id())
    cdef Origin* forward = NULL
    if node != NULL:
        forward = &device.last_operator if accumulates_gradient(node) else forward_operator(node)
    if forward != NULL:
        device.last_operator = forward[0]
        origin.layer, origin.stranger = forward.layer, forward.stranger
        record.old_label = forward.thread
    if record.code == TRACE_FREE_REQUESTED:
        return
    origin.ticket = ticket_for(
        &walk, record.before & IN_BACKWARD != 0, forward.ticket if forward != NULL else 0
    )
    record.stack = stack_of_ticket(origin.ticket)
    if record.code != TRACE_ALLOC and record.code != TRACE_OOM:
        return
    find_layer(&walk, &origin)
    meet_owners(&walk, device)
    cdef bint has_node = note_operator(&origin)
    if not (has_graphs or record.before & IN_BACKWARD) and (has_node or operators == NULL):
        note_thread_with_graphs(origin.thread)
    cdef int role = OTHER_ROLE
    if is_workspace(record.size, record.stream, origin.thread, origin.ticket):
        role, origin.layer, origin.stranger = WORKSPACE, 0, NULL
        record.before |= OUTLIVES_ITS_PASS
    elif walk.innermost == MAKING_BUCKETS or walk.innermost == MOVING_A_MODULE:
        record.before |= OUTLIVES_ITS_PASS
    elif record.before & IN_FORWARD or (has_node and not record.before & IN_BACKWARD):
        role = ACTIVATION
    elif record.before & (IN_BACKWARD | IN_OPTIMIZER):
        role = TEMPORARY
    record.label, record.amount = origin.layer << ROLE_BITS | role, <int64_t>origin.stranger


cdef void note_thread_with_graphs(uint32_t thread) noexcept nogil:
    global has_graphs
    has_graphs = True
    lock_known()
    graph_threads.insert(thread)  # the system uses its numbers again, so these are bounded
    unlock_known()


def has_built_a_graph(uint32_t thread):
    lock_known()
    cdef bint is_there = graph_threads.find(thread) != NULL
    unlock_known()
    return is_there


cdef void find_layer(const Walk* walk, Origin* origin) noexcept nogil:
    """That of the innermost module that has one. A stranger within it may get one in time."""
    cdef int index
    cdef uint32_t layer
    cdef void* root = walk.outermost_self[LANDMARK_CALL]
    if walk.calls:
        origin.stranger = NULL
    for index in range(walk.calls):
        layer = layer_of(walk.called[index], walk.called[index] != root, True)
        if layer == STRANGER:
            origin.stranger = origin.stranger or walk.called[index]
        elif layer:
            origin.layer = layer
            break
    if origin.stranger != NULL:
        layer_of(root, False, True)


cdef void meet_owners(const Walk* walk, Tracked* device) noexcept nogil:
    if walk.innermost == LANDMARK_CALL:
        if device.has_moved_a_module:
            device.has_moved_a_module = False
            ask_for(CENSUS)
    elif OPTIMIZER_STEP <= walk.innermost <= LOADING_AN_OPTIMIZER:
        layer_of(walk.outermost_self[walk.innermost], False, True)
        device.has_moved_a_module |= walk.innermost != OPTIMIZER_STEP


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


def mark_snapshot(take_snapshot, int devices):
    """Takes a snapshot, and puts a mark at its place among each device's entries."""
    global marks_left, next_mark
    marks_left, next_mark = devices, 0
    try:
        return take_quietly(take_snapshot)
    finally:
        marks_left = 0


def is_in_backward():
    """Of the calling thread."""
    cdef Walk walk
    cdef Record record
    memset(&record, 0, sizeof(Record))
    note_phase(&record, &walk)
    return record.before & IN_BACKWARD != 0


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
