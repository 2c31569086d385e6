cimport cython
from libc.stdint cimport int64_t


cdef enum:
    SLOTS = 128
    SLOT_SHIFT = 30  # 1.07 seconds

cdef struct Slot:
    int64_t end_ns, low_bytes, high_bytes, high_reserved_bytes


@cython.final
cdef class MetricCounts:
    cdef Slot slots[SLOTS]
    cdef int64_t in_use_bytes, reserved_bytes
    cdef int64_t sizes[SIZE_CLASSES]
    cdef int64_t reserves, releases
    cdef double requested_bytes  # which can pass 2**63
    cdef bint has_level, is_told

    cdef void begin_window(self) noexcept nogil
    cdef tuple read(self)


cdef inline void see_request(MetricCounts counts, int64_t requested) noexcept nogil:
    counts.sizes[size_class(requested)] += 1
    counts.requested_bytes += requested


cdef inline void see_level(
    MetricCounts counts, int64_t now, int64_t in_use, int64_t reserved
) noexcept nogil:
    cdef Slot* slot = counts.slots + (now >> SLOT_SHIFT & SLOTS - 1)
    cdef int64_t end_ns = now | (1 << SLOT_SHIFT) - 1
    if not counts.has_level:
        counts.in_use_bytes, counts.reserved_bytes, counts.has_level = in_use, reserved, True
    if slot.end_ns != end_ns:
        slot[0] = Slot(end_ns, counts.in_use_bytes, counts.in_use_bytes, counts.reserved_bytes)
    slot.low_bytes, slot.high_bytes = min(slot.low_bytes, in_use), max(slot.high_bytes, in_use)
    slot.high_reserved_bytes = max(slot.high_reserved_bytes, reserved)
    counts.in_use_bytes, counts.reserved_bytes = in_use, reserved
