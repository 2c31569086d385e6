cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

cdef extern from *:
    # Above any device, and low enough for sums and rounding not to overflow.
    const int64_t MOST_BYTES "(INT64_C(1) << 59)"

cdef enum Action:
    SKIP = 0
    # What the program did. ATTEMPT is a request that failed.
    ALLOCATE
    ATTEMPT
    DEFER
    FREE
    FLUSH
    END_POOL
    # What the recorded pool did about it.
    RESERVED
    RELEASED
    SAMPLED

# `code` is a FLUSH's cause. For an ATTEMPT it says that the program did not get over it, for a FREE
# that the block was pending, and for a segment that it is expandable. An ATTEMPT's `address` is
# what the device had free, or -1. A live block has a `slot` of its own. Addresses are simulated
# ones in the recorded order, and a new segment's `stream` is the edge to aim at.
cdef struct Step:
    int64_t time_ns, nbytes, address, stream
    uint32_t slot, stack, pool
    uint8_t action, code


@cython.final
cdef class Steps:
    cdef Step* steps
    cdef Py_ssize_t count, capacity
    cdef readonly uint32_t slots

    cdef bint make_room(self, Py_ssize_t capacity) noexcept
    cdef Step* add(self, Action action, int64_t time_ns, int64_t nbytes) except NULL
    cdef int64_t largest_released(self, Py_ssize_t first, Py_ssize_t last) noexcept
