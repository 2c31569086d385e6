"""Tells where the tracker's calling thread is: its phase, its stack, its layer and a first role."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memset

from memviz.capture._native cimport (
    LANDMARK_CALL, Landmarks, Walk, stack_of_ticket, ticket_for, walk_frames,
)
from memviz.ledger._native cimport (
    ACTIVATION, OTHER_ROLE, ROLE_BITS, TEMPORARY, WORKSPACE, HashTable, Record, thread_id,
)


cdef extern from * nogil:
    """
    static __thread int memviz_has_graphs;
    static __thread int64_t memviz_last_call;
    """
    bint has_graphs "memviz_has_graphs"
    # One more than `backward_entries` was when this thread last allocated in a module, or 0.
    int64_t last_call "memviz_last_call"

# The landmarks after the first two, in the order that `attach_tracker` takes them.
cdef enum:
    OPTIMIZER_STEP = 2
    MOVING_A_MODULE
    LOADING_AN_OPTIMIZER
    MAKING_BUCKETS

# Only a thread that has the device's lock writes its row.
cdef struct Tracked:
    PyObject* trace
    int64_t entries, rare_entries
    Origin last_operator
    bint has_moved_a_module

cdef Landmarks landmarks
cdef HashTable graph_threads = HashTable(sizeof(uint64_t))
cdef int64_t backward_entries = 0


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
    global backward_entries, last_call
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
    if not (has_graphs or record.before & IN_BACKWARD) and (origin.node or operators == NULL):
        note_thread_with_graphs(origin.thread)
    if record.before & IN_BACKWARD:
        backward_entries += 1
    elif record.before & IN_FORWARD:
        last_call = backward_entries + 1
    # A node may be that of an earlier operator that allocated nothing, such as `loss.cpu()`. So
    # what comes between a backward pass and the next call of a model is taken for its input.
    has_node &= last_call == 0 or last_call == backward_entries + 1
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
    """Sets the layer of the innermost module that has one, and notes any unknown module in it."""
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


def is_in_backward():
    """Whether the calling thread is in a backward pass."""
    cdef Walk walk
    cdef Record record
    memset(&record, 0, sizeof(Record))
    note_phase(&record, &walk)
    return record.before & IN_BACKWARD != 0
