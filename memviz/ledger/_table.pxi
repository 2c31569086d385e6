"""A hash table of C structs whose first field is a non-zero 64-bit key."""

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from memviz.ledger.processor cimport prefetch

cdef enum:
    MIN_CAPACITY = 16


cdef inline Py_ssize_t home(uint64_t key, int shift) noexcept nogil:
    key *= 0x9E3779B97F4A7C15ULL
    # Addresses come in even strides, which one multiplication can leave in clusters.
    return ((key ^ (key >> 32)) * 0x9E3779B97F4A7C15ULL) >> shift


@cython.final
cdef class HashTable:
    """Linear probing. A row's pointer holds until the next insert or remove."""

    def __cinit__(self, Py_ssize_t row_bytes):
        self.stride = row_bytes
        if not self.resize(MIN_CAPACITY):
            raise MemoryError

    def __dealloc__(self):
        free(self.slots)

    cdef uint64_t* probe(self, uint64_t key) noexcept nogil:
        """The key's row, or the empty slot where it belongs."""
        if self.last[0] == key:  # as when a block is freed just after it was made
            return self.last
        cdef Py_ssize_t index = home(key, self.shift)
        cdef uint64_t* slot
        while True:
            slot = <uint64_t*>(self.slots + index * self.stride)
            if slot[0] == key or slot[0] == 0:
                self.last = slot
                return slot
            index = (index + 1) & (self.capacity - 1)

    cdef void* find(self, uint64_t key) noexcept nogil:
        cdef uint64_t* slot = self.probe(key)
        return slot if slot[0] else NULL

    cdef void expect(self, uint64_t key) noexcept nogil:
        """Starts fetching the key's row, for a caller that knows what is coming."""
        prefetch(self.slots + home(key, self.shift) * self.stride)
        prefetch(self.slots + home(key, self.shift) * self.stride + 64)

    cdef void* insert(self, uint64_t key) noexcept nogil:
        """The key's row, zeroed if it is new. NULL if there is no memory for it."""
        cdef uint64_t* slot = self.probe(key)
        if slot[0]:
            return slot
        if self.count * 3 >= self.capacity * 2:
            if not self.resize(self.capacity * 2):
                return NULL
            slot = self.probe(key)
        memset(slot, 0, self.stride)
        slot[0] = key
        self.count += 1
        return slot

    cdef void remove(self, void* row) noexcept nogil:
        cdef Py_ssize_t mask = self.capacity - 1
        cdef Py_ssize_t hole = (<char*>row - self.slots) // self.stride
        cdef Py_ssize_t index = hole
        cdef uint64_t* slot
        # Later rows move back into the hole, so that no probe ever crosses a tombstone.
        while True:
            index = (index + 1) & mask
            slot = <uint64_t*>(self.slots + index * self.stride)
            if slot[0] == 0:
                break
            if (index - home(slot[0], self.shift)) & mask >= (index - hole) & mask:
                memcpy(self.slots + hole * self.stride, slot, self.stride)
                hole = index
        (<uint64_t*>(self.slots + hole * self.stride))[0] = 0
        self.count -= 1
        if self.capacity > 1024 and self.count * 16 < self.capacity:
            self.resize(self.capacity // 4)

    cdef void* next(self, Py_ssize_t* cursor) noexcept nogil:
        """Iterates from a cursor of 0, and gives NULL at the end."""
        cdef uint64_t* slot
        while cursor[0] < self.capacity:
            slot = <uint64_t*>(self.slots + cursor[0] * self.stride)
            cursor[0] += 1
            if slot[0]:
                return slot
        return NULL

    cdef bint make_room(self, Py_ssize_t rows) noexcept nogil:
        cdef Py_ssize_t capacity = self.capacity
        while rows * 3 >= capacity * 2:
            capacity *= 2
        return capacity == self.capacity or self.resize(capacity)

    cdef void clear(self) noexcept nogil:
        memset(self.slots, 0, self.capacity * self.stride)
        self.count = 0

    cdef bint resize(self, Py_ssize_t capacity) noexcept nogil:
        cdef char* old = self.slots
        cdef Py_ssize_t index, old_capacity = self.capacity
        cdef char* slots = <char*>calloc(capacity, self.stride)
        cdef uint64_t* row
        if slots == NULL:
            return False
        self.slots, self.capacity, self.shift = slots, capacity, 64
        self.last = <uint64_t*>slots
        while capacity > 1:
            capacity >>= 1
            self.shift -= 1
        for index in range(old_capacity):
            row = <uint64_t*>(old + index * self.stride)
            if row[0]:
                memcpy(self.probe(row[0]), row, self.stride)
        free(old)
        return True
