"""Finds the forward operator behind an allocation in the backward pass.

Each autograd node has its thread's next sequence number. So the tracker notes, for each forward
allocation, the number that has just been given out, and later looks up the running node's.
"""

from libc.stdint cimport UINT64_MAX, uint32_t, uint64_t
from libc.stdlib cimport calloc

cdef enum:
    KEPT_OPERATORS = 1 << 17
    # A view allocates nothing, so its node takes the stack of an operator this near.
    NEAR = 8

ctypedef uint64_t (*NumberCall)() noexcept nogil
ctypedef char** (*NodeCall)() noexcept nogil
ctypedef unsigned char (*FlagCall)() noexcept nogil

cdef struct Origin:
    uint64_t node
    void* stranger
    uint32_t ticket, layer, thread

cdef NumberCall next_sequence_number = NULL, autograd_thread = NULL
cdef FlagCall is_grad_enabled = NULL
cdef NodeCall running_node_variable = NULL
cdef int sequence_offset = 0, thread_offset = 0
# Threads write their own numbers' slots. Two that collide at one instant mislabel a block.
cdef Origin* operators = NULL


def use_autograd(found):
    """Takes a `binary.AutogradAddresses`."""
    global next_sequence_number, autograd_thread, is_grad_enabled, operators
    global running_node_variable, sequence_offset, thread_offset
    next_sequence_number = <NumberCall><uint64_t>found.next_sequence_number
    autograd_thread = <NumberCall><uint64_t>found.thread_id
    is_grad_enabled = <FlagCall><uint64_t>found.is_grad_enabled
    running_node_variable = <NodeCall><uint64_t>found.running_node
    sequence_offset, thread_offset = found.sequence_offset, found.thread_offset
    if operators == NULL:
        operators = <Origin*>calloc(KEPT_OPERATORS, sizeof(Origin))


cdef inline char* running_node() noexcept nogil:
    return running_node_variable()[0] if operators != NULL else NULL


cdef inline uint64_t node_key(uint64_t thread, uint64_t number) noexcept nogil:
    return (thread << 44) + thread * 40503 + number


cdef bint note_operator(Origin* origin) noexcept nogil:
    """Gives whether this allocation is an operator's that has made a node."""
    cdef uint64_t following = next_sequence_number() if operators != NULL else 0
    if following == 0:
        return False
    origin.node = node_key(autograd_thread(), following - 1)
    cdef Origin* slot = operators + origin.node % KEPT_OPERATORS
    if slot.node != origin.node:
        slot[0] = origin[0]
    return slot.ticket == origin.ticket and is_grad_enabled()


cdef Origin* forward_operator(char* node) noexcept nogil:
    cdef uint64_t number = (<uint64_t*>(node + sequence_offset))[0], key
    cdef int step
    if number == UINT64_MAX:
        return NULL
    for step in range(2 * NEAR):
        key = node_key((<uint64_t*>(node + thread_offset))[0], number)
        key += step if step <= NEAR else NEAR - step
        if operators[key % KEPT_OPERATORS].node == key:
            return operators + key % KEPT_OPERATORS
    return NULL


cdef inline bint accumulates_gradient(char* node) noexcept nogil:
    return (<uint64_t*>(node + sequence_offset))[0] == UINT64_MAX
