"""Reorders events' bytes so that they compress well, and back.

Each time becomes its step from the one before. Then come the first bytes of all the events, then
their second bytes, and so on: most such runs are all alike.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from memviz.ledger.processor cimport prefetch


cdef extern from * nogil:
    """
    /* Deals out eight piles of 512 bytes in turn, which the compiler does with vector shuffles. */
    static inline void memviz_deal(char *restrict out, const char *restrict in) {
        for (int n = 0; n < 512; n++) {
            out[8 * n] = in[n], out[8 * n + 1] = in[n + 512];
            out[8 * n + 2] = in[n + 1024], out[8 * n + 3] = in[n + 1536];
            out[8 * n + 4] = in[n + 2048], out[8 * n + 5] = in[n + 2560];
            out[8 * n + 6] = in[n + 3072], out[8 * n + 7] = in[n + 3584];
        }
    }
    """
    void deal "memviz_deal"(char* out, const char* source)

# As many events as each has bytes.
cdef enum:
    SQUARE = 64

assert sizeof(Record) == <size_t>SQUARE == <size_t>RECORD_BYTES


cdef void transpose(Record* square) noexcept nogil:
    cdef Record halfway[SQUARE]
    deal(<char*>halfway, <char*>square)
    deal(<char*>square, <char*>halfway)


cdef inline void copy_row(void* to, const void* source, Py_ssize_t size) noexcept nogil:
    if size == SQUARE:  # a constant size needs no call
        memcpy(to, source, SQUARE)
    else:
        memcpy(to, source, size)


def pack(runs):
    """Packs runs of events that follow each other, each a function that gives its records. Also
    gives the numbers that they refer to, as {"stacks": ..., "pools": ..., ...}.

    It lets go of the GIL once for all, since each time that it takes it back stalls the job.
    """
    cdef list buffers = [run if type(run) is PageEvents else RecordBuffer(run()) for run in runs]
    cdef Py_ssize_t count = sum([(<EventRun>run).count for run in buffers])
    packed = PyBytes_FromStringAndSize(NULL, count * sizeof(Record))
    cdef char* out = PyBytes_AS_STRING(packed)
    cdef HashTable numbers = HashTable(sizeof(int64_t))
    cdef bint has_all
    with nogil:
        has_all = pack_into(out, count, PySequence_Fast_ITEMS(<PyObject*>buffers), numbers)
    if not has_all:
        raise MemoryError
    return packed, by_group(numbers)


cdef bint pack_into(char* out, Py_ssize_t count, PyObject** run, HashTable numbers) noexcept nogil:
    cdef Record square[SQUARE]
    cdef Record* record
    cdef Py_ssize_t start = 0, taken = 0, size, index, copied
    cdef int64_t previous = 0, group, subject, last_subject = -1, last_stack = -1
    cdef bint has_all = True
    memset(square, 0, sizeof(square))
    while start < count:
        size = min(count - start, <Py_ssize_t>SQUARE)
        index = 0
        while index < size:
            while taken == (<EventRun>run[0]).count:
                run, taken = run + 1, 0
            copied = (<EventRun>run[0]).copy(taken, size - index, square + index)
            taken, index = taken + copied, index + copied
        for index in range(size):
            record = square + index
            record.time_ns, previous = record.time_ns - previous, record.time_ns
            group = 1 + (not is_of_a_pool(record)) + (record.kind == MARK)
            subject = numbered(group, record.subject)
            if subject != last_subject:
                has_all &= numbers.insert(subject) != NULL
            if record.stack != last_stack:
                has_all &= numbers.insert(numbered(0, record.stack)) != NULL
            last_subject, last_stack = subject, record.stack
        transpose(square)
        for index in range(<Py_ssize_t>SQUARE):
            copy_row(out + index * count + start, square + index, size)
        start += size
    return has_all


cdef inline int64_t numbered(int64_t group, uint32_t number) noexcept nogil:
    return (group + 1) << 32 | number


cdef dict by_group(HashTable numbers):
    cdef Py_ssize_t _, cursor = 0
    cdef uint64_t key
    groups = ([], [], [], [])
    for _ in range(numbers.count):
        key = (<uint64_t*>numbers.next(&cursor))[0]
        groups[(key >> 32) - 1].append(<uint32_t>key)
    return dict(zip(("stacks", "pools", "buffers", "marks"), groups))


def unpack(bytes packed not None):
    cdef Py_ssize_t count = len(packed) // sizeof(Record), start = 0, size, index
    records = PyBytes_FromStringAndSize(NULL, count * sizeof(Record))
    cdef Record* out = <Record*>PyBytes_AS_STRING(records)
    cdef const char* source = packed
    cdef Record square[SQUARE]
    cdef uint64_t time_ns = 0
    memset(square, 0, sizeof(square))
    with nogil:
        while start < count:
            size = min(count - start, <Py_ssize_t>SQUARE)
            for index in range(<Py_ssize_t>SQUARE):
                copy_row(square + index, source + index * count + start, size)
                prefetch(source + index * count + start + 2 * SQUARE)
            transpose(square)
            for index in range(size):
                time_ns += square[index].time_ns
                square[index].time_ns = time_ns
            memcpy(out + start, square, size * sizeof(Record))
            start += size
    return records
