from libc.stdint cimport int64_t, uint32_t


cdef struct BlockRow:
    int64_t address, requested, size, stream, time_ns, serial
    uint32_t stack, layout
    bint pending
    uint32_t label
    # The pool's count of peaks as it was made. It was there at any later one.
    int64_t peak

cdef struct StackRow:
    int64_t key
    int64_t blocks, in_use_bytes, allocations, allocated_bytes, at_peak_bytes, peak
    # The least that it has held in its open epoch, the allocations left in that, and the number of
    # its series in the floors, or 0.
    int64_t low_bytes, epoch_left, series
    # When it first and last allocated in the window. Then the pool's totals, and what it held.
    int64_t first_ns, last_ns, last_count, last_allocated_bytes, last_in_use_bytes
    # The layer that all its blocks were made in: 0 if it has had none, and -1 if several.
    int64_t layer
