"""Feeds recorded events to ledgers, which then hold what the recorded ones did."""

from libc.stdint cimport int64_t

from memviz.model import events

cdef int LAST_CALL = max(events.Call), LAST_CAUSE = max(events.Cause), LAST_EDGE = max(events.Edge)
cdef int LAST_HEAD = len(events.Head) - 1, LAST_OUTCOME = max(events.Outcome)
cdef int LAST_TALLY = max(events.Tally)


def check(data):
    """Raises ValueError unless these are records that `replay` and the exports can take."""
    cdef RecordBuffer records = RecordBuffer(data)
    cdef const Record* record
    cdef Py_ssize_t offset
    cdef bint good
    if records.view.len % sizeof(Record):
        raise ValueError("the events end in the middle of one")
    for offset in range(records.count):
        record = records.first + offset
        good = ALLOCATE <= record.kind <= RELABEL and record.time_ns > 0 and record.subject > 0
        if record.kind in (ALLOCATE, PENDING, FREE, LOST, FOUND, RELABEL):
            good &= is_range(record.address, record.size) and record.code <= LAST_OUTCOME
        elif record.kind in (RESERVE, RELEASE, FOUND_SEGMENT):
            good &= is_range(record.address, record.size) and record.size > 0
        elif record.kind in (TRANSITION, COPY):
            good &= max(record.before, record.after) <= LAST_HEAD and 1 <= record.code <= LAST_CALL
        elif record.kind in (FLUSH, MARK):
            good &= record.code <= (LAST_CAUSE if record.kind == FLUSH else LAST_EDGE)
        elif record.kind == TALLY:
            good &= 1 <= record.code <= LAST_TALLY
        if not good:
            raise ValueError("an event is out of range")


def effects(data, bint has_segments):
    """Gives two 64-bit integers for each event: its changes to the bytes in use and reserved."""
    cdef RecordBuffer records = RecordBuffer(data)
    cdef Py_ssize_t index
    cdef Effect effect
    changes = bytearray(16 * records.count)
    cdef int64_t* out = <int64_t*><char*>changes
    for index in range(records.count):
        effect = effect_of(records.first + index, has_segments)
        out[2 * index], out[2 * index + 1] = effect.in_use, effect.reserved
    return changes


def replay(data, dict ledgers, playback):
    """Gives the latest time. Events of a pool that is not in `ledgers` are passed over."""
    cdef RecordBuffer records = RecordBuffer(data)
    cdef const Record* record
    cdef Py_ssize_t offset
    cdef PoolLedger ledger = None
    cdef int64_t latest = 0
    for offset in range(records.count):
        record = records.first + offset
        latest = max(latest, record.time_ns)
        if record.kind == MARK:
            playback.replay_mark(record.time_ns, record.subject, record.code)
        elif not is_of_a_pool(record):
            to_buffer(record, playback)
        else:
            if ledger is None or ledger.number != record.subject:
                ledger = ledgers.get(record.subject)
            if ledger is not None:
                apply(record, ledger)
                if record.kind == FAILURE:
                    ledger.add_contexts()
    return latest


cdef to_buffer(const Record* record, playback):
    if record.kind == OPEN:
        playback.add_buffer(record.subject).open(record.size, record.time_ns)
    elif record.kind == CLOSE:
        playback.close_buffer(record.subject, record.time_ns)
    elif (ledger := playback.buffer_ledger(record.subject)) is None:
        return
    elif record.kind == TRANSITION:
        ledger.transition(record.after, record.code, record.stack, record.time_ns)
    else:
        ledger.copy(
            record.after, record.size, record.amount, record.code, record.stack, record.stream,
            record.time_ns, record.before,
        )


cdef void apply(const Record* record, PoolLedger ledger) noexcept nogil:
    """Gives a ledger an event from the queue, from a file, or from the ledger that it copies."""
    cdef int64_t now = record.time_ns, address = record.address, size = record.size
    if record.kind == ALLOCATE:
        ledger.allocate(
            now, address, record.amount, size, record.stream, record.stack, record.code,
            record.label,
        )
    elif record.kind == FREE:
        ledger.free(now, address, 0)
    elif record.kind == PENDING:
        ledger.defer(now, address)
    elif record.kind == RESERVE:
        ledger.reserve(
            now, address, size, record.stream, record.stack,
            record.amount << 1 | record.code & EXPANDABLE,
        )
    elif record.kind == RELEASE:
        ledger.release(now, address, size)
    elif record.kind == FLUSH:
        ledger.flush(now, size, record.code, record.stack)
    elif record.kind == FAILURE:
        ledger.count_failure(
            now, record.amount, record.stream, record.stack, address if record.code else -1,
            record.before != 0, record.label,
        )
    elif record.kind == SAMPLE:
        ledger.sample(now, size, record.amount)
    elif record.kind == GAP:
        ledger.forget(now)
    elif record.kind == LOST:
        lose(ledger, now, address)
    elif record.kind == FOUND:
        find(ledger, now, BlockRow(
            address, record.amount, size, record.stream, 0, 0, record.stack, 0, record.code != 0,
            record.label, 0,
        ))
    elif record.kind == FOUND_SEGMENT:
        find_segment(
            ledger, now, address, size, record.stream, record.amount << 1 | record.code & EXPANDABLE
        )
    elif record.kind == TALLY:
        tally(ledger, now, record.code, size)
    elif record.kind == RELABEL:
        relabel(ledger, now, address, record.label, record.code != 0)
