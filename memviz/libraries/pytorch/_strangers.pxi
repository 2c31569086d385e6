"""Tells the tracker each module's layer by its address, and tells Python of any that it lacks."""

import gc

from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport uint32_t, uint64_t

from memviz.ledger._native cimport HashTable, drain
from memviz.ledger.processor cimport add_fork_handlers, lock_briefly, unlock

cdef enum:
    MAX_STRANGERS = 256
    # In place of a layer's number.
    STRANGER = 0x7FFFFFFF

cdef struct KnownObject:
    uint64_t address, layer

# A module or an optimiser, and whether it was met within another module's call.
cdef struct Stranger:
    uint64_t address
    bint is_nested

cdef char known_lock = 0
cdef HashTable known = HashTable(sizeof(KnownObject))
cdef Stranger strangers[MAX_STRANGERS]
cdef int stranger_count = 0


cdef uint32_t layer_of(void* module, bint is_nested, bint announces) noexcept nogil:
    global stranger_count
    if module == NULL:
        return 0
    lock_known()
    cdef KnownObject* row = <KnownObject*>known.find(<uint64_t>module)
    cdef uint32_t layer = row.layer if row != NULL else STRANGER
    announces &= row == NULL and stranger_count < MAX_STRANGERS
    if announces:
        row = <KnownObject*>known.insert(<uint64_t>module)
        if row != NULL:
            row.layer = STRANGER
            strangers[stranger_count] = Stranger(<uint64_t>module, is_nested)
            stranger_count += 1
    unlock_known()
    if announces:
        ask_for(MEETING)
    return layer


def set_layer(uint64_t address, uint32_t layer):
    lock_known()
    cdef KnownObject* row = <KnownObject*>known.insert(address)
    if row != NULL:
        row.layer = layer
    unlock_known()


def forget_address(uint64_t address):
    drain()  # a queued record may know its layer only by this
    lock_known()
    cdef void* row = known.find(address)
    if row != NULL:
        known.remove(row)
    unlock_known()


def forget_the_dead(reference):
    """A weak reference's callback. It is no Python code, in which an interrupt would be lost."""
    forget_address(reference.address)
    if reference.is_a_model:  # the paths of other models, and of its parts, may change
        ask_for(CENSUS)
    for references in reference.listed_in:
        references.pop(reference.address, None)


def forget_all_addresses():
    global stranger_count
    lock_known()
    known.clear()
    stranger_count = 0
    unlock_known()


def has_strangers():
    return stranger_count > 0


def take_strangers():
    """Gives each one's address and whether it is nested. It may have died since."""
    global stranger_count
    cdef Stranger[MAX_STRANGERS] taken
    lock_known()
    cdef int count = stranger_count
    for index in range(count):
        taken[index] = strangers[index]
    stranger_count = 0
    unlock_known()
    return [(taken[index].address, taken[index].is_nested) for index in range(count)]


cdef extern from *:
    """
    #include <unistd.h>

    /* A live object is linked into one of the collector's lists by the two words before it. It is
     * read through the process's memory file, where a wrong address is no crash. */
    static int memviz_is_live(int memory, uintptr_t address) {
        uintptr_t head = address - 2 * sizeof head, own[3], next[2];
        return pread(memory, own, sizeof own, head) == sizeof own && (int)own[2] != 0
            && pread(memory, next, sizeof next, own[0] & ~(uintptr_t)3) == sizeof next
            && (next[1] & ~(uintptr_t)3) == head;
    }
    """
    bint is_live "memviz_is_live"(int memory, uint64_t address)


def object_at(uint64_t address, int memory, tuple kinds):
    """Gives None unless a live instance of one of those classes is there."""
    if not is_live(memory, address):
        return None
    found = <object><PyObject*>address
    return found if is_one_of(found, kinds) else None


def instances_of(tuple kinds):
    """Searches the whole heap. It runs no Python code, so no thread finds its objects held."""
    return [found for found in gc.get_objects() if is_one_of(found, kinds)]


cdef inline bint is_one_of(found, tuple kinds) noexcept:
    for kind in kinds:
        if PyObject_TypeCheck(found, <PyTypeObject*>kind):
            return True
    return False


cdef void lock_known() noexcept nogil:
    lock_briefly(&known_lock)


cdef void unlock_known() noexcept nogil:
    unlock(&known_lock)


add_fork_handlers(lock_known, unlock_known, unlock_known)
