"""Addresses with nothing behind them, counted against a capacity.

New segments go below all earlier ones, as CUDA's mostly do. Above `RECORDED` lie those that a
replay keeps in the order of the recorded run's. Expandable ones go up from the bottom, as CUDA's
do.
"""

from libc.stdint cimport INT64_MAX, int64_t

from memviz.ledger._native cimport Ordered

from memviz.model.errors import OutOfMemoryError

cdef struct Placed:
    int64_t address, size

cdef int64_t RECORDED = <int64_t>1 << 61, RECORDED_END = <int64_t>3 << 60

RANGE_BYTES = 2**44
FOR_RECORDED = range(RECORDED, RECORDED_END)


cdef class Addresses:
    """Under any capacity from `_most_granted` to below `_least_refused`, it would have given the
    same answers, unless it `_was_asked_for_room`.

    If the capacity `_is_a_cap`, a pool checks it with `_claim`, and pages are mapped regardless.
    If it `_goes_up`, the order of addresses is that of age.
    """

    def __cinit__(self):
        self.placed = Ordered(sizeof(Placed), 1)

    def __init__(self, int64_t capacity_bytes):
        self.capacity_bytes, self._least_refused = capacity_bytes, INT64_MAX
        self.low, self.high = 1 << 21, RECORDED

    cpdef int _claim(self, int64_t nbytes) except -1:
        """Raises unless there is room for so much more."""
        cdef int64_t total = self._reserved_bytes + nbytes
        if total > self.capacity_bytes:
            self._least_refused = min(self._least_refused, total)
            raise OutOfMemoryError(
                f"the simulated device has {max(self.capacity_bytes - self._reserved_bytes, 0):,} "
                f"B free of its capacity of {self.capacity_bytes:,} B"
            )
        self._most_granted = max(self._most_granted, total)
        return 0

    cdef void charge(self, int64_t nbytes) noexcept:
        self._reserved_bytes += nbytes
        self._peak_bytes = max(self._peak_bytes, self._reserved_bytes)
        self._calls += 1

    def malloc(self, int64_t nbytes):
        self._claim(nbytes)
        cdef int64_t size, address = 0 if self._goes_up else self.as_aimed(nbytes)
        if address == 0:
            size = (nbytes + 511) & -512
            if size >= self.high - self.low:
                raise OutOfMemoryError("the simulated device has run out of addresses")
            if self._goes_up:
                address, self.low = self.low, self.low + size
            else:
                address = self.high = self.high - size
        self.charge(nbytes)
        return address

    cpdef void _aim(self, int64_t address, int64_t nbytes, int64_t edge) noexcept:
        """The next segment goes at this address. Until the next aim, more go on from the edge."""
        self.aims[is_small(nbytes)] = Aim(address, edge, edge > address, True)

    cdef int64_t as_aimed(self, int64_t nbytes) noexcept:
        cdef Aim* aim = &self.aims[is_small(nbytes)]
        cdef int64_t size = (nbytes + 511) & -512
        if aim.is_now and self.place(aim.address, nbytes):
            return aim.address
        if aim.address == 0 or not self.place(aim.edge - size * (not aim.upward), nbytes):
            return 0
        aim.edge += size if aim.upward else -size
        return aim.edge - size * aim.upward

    cdef bint place(self, int64_t address, int64_t nbytes) noexcept:
        cdef int64_t last = address + nbytes - 1
        cdef Placed* below = <Placed*>self.placed.floor(&last)
        cdef Placed new = Placed(address, nbytes)
        if address < RECORDED or address + nbytes > RECORDED_END:
            return False
        if below != NULL and below.address + below.size > address:
            return False
        return self.placed.insert(&new) != NULL

    def free(self, int64_t address, int64_t nbytes):
        if address >= RECORDED:
            self.placed.remove(&address)
        self.charge(-nbytes)

    def _new_range(self):
        """The start of `RANGE_BYTES` of addresses, for pages to be mapped at."""
        start = (self.low // RANGE_BYTES + 1) * RANGE_BYTES
        if start + RANGE_BYTES > self.high:
            raise OutOfMemoryError("the simulated device has run out of addresses")
        self.low = start + RANGE_BYTES
        return start

    def _map(self, int64_t nbytes):
        if not self._is_a_cap:
            self._claim(nbytes)
        self.charge(nbytes)

    def _unmap(self, int64_t nbytes):
        self.charge(-nbytes)

    def mem_info(self):
        self._was_asked_for_room = True
        return max(self.capacity_bytes - self._reserved_bytes, 0), self.capacity_bytes
