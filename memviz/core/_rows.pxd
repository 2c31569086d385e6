from libc.stdint cimport int64_t, uint32_t


cdef struct BlockRow:
    int64_t address, requested, size, stream, time_ns, serial
    uint32_t stack, layout
    bint pending

cdef struct StackRow:
    int64_t key
    int64_t blocks, in_use_bytes, allocations, allocated_bytes, at_peak_bytes, peak
    # The least that it has held in this epoch of the floors.
    int64_t low_bytes
    # When it first and last allocated in the window, and the pool's count of allocations then.
    int64_t first_ns, last_ns, last_count
