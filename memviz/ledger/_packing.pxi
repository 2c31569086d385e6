"""Reorders events' bytes so that they compress well, and back.

Each time becomes its step from the one before. Then come the first bytes of all the events, then
their second bytes, and so on: most such runs are all alike.
"""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy


# Runs a power of two apart would all fall on one line of the cache, so a few events go at a time.
cdef enum:
    BATCH = 256


def pack(data):
    cdef RecordBuffer records = RecordBuffer(data)
    cdef Py_ssize_t count = records.count, start = 0, size, index, byte
    packed = PyBytes_FromStringAndSize(NULL, count * sizeof(Record))
    cdef char* out = PyBytes_AS_STRING(packed)
    cdef Record batch[BATCH]
    cdef int64_t previous = 0
    cdef const unsigned char* source = <const unsigned char*>records.first
    with nogil:
        while start < count:
            size = min(count - start, <Py_ssize_t>BATCH)
            memcpy(batch, source + start * sizeof(Record), size * sizeof(Record))
            for index in range(size):
                batch[index].time_ns -= previous
                previous += batch[index].time_ns
            for byte in range(<Py_ssize_t>sizeof(Record)):
                for index in range(size):
                    out[byte * count + start + index] = (<char*>&batch[index])[byte]
            start += size
    return packed


def unpack(bytes packed not None):
    cdef Py_ssize_t count = len(packed) // sizeof(Record), start = 0, end, index, byte
    records = PyBytes_FromStringAndSize(NULL, count * sizeof(Record))
    cdef Record* out = <Record*>PyBytes_AS_STRING(records)
    cdef const unsigned char* source = packed
    cdef const unsigned char* run
    cdef uint64_t word
    with nogil:
        while start < count:
            end = min(count, start + BATCH)
            for byte in range(0, <Py_ssize_t>sizeof(Record), 8):
                run = source + byte * count
                for index in range(start, end):
                    word = (
                        <uint64_t>run[index]
                        | <uint64_t>run[index + count] << 8
                        | <uint64_t>run[index + 2 * count] << 16
                        | <uint64_t>run[index + 3 * count] << 24
                        | <uint64_t>run[index + 4 * count] << 32
                        | <uint64_t>run[index + 5 * count] << 40
                        | <uint64_t>run[index + 6 * count] << 48
                        | <uint64_t>run[index + 7 * count] << 56
                    )
                    memcpy(<char*>&out[index] + byte, &word, 8)
            for index in range(max(start, 1), end):
                out[index].time_ns += out[index - 1].time_ns
            start = end
    return records


def numbers_in(data):
    """The numbers that events refer to, as {"stacks": ..., "pools": ..., ...}."""
    cdef RecordBuffer records = RecordBuffer(data)
    cdef HashTable seen = HashTable(sizeof(int64_t))
    cdef const Record* record
    cdef Py_ssize_t index
    cdef int group
    cdef int64_t last_stack = -1, last_subject = -1
    cdef const Record* first = records.first
    groups = ([], [], [], [])
    for index in range(records.count):
        record = first + index
        group = 1 + (not is_of_a_pool(record)) + (record.kind == MARK)
        if record.stack != last_stack and is_new(seen, 0, record.stack):
            groups[0].append(record.stack)
        if record.subject * 4LL + group != last_subject and is_new(seen, group, record.subject):
            groups[group].append(record.subject)
        last_stack, last_subject = record.stack, record.subject * 4LL + group
    return dict(zip(("stacks", "pools", "buffers", "marks"), groups))


cdef inline bint is_new(HashTable seen, int64_t group, uint32_t number) except -1:
    cdef Py_ssize_t count = seen.count
    if seen.insert((group + 1) << 32 | number) == NULL:
        raise MemoryError
    return seen.count > count
