"""How large a block PyTorch's allocator gives for a request. A trace has only the request."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t


cdef enum:
    LEAST = 512


@cython.final
cdef class Sizes:
    """Takes a snapshot's `allocator_settings`, which came in PyTorch 2.3, or None.

    memviz adds `no_split_pools` to those: the numbers of the pools that hand out whole segments.
    """

    def __cinit__(self, settings):
        cdef int index
        self.known, settings = settings is not None, settings or {}
        max_split = settings.get("max_split_size", -1)
        self.max_split = max_split if 0 < max_split < INT64_MAX else INT64_MAX
        self.expandable = settings.get("expandable_segments", False)
        self.no_split_pools = HashTable(sizeof(int64_t))
        for pool in settings.get("no_split_pools", ()):
            self.no_split_pools.insert(pool + 1)
        by_mebibytes = settings.get("roundup_power2_divisions", {})
        for index in range(<int>INTERVALS):
            self.divisions[index] = min(max(by_mebibytes.get(str(1 << index), 0), 0), 2**32)

    cdef int64_t rounded(self, int64_t requested) noexcept nogil:
        cdef int exponent = size_class(requested + 1) - 1
        cdef int64_t divisions = self.divisions[min(max(exponent - 20, 0), INTERVALS - 1)]
        cdef int64_t step = LEAST
        if divisions > 1 and requested > LEAST * divisions:
            step = (<int64_t>1 << exponent) // divisions
        return max((requested + step - 1) // step, 1) * step

    def round(self, int64_t requested):
        return self.rounded(requested)

    def would_split(self, int64_t requested, int64_t free_bytes):
        return self.taken(self.rounded(requested), free_bytes, False) < free_bytes

    cdef bint never_splits(self, int64_t private_pool) noexcept nogil:
        return self.no_split_pools.count and self.no_split_pools.find(private_pool + 1) != NULL

    cdef bint always_splits(self, int64_t rounded, bint expandable) noexcept nogil:
        return rounded <= SMALL or expandable or self.expandable

    cdef int64_t taken(self, int64_t rounded, int64_t free_bytes, bint expandable) noexcept nogil:
        """What a request takes of the free block that it is given."""
        cdef int64_t rest = free_bytes - rounded
        if self.always_splits(rounded, expandable):
            return rounded if rest >= LEAST else free_bytes
        return rounded if rest > SMALL and rounded < self.max_split else free_bytes
