"""Knows cuBLAS's workspaces by the C++ function that asks for them."""

from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from * nogil:
    """
    #if __has_include(<execinfo.h>)
    #include <execinfo.h>
    #else
    #define backtrace(addresses, most) 0
    #endif
    """
    int backtrace(void** addresses, int most)

cdef enum:
    MAX_MAKERS = 16
    NATIVE_DEPTH = 16
    WORKSPACE_UNIT = 128 << 10
    SIGHTINGS = 1 << 14
    # A workspace is among the first blocks of its size that a line makes on a thread and stream.
    LOOKS = 3

cdef uint64_t makers[MAX_MAKERS][2]
cdef int maker_count = 0
# The low bits count the looks.
cdef uint64_t sightings[SIGHTINGS]


def use_workspace_makers(ranges):
    """Takes the first address and the size of each function."""
    global maker_count
    cdef void* address
    backtrace(&address, 1)  # the first call loads a library, which the tracker must not
    for index, (start, size) in enumerate(ranges[:MAX_MAKERS]):
        makers[index][0], makers[index][1] = start, size
        maker_count = index + 1


cdef bint is_workspace(
    int64_t size, int64_t stream, uint32_t thread, uint32_t ticket
) noexcept nogil:
    if size % WORKSPACE_UNIT or maker_count == 0:
        return False
    cdef uint64_t key = (size + stream * 31 + thread) * 0x9E3779B97F4A7C15ULL + ticket
    key = key * 0xBF58476D1CE4E5B9ULL & ~3ULL
    cdef uint64_t* slot = sightings + (key >> 40) % SIGHTINGS
    if slot[0] == key + LOOKS:
        return False
    cdef void* callers[NATIVE_DEPTH]
    cdef int index, maker
    for index in range(backtrace(callers, NATIVE_DEPTH)):
        for maker in range(maker_count):
            if <uint64_t>callers[index] - makers[maker][0] <= makers[maker][1]:
                slot[0] = 0
                return True
    slot[0] = slot[0] + 1 if slot[0] & ~3ULL == key else key + 1
    return False
