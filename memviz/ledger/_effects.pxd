from libc.stdint cimport int64_t


cdef struct Effect:
    int64_t in_use, reserved
    # 1 if the event's block begins to count for its stack, and -1 if it ends.
    int sign


cdef inline Effect effect_of(const Record* record, bint has_segments) noexcept nogil:
    """Gives what a ledger's totals changed by as it wrote this event. Code that sums events
    without a ledger, for speed or to work backwards, takes their meaning from here."""
    cdef int kind = record.kind, sign = 0
    cdef int64_t reserved
    cdef bint is_pending = record.code != 0
    if kind == ALLOCATE or (kind == FOUND and not (is_pending or record.before)):
        sign = 1
    elif kind == PENDING or ((kind == FREE or kind == LOST) and not is_pending):
        sign = -1
    if kind == ALLOCATE or kind == FREE or kind == PENDING:
        reserved = 0 if has_segments else record.size * ((kind == ALLOCATE) - (kind == FREE))
        return Effect(sign * record.size, reserved, sign)
    if kind == SAMPLE:
        return Effect(record.address, record.stream, 0)
    return Effect(0, record.size * ((kind == RESERVE) - (kind == RELEASE)), sign)


cdef void apply(const Record* record, PoolLedger ledger) noexcept nogil
