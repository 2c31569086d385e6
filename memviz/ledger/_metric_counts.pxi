"""What metrics need of a live pool beyond its counters. Recordings keep none of it."""

cimport cython
from libc.string cimport memset


@cython.final
cdef class MetricCounts:
    """The extremes of each recent second, the sizes requested, and the calls to the driver.

    A slot starts from the level before its first event, so a stretch with no events needs none.
    Once a library's own count of calls `is_told`, events add nothing to it.
    """

    cdef void begin_window(self) noexcept nogil:
        memset(self.slots, 0, sizeof(self.slots))
        memset(self.sizes, 0, sizeof(self.sizes))
        self.requested_bytes = self.reserves = self.releases = 0
        self.has_level = False

    cdef tuple read(self):
        cdef Slot* slot
        slots = []
        for index in range(<int>SLOTS):
            slot = self.slots + <int>index
            if slot.end_ns:
                slots.append(
                    (slot.end_ns, slot.low_bytes, slot.high_bytes, slot.high_reserved_bytes)
                )
        sizes = [self.sizes[index] for index in range(<int>SIZE_CLASSES)]
        return slots, sizes, self.requested_bytes, self.reserves, self.releases, self.is_told
