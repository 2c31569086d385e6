from libc.stdint cimport int64_t, uint32_t

# The same numbers as labels.Role.
cdef enum:
    PARAMETER = 1
    BUFFER
    GRADIENT
    OPTIMIZER_STATE
    ACTIVATION
    TEMPORARY
    WORKSPACE
    OTHER_ROLE

cdef enum:
    ROLE_BITS = 4
    ROLE_MASK = 15

cdef struct LabelRow:
    int64_t label, blocks, in_use_bytes, requested_bytes
    int64_t at_peak_bytes, requested_at_peak_bytes, peak


cdef void relabel(
    PoolLedger ledger, int64_t now, int64_t address, uint32_t label, bint is_from_now
) noexcept nogil
