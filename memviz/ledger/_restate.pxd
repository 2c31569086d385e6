from libc.stdint cimport int64_t


cpdef void lose(PoolLedger ledger, int64_t now, int64_t address) noexcept nogil
cdef void find(PoolLedger ledger, int64_t now, BlockRow found) noexcept nogil
cdef void find_segment(
    PoolLedger ledger, int64_t now, int64_t address, int64_t size, int64_t stream, int64_t tag
) noexcept nogil
cpdef void tally(PoolLedger ledger, int64_t now, int what, int64_t value) noexcept nogil
