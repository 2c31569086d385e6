cdef class Scan:
    cdef PoolLedger ledger

    cdef void run(self) noexcept nogil


cdef void run_scans(list scans) noexcept
cdef void drain_for_a_reader() noexcept
