cimport cython
from libc.stdint cimport int64_t


cdef enum:
    MAX_KEYS = 4096

cdef struct BucketRow:
    int64_t size
    int64_t blocks, in_use_bytes, requested_bytes
    int64_t segments, reserved_bytes
    int64_t hits, misses, earlier_hits, earlier_misses


@cython.final
cdef class BucketCounts:
    cdef BucketRow classes[SIZE_CLASSES]
    cdef BucketRow other
    cdef HashTable keys

    cdef void block(self, int sign, int64_t size, int64_t requested, int outcome) noexcept nogil
    cdef void segment(self, int sign, int64_t size) noexcept nogil
    cdef void fold_empty(self) noexcept nogil
    cdef void begin_window(self) noexcept nogil
    cdef list read_classes(self, Spans spans)
    cdef list read_keys(self)
